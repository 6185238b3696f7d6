"""Training any method on any hardware: ranks, precision, updates, checkpoints, evaluation."""
