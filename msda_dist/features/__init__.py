"""Arithmetic on fixed features: linear classifiers, label shift, neighbours and prototypes."""
