"""`leakgauge gradients`: what the updates of federated clients give away."""
