"""Figures for a paper. Each function takes an optional matplotlib axes, and returns the axes."""

from jaxsel.plot.departures import likelihood, sensitivity, tipping
from jaxsel.plot.forests import forest
from jaxsel.plot.intervals import bootstrap, profile
from jaxsel.plot.survival import survival

__all__ = ["bootstrap", "forest", "likelihood", "profile", "sensitivity", "survival", "tipping"]
