"""Differential privacy: accounting, DP-SGD, private preprocessing and auditing with canaries."""
