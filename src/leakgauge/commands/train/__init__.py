"""`leakgauge train`: train a model, with or without differential privacy."""
