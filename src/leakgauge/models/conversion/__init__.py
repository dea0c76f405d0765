"""Turn leakgauge's own models into files that predict without it. No data is read."""
