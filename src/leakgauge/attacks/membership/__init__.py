"""Membership inference. A higher score always means "member"."""
