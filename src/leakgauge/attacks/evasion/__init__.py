"""Evasion: crafting adversarial examples with the Adversarial Robustness Toolbox."""
