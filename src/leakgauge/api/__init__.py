"""The public functions, and the report that they return."""
