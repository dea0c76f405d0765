"""`leakgauge check`: run the checks in leakgauge.toml, into one report with one verdict."""
