"""Searching a model's file for values from its training set. `search.search` is the way in."""
