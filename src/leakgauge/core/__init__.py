"""Values and statistics that every other layer shares."""
