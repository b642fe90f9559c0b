"""The response half of a selection model: who is observed, and how that depends on the outcome."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from jaxsel.models.parameters import REAL, Parameter
from jaxsel.models.rowwise import OrthonormalDesign
from jaxsel.models.space import SearchSpace
from jaxsel.numerics.matrices import block_diag

# About the reciprocal of each inverse link's slope, averaged over moderate probabilities.
_LINEAR_PROBABILITY_SLOPE = {"logit": 4.8, "probit": 2.9}
# What a projection leaves of a 0/1 column, or of a unit variance, is rounding error below these.
_RESIDUAL_ROUNDING = 1e-9
_VARIANCE_ROUNDING = 1e-8


class Slopes(NamedTuple):
    """The slopes of being observed on the outcome: one, or one for each level of a column."""

    names: tuple[str, ...]
    members: np.ndarray  # (slopes, units): 1 where a unit has that slope
    values: np.ndarray | None  # None when they are estimated

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(name, REAL, "sensitivity") for name in self.names]


class Response(NamedTuple):
    """The predictor z'γ + δ·y, held as z'γ' + δ·(y - centre) so that γ' and δ are nearly unrelated.

    The part of δ·centre that z cannot absorb stays in the predictor as extra design columns.
    Coefficients are (γ', δ again for those columns, δ), and coordinates (γ', δ). `to_natural`
    gives (γ, δ) from the coefficients.
    """

    columns: np.ndarray
    space: SearchSpace
    to_natural: np.ndarray

    @classmethod
    def of(
        cls,
        design: OrthonormalDesign,
        weight: np.ndarray,
        start: np.ndarray,
        members: np.ndarray,
        centre: float,
        unit: float,
    ) -> Self:
        size, count = len(design.names), len(members)
        absorbed = design.project(members, weight)
        rest = members - absorbed.T @ design.columns
        kept = np.abs(rest).max(1) > _RESIDUAL_ROUNDING
        slopes = unit * np.concatenate([np.eye(count)[kept], np.eye(count)])
        origin = np.r_[design.project(start, weight), np.zeros(len(slopes))]
        to_natural = np.zeros((size + count, len(origin)))
        to_natural[:size, :size] = design.to_natural
        to_natural[:size, -count:] = -centre * design.to_natural @ absorbed
        to_natural[size:, -count:] = np.eye(count)
        space = SearchSpace.around(origin, block_diag(np.eye(size), slopes))
        return cls(np.concatenate([design.columns, centre * rest[kept]]), space, to_natural)

    def uncentred(self, design: OrthonormalDesign) -> np.ndarray:
        """Gives the (γ, δ) of z'γ + δ·y from the coefficients, with z the orthonormal design."""
        gamma, delta = np.split(self.to_natural, [len(design.names)])
        return np.concatenate([solve_triangular(design.to_natural, gamma), delta])


def response_parameters(design: OrthonormalDesign) -> list[Parameter]:
    return [Parameter(f"response:{name}") for name in design.names]


def working_response(observed: np.ndarray, link_name: str) -> np.ndarray:
    """A version of a 0/1 response whose least-squares fit is close to the regression on it."""
    return (observed - 0.5) * _LINEAR_PROBABILITY_SLOPE[link_name]


def instrument_forms(
    outcome: OrthonormalDesign,
    response: OrthonormalDesign,
    weight: np.ndarray,
    first: int,
    size: int,
) -> np.ndarray:
    """Directions of the response, which starts at `first`, that the outcome's design lacks."""
    scaled = response.columns * weight / weight.sum()
    explained = (scaled @ outcome.columns.T) @ outcome.project(response.columns, weight)
    shares, directions = np.linalg.eigh(scaled @ response.columns.T - explained)
    padding = ((0, 0), (first, size - first - len(directions)))
    return np.pad(directions.T[shares > _VARIANCE_ROUNDING], padding)
