"""A trust-region method with the problems that it solves, and plain Newton steps for easy ones."""

from jaxsel.optimize.barrier import BarrierLimit
from jaxsel.optimize.definite import is_definite
from jaxsel.optimize.equality import EqualityConstrained
from jaxsel.optimize.explore import Explore
from jaxsel.optimize.loops import Solution, solve_on_host, solve_traced
from jaxsel.optimize.newton import LocalProblem, NewtonState, newton_on_host, newton_traced
from jaxsel.optimize.nonsmooth import minimize_nonsmooth
from jaxsel.optimize.quadratic import Quadratic
from jaxsel.optimize.trust_region import Iterate, Problem, Status
from jaxsel.optimize.unconstrained import Maximize, WarmMaximize

__all__ = [
    "BarrierLimit",
    "EqualityConstrained",
    "Explore",
    "Iterate",
    "LocalProblem",
    "Maximize",
    "NewtonState",
    "Problem",
    "Quadratic",
    "Solution",
    "Status",
    "WarmMaximize",
    "is_definite",
    "minimize_nonsmooth",
    "newton_on_host",
    "newton_traced",
    "solve_on_host",
    "solve_traced",
]
