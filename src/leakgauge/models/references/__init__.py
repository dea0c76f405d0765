"""Reference models: which records they get, where they train, and what is kept of them."""
