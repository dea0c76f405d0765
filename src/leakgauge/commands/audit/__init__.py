"""`leakgauge audit`: membership inference, and further checks, against a trained model."""
