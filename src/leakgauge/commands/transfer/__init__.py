"""`leakgauge transfer`: federated transfer learning, how well it predicts and what it leaks."""
