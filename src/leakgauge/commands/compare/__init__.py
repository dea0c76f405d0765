"""`leakgauge compare`: what changed between two reports."""
