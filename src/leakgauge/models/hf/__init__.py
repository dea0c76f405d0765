"""Hugging Face causal language models. All but `files` need the `text` extra."""
