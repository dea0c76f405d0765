"""Reading, splitting and comparing data."""
