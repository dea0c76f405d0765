"""Renderers. They read only the report's data, so a new audit needs no new renderer."""
