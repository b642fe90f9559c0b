"""The bootstrap of an imputation: subjects are drawn within arms, refitted and imputed again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.reference import NORMAL, Reference
from jaxsel.inference.simulation.quantiles import expanded, half_width, limit_band
from jaxsel.inference.spec import BootstrapKind, IntervalResult, NullTest
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.runtime.checkpoint import Description
from jaxsel.runtime.resume import Match

# A batch has about this many cells of designs, and no more replicates than suit a checkpoint.
_BATCH_CELLS = 2**22
_MOST_IN_BATCH = 128
_BYTES_PER_CELL = 32
# A p-value is found to this, and one within it of 1 is 1.
_P_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Resamples:
    """A job for `runtime`. A row has the contrast's terms, and so serves for any shifts."""

    model: GlsFit
    ancova: Ancova
    seed: int
    label = "Bootstrap"

    @property
    def columns(self) -> list[str]:
        return ["unshifted", *(f"slope in arm {arm}" for arm in range(self.ancova.imputer.arms))]

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def _cells(self) -> int:
        return self.model.subjects.design.size + self.ancova.basis.size

    @property
    def batch_size(self) -> int:
        return int(np.clip(_BATCH_CELLS // self._cells, 1, _MOST_IN_BATCH))

    @property
    def batch_bytes(self) -> int:
        return _BYTES_PER_CELL * self.batch_size * self._cells

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.model, self.ancova

    def weights(self, indices: np.ndarray) -> np.ndarray:
        """How often each subject is drawn. Every arm keeps its size."""
        imputer = self.ancova.imputer
        generators = [np.random.default_rng([self.seed, index]) for index in indices.tolist()]
        times = np.zeros((len(indices), len(imputer.weight)))
        for arm in range(imputer.arms):
            weight = imputer.weight[imputer.arm == arm]
            size, shares = round(weight.sum()), weight / weight.sum()
            times[:, imputer.arm == arm] = [each.multinomial(size, shares) for each in generators]
        return times

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        weights = self.weights(indices)
        return self.ancova.reweighted(self.model.reweighted(weights), weights)


@dataclass(frozen=True)
class ResamplesIdentity:
    """What a checkpoint must agree in, under the names that a refusal gives.

    Those are all that the user gave. Some replicates are computed again, for everything else.
    """

    facts: Mapping[str, Any]
    job: Resamples

    def describe(self, replacing: Description | None = None) -> Description:
        return {"analysis": "imputation bootstrap", "seed": self.job.seed, **self.facts}

    def match(self, stored: Description, format: int) -> Match:
        current = self.describe()
        if stored.get("analysis") != current["analysis"]:
            return Match("kind of analysis")
        changed = next((name for name in current if stored[name] != current[name]), None)
        return Match(changed, to_recompute=self.job.columns[:1])


def _band(
    draws: np.ndarray, estimate: float, kind: BootstrapKind, reference: Reference, level: float
) -> np.ndarray:
    band = limit_band(kind, level, estimate, np.nan, draws, draws)
    return expanded(band, draws, reference.widening(level))


def _test(limits: Callable[[float], np.ndarray], null: float, replicates: int) -> NullTest:
    """One less the level at which a limit meets the null; at least what the draws can resolve."""

    def excess(p_value: float) -> float:
        lower, upper = limits(1 - p_value)[1]
        return max(lower - null, null - upper)

    least, most = 2 / (replicates + 1), 1 - _P_TOLERANCE
    if least >= most or np.isnan(excess(least)):
        return NullTest(np.nan)
    if excess(least) >= 0:
        return NullTest(least)
    if excess(most) <= 0:
        return NullTest(1.0)
    return NullTest(scipy.optimize.brentq(excess, least, most, xtol=_P_TOLERANCE))


def bootstrap_result(
    ancova: Ancova,
    estimate: float,
    draws: np.ndarray,
    kind: BootstrapKind,
    level: float,
    null: float,
) -> IntervalResult:
    df, succeeded, messages = ancova.residual_df, draws[~np.isnan(draws)], {}
    # Like the variance of maximum likelihood, that of the draws divides by the subjects.
    reference = Reference(df, ancova.subjects / df) if kind == "expanded" else NORMAL
    limits = partial(_band, draws, estimate, kind, reference)
    if failed := len(draws) - len(succeeded):
        messages["failed"] = (
            f"{failed:,} of {len(draws):,} refits failed, or had no subject to estimate the "
            "contrast from. They are NaN in .draws, and the limits rest on the others. If they are "
            "more than a few, report the jackknife, or simplify the model."
        )
    band = limits(level)
    return IntervalResult(
        estimate=estimate,
        pieces=[tuple(band[1].tolist())],
        se=float(succeeded.std(ddof=1)) if len(succeeded) > 1 else np.nan,
        reference=reference,
        messages=messages,
        null=null,
        test=partial(_test, limits, null, len(succeeded)),
        monte_carlo_error=tuple(half_width(band).tolist()),
        draws=draws,
    )
