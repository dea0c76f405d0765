"""Read what a fitted model stores: its trees, its linear parts and its arrays."""
