"""`leakgauge epsilon`: the ε of a planned DP-SGD run, or the noise that an ε needs."""
