"""Distributions of an outcome, given a predictor `eta` and the logs of auxiliary parameters."""

from typing import Literal, TypeAlias

from jaxsel.errors import check_choice
from jaxsel.models.outcomes.families.base import Family, Start, Support, capped
from jaxsel.models.outcomes.families.continuous import (
    Gamma,
    Gaussian,
    Lognormal,
    Positive,
    StudentT,
)
from jaxsel.models.outcomes.families.discrete import Binomial, NegativeBinomial, Poisson
from jaxsel.models.outcomes.links import LINKS

__all__ = [
    "Binomial",
    "Family",
    "FamilyName",
    "Gamma",
    "Gaussian",
    "Lognormal",
    "NegativeBinomial",
    "Poisson",
    "Positive",
    "Start",
    "StudentT",
    "Support",
    "capped",
    "get_family",
]

FamilyName: TypeAlias = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "negative_binomial",
    "lognormal",
    "gamma",
    "student_t",
    "ordinal",
]

_FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (Gaussian, Binomial, Poisson, NegativeBinomial, Lognormal, Gamma, StudentT)
}


def get_family(name: str, link: str | None = None) -> Family:
    """The family of that name, with its default link unless another is named."""
    check_choice("family", name, _FAMILIES)
    kind = _FAMILIES[name]
    link = kind.links[0] if link is None else link
    check_choice("link", link, kind.links)
    return kind(LINKS[link])
