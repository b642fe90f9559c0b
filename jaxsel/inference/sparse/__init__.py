"""Intervals for sparse counts, where the likelihood-ratio statistic is far from χ²."""
