"""What makes two analyses of a checkpoint the same.

The user's own numbers and options are compared exactly, and the fit to six digits, on any machine
and in any release. Programs, and the arrays that they read, mean the same only to the software
that made them. With that software they are compared too, and with any other some replicates are
computed again.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar

import jax
import numpy as np

from jaxsel.inference.fits import Estimates
from jaxsel.inference.mle.result import MLE
from jaxsel.inference.variances.variance import parameter_covariance
from jaxsel.numerics.fingerprint import SOFTWARE, fingerprint
from jaxsel.runtime.checkpoint import Description
from jaxsel.runtime.resume import Match

_FIT_TOLERANCE = 1e-6
# Keeps a log-likelihood near zero from being compared by its rounding.
_LOGLIK_OFFSET = 10
# Where a fit is not regular its contrasts are kept to four decimals, and may be rounded either way.
_LAST_DECIMAL = 1.5e-4
# A risk that tends to zero ends wherever the solver stops, which is below this.
_SOLVER_RESIDUE = 1e-9
# How far another processor's rounding may move an array: as a share of its norm, and from zero.
_ARRAY_ROUNDING = 1e-9
_ZERO_ROUNDING = 1e-13
# The fractional parts of its multiples never repeat, so no two elements get the same weight.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MODEL = "model or data set"


def _robustly(value: float, error: float) -> list[float]:
    """Adding the error keeps an estimate of zero from being compared by its rounding."""
    if not np.isfinite(value + error) or not error:
        return []
    return [float(abs(value) + error), float(abs(value + error) + error)]


def _is_close(stored: Any, current: Any) -> bool:
    return np.shape(stored) == np.shape(current) and np.allclose(stored, current, _FIT_TOLERANCE, 0)


def _agrees(stored: list[float], value: float, error: float) -> bool:
    """A number without a finite error, then or now, says nothing."""
    current = _robustly(value, error)
    return not stored or not current or _is_close(stored, current)


def _projections(arrays: Any) -> list[list[float]]:
    """A weighted sum of each array, and its norm. Unlike a digest, they survive rounding."""
    found = []
    for leaf in jax.tree.leaves(arrays):
        values = np.nan_to_num(np.asarray(leaf, float).ravel(), posinf=0, neginf=0)
        weights = np.arange(1.0, len(values) + 1) * _GOLDEN_RATIO % 1 - 0.5
        found.append([float(weights @ values), float(np.linalg.norm(values))])
    return found


def _same_program(stored: list[Any], current: list[Any]) -> bool:
    old, new = (np.reshape(each[1], (-1, 2)) for each in (stored, current))
    if stored[0] != current[0] or old.shape != new.shape:
        return False
    return not (np.abs(old - new) > _ARRAY_ROUNDING * new[:, 1:] + _ZERO_ROUNDING).any()


@dataclass(frozen=True, eq=False)
class AnalysisIdentity(ABC):
    """`data` has a digest of each of the user's columns or arrays, by name."""

    contrasts: Sequence[Estimates]
    data: Mapping[str, str]
    seed: int
    analysis: ClassVar[str]

    @abstractmethod
    def columns(self, job: Any) -> list[str]:
        """A name for each number of a job's rows."""

    @property
    @abstractmethod
    def telling_columns(self) -> list[str]:
        """Those that another simulator or contrast would change."""

    @property
    def options(self) -> Description:
        """Those that change a row, each under the name that a refusal gives it."""
        return {"seed": self.seed}

    @property
    def digests(self) -> Mapping[str, str]:
        return self.data

    @property
    def samples_covariates(self) -> bool:
        return False

    def job_name(self, job: Any) -> str:
        """An analysis that runs one job leaves it unnamed."""
        return ""

    @property
    def _mle(self) -> MLE:
        return self.contrasts[0].fits.mle(0)

    @cached_property
    def _parameters(self) -> dict[str, tuple[float, float]]:
        mle = self._mle
        errors = np.full(len(mle.parameters.values), np.nan)
        if mle.is_regular:
            errors = np.sqrt(np.diag(parameter_covariance(mle)))
        pairs = zip(mle.parameters.values.tolist(), errors.tolist(), strict=True)
        return dict(zip(mle.model.parameters.names, pairs, strict=True))

    @property
    def _estimates(self) -> list[tuple[float, float]]:
        return [(float(each.values[0]), float(each.delta_method.se[0])) for each in self.contrasts]

    def _fixed(self, names: Sequence[str]) -> list[float]:
        known = self._mle.model.parameters
        held = {name for name, fixed in zip(known.names, known.fixed, strict=True) if fixed}
        return [self._parameters[name][0] for name in names if name in held]

    @property
    def _code(self) -> dict[str, tuple[Any, Any]]:
        """Each program with the arrays that it reads, under the name that a refusal gives it."""
        model, estimands = self._mle.model, [each.estimand for each in self.contrasts]
        fixed = np.array(self._fixed(model.parameters.names))
        # Resampling moves a mean over the fit's own rows, but not one over an equal frame.
        moves = tuple(
            self.samples_covariates and each.own_rows is not None for each in self.contrasts
        )
        return {
            "simulator": (getattr(model.likelihood, "simulator", None), ()),
            _MODEL: (
                (model.likelihood, model.parameters.transform, model.has_sampling_weights),
                (model.data, model.parameters.constants, fixed),
            ),
            "contrast": (
                (tuple(each.function for each in estimands), moves),
                [each.constants for each in estimands],
            ),
        }

    @cached_property
    def _description(self) -> Description:
        mle, names = self._mle, list(self._parameters)
        return {
            "analysis": self.analysis,
            **self.options,
            "data": dict(self.digests),
            "fit": {
                "names": names,
                "fixed": self._fixed(names),
                "loglik": abs(mle.loglik + mle.model.constant) + _LOGLIK_OFFSET,
                "estimates": [_robustly(*pair) for pair in self._parameters.values()],
            },
            "contrasts": [
                _robustly(value, error) if mle.is_regular else f"{value:z.4f}"
                for value, error in self._estimates
            ],
            # Users' constraints and distributions are traced through numpyro.
            "software": [SOFTWARE, version("numpyro")],
            "programs": {
                name: [fingerprint(program).digest, _projections(arrays)]
                for name, (program, arrays) in self._code.items()
            },
        }

    def _is_same_fit(self, stored: Description) -> bool:
        """The model may have gained reported parameters since."""
        names = stored["names"]
        return (
            self._parameters.keys() >= set(names)
            and _is_close(stored["fixed"], self._fixed(names))
            and _is_close(stored["loglik"], self._description["fit"]["loglik"])
            and all(
                _agrees(numbers, *self._parameters[name])
                for name, numbers in zip(names, stored["estimates"], strict=False)
            )
        )

    def _are_same_contrasts(self, stored: list[list[float] | str]) -> bool:
        def is_same(old: list[float] | str, new: tuple[float, float]) -> bool:
            if not isinstance(old, str):
                return _agrees(old, *new)
            is_determined = np.isfinite(new[1]) and not np.isnan(float(old))
            is_near = np.isclose(float(old), new[0], _FIT_TOLERANCE, _LAST_DECIMAL)
            return bool(is_near or not is_determined)

        return len(stored) == len(self.contrasts) and all(map(is_same, stored, self._estimates))

    def _difference(self, stored: Description, is_same_software: bool) -> str | None:
        current = self._description
        if changed := [option for option in self.options if stored[option] != current[option]]:
            return " and ".join(changed)
        for name, old in stored["data"].items():
            if current["data"].get(name, old) != old:
                return f"data set: its {name} had other values, or another order"
        if not self._is_same_fit(stored["fit"]):
            return _MODEL
        for name, program in current["programs"].items() if is_same_software else ():
            if not _same_program(stored["programs"][name], program):
                return name
        return None if self._are_same_contrasts(stored["contrasts"]) else "contrast"

    def describe(self, replacing: Description | None = None) -> Description:
        return self._description

    def match(self, stored: Description, format: int) -> Match:
        if format == 1 or stored["analysis"] != self.analysis:
            return Match("kind of analysis")
        is_same_software = (
            SOFTWARE is not None and stored["software"] == self._description["software"]
        )
        is_proven = is_same_software and all(
            fingerprint(program).is_complete for program, _ in self._code.values()
        )
        return Match(
            self._difference(stored, is_same_software),
            to_recompute=() if is_proven else self.telling_columns,
            negligible=0.0 if self._mle.is_regular else _SOLVER_RESIDUE,
        )
