"""Null values, and tests other than the two-sided one that comes with an interval."""
