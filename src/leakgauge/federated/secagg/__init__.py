"""Secure aggregation: sums of clients' vectors, masked, encrypted or in the clear."""
