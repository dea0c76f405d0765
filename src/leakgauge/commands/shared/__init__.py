"""Findings and provenance that several commands share."""
