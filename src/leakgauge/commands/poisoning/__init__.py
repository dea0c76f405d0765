"""`leakgauge poisoning`: what poisoned training records can do, and where some may be."""
