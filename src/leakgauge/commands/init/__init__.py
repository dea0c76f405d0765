"""`leakgauge init`: write a first leakgauge.toml."""
