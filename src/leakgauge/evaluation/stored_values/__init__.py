"""Searching a model's file for values from its training set. Start at `search`."""
