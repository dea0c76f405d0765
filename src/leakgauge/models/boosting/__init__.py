"""leakgauge's own boosted trees, which grow from sums alone: privately, or across sites."""
