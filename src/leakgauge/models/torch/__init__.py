"""PyTorch networks. Importing these modules, but for `hardening`, needs the `torch` extra."""
