"""Integrals on the log scale, with their first two derivatives."""
