"""`leakgauge tradeoff`: find the most useful mitigation that passes the audit."""
