"""`leakgauge robustness`: adversarial examples, and defences against them."""
