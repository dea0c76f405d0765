"""`leakgauge verify-dp`: audit the DP-SGD code with canaries."""
