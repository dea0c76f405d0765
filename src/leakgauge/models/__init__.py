"""Adapters for each kind of model, their files, and reference models."""
