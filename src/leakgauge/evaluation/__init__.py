"""Scoring attacks and models against the truth: numbers in, typed numbers out, no prose."""
