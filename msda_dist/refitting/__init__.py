"""Fitting a linear classifier again on fixed features, for a target site and for its labels."""
