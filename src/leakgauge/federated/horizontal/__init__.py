"""Horizontal federated learning: clients with the same columns train one model in rounds."""
