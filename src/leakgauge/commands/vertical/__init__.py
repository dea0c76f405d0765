"""`leakgauge vertical`, `vertical-party` and `vertical-predict`: vertical federated learning."""
