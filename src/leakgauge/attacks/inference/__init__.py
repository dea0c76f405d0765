"""Attribute, property and membership inference from a client's update, with shadow data.

The attacker knows the model and how clients train, so it can make updates from its own records.
The game follows Li et al., "Analyzing Inference Privacy Risks Through Gradients in Machine
Learning" (2024).
"""
