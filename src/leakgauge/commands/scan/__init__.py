"""`leakgauge scan`: find a table's identifiers, measure its k-anonymity, and clean a copy."""
