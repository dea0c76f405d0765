"""`leakgauge verify-dp`: audit the private training code with canaries."""
