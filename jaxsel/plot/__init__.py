"""Figures for a paper. Each function takes an optional matplotlib axes, and returns the axes."""

from jaxsel.plot.departures import sensitivity, tipping
from jaxsel.plot.forests import forest
from jaxsel.plot.intervals import bootstrap, profile
from jaxsel.plot.likelihoods import likelihood
from jaxsel.plot.power import power
from jaxsel.plot.survival import survival
from jaxsel.plot.tables import means

__all__ = [
    "bootstrap",
    "forest",
    "likelihood",
    "means",
    "power",
    "profile",
    "sensitivity",
    "survival",
    "tipping",
]
