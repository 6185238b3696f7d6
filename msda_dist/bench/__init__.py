"""Measuring where a recipe's time goes, against a plain loop and the device's own limit."""
