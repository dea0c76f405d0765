"""`leakgauge gradients infer`: attribute, property and membership inference from updates."""
