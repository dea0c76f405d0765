"""PyTorch models. Only this package imports torch, and only when one is audited."""
