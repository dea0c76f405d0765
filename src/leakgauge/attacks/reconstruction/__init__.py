"""Gradient inversion. An attack gets an `ObservedUpdate`, and never the records behind it."""
