"""Adapters for models in other libraries' own formats, each loaded through its library."""
