"""Attacks: pure functions of what an attacker sees. None receives the truth."""
