"""One trust-region method and the problems that it solves. Its state never leaves this package."""

from jaxsel.optimize.barrier import BarrierLimit
from jaxsel.optimize.equality import EqualityConstrained
from jaxsel.optimize.loops import Solution, solve_on_host, solve_traced
from jaxsel.optimize.nonsmooth import minimize_nonsmooth
from jaxsel.optimize.quadratic import Quadratic
from jaxsel.optimize.trust_region import Iterate, Problem, Status
from jaxsel.optimize.unconstrained import Maximize, WarmMaximize

__all__ = [
    "BarrierLimit",
    "EqualityConstrained",
    "Iterate",
    "Maximize",
    "Problem",
    "Quadratic",
    "Solution",
    "Status",
    "WarmMaximize",
    "minimize_nonsmooth",
    "solve_on_host",
    "solve_traced",
]
