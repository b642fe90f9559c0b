"""Figures for a paper. Each function takes an optional matplotlib axes, and returns the axes."""

from jaxsel.plot.departures import likelihood, sensitivity, tipping
from jaxsel.plot.intervals import bootstrap, forest, profile

__all__ = ["bootstrap", "forest", "likelihood", "profile", "sensitivity", "tipping"]
