"""Wald, profile-likelihood and bootstrap intervals for contrasts, with outcomes missing or not.

The examples in docstrings use the frames `trial` and `visits`, which docs/reference.md sets up.
"""

import os

import jax

from jaxsel import plot, special
from jaxsel.api import pure
from jaxsel.api.calls.custom import custom
from jaxsel.api.calls.longitudinal import diggle_kenward, mmrm
from jaxsel.api.calls.missing import heckman, selection
from jaxsel.api.calls.own import fit, from_numpyro
from jaxsel.api.calls.published import wald
from jaxsel.api.calls.regression import glm, two_binomial
from jaxsel.api.calls.survival import survival
from jaxsel.api.calls.treatment import endogenous_treatment
from jaxsel.api.contrasts.contrast import Contrast
from jaxsel.api.fits.fit import Fit
from jaxsel.api.fits.measures import at_least, at_most, restricted_mean
from jaxsel.api.interval import Interval
from jaxsel.api.many.contrasts import Contrasts
from jaxsel.api.planning.plan import plan
from jaxsel.api.tables.table import Table, table
from jaxsel.errors import DataError, FitWarning
from jaxsel.models.user.integral import integrate
from jaxsel.models.user.selected import Selected
from jaxsel.numerics import matrices as _matrices

__version__ = "0.1.0"

# Nothing above makes a JAX array at import, so these come in time.
jax.config.update("jax_enable_x64", True)
_matrices.keep_freed_memory()
# Otherwise each process takes 75% of a GPU as it starts, and a second worker finds no room.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__all__ = [
    "Contrast",
    "Contrasts",
    "DataError",
    "Fit",
    "FitWarning",
    "Interval",
    "Selected",
    "Table",
    "at_least",
    "at_most",
    "custom",
    "diggle_kenward",
    "endogenous_treatment",
    "fit",
    "from_numpyro",
    "glm",
    "heckman",
    "integrate",
    "mmrm",
    "plan",
    "plot",
    "pure",
    "restricted_mean",
    "selection",
    "special",
    "survival",
    "table",
    "two_binomial",
    "wald",
]
