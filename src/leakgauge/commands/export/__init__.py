"""`leakgauge export`: scrub a fitted model's file until it passes the audit."""
