"""The audit's further checks: attribute inference, model inversion and model extraction."""
