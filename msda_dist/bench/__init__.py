"""Measuring where a recipe's time goes, against a user's own loops and the device's own limit."""
