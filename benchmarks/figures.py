"""Measured figures as the cells of a table."""

from statistics import median


def median_and_range(values, form=",.0f"):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
