"""`leakgauge gradients reconstruct`: gradient inversion."""
