"""Editing a fitted model, so that its file holds little more than prediction needs."""
