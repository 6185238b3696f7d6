"""Sweeps and studies: many runs from one file, and choosing among them without target labels."""
