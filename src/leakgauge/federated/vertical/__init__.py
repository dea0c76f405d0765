"""Vertical federated learning: parties train on different columns about the same people."""
