"""Hugging Face language models and text classifiers. All but `files` need the `text` extra."""
