"""Federated learning: training across parties that exchange signed messages."""
