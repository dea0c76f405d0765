"""Federated preprocessing: the clients' columns, categories and scales, learned from sums."""
