"""Federated transfer learning: a source with labels teaches a target, through common people."""
