"""The bootstrap of an imputation: subjects or clusters are drawn, refitted and imputed again."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxsel.inference.imputation.ancova import Ancova
from jaxsel.inference.imputation.clusters import Clusters
from jaxsel.inference.references.reference import NORMAL, Reference
from jaxsel.inference.simulation.quantiles import expanded, half_width, inverted_test, limit_band
from jaxsel.inference.spec import BootstrapKind, IntervalResult
from jaxsel.models.repeated.gls import GlsFit
from jaxsel.runtime.checkpoint import Description
from jaxsel.runtime.resume import Match

# A batch has about this many cells of designs, and no more replicates than suit a checkpoint.
_BATCH_CELLS = 2**22
_MOST_IN_BATCH = 128
_BYTES_PER_CELL = 32


@dataclass(frozen=True, eq=False)
class Resamples:
    """A job for `runtime`. A row has each contrast's terms, and so serves for any shifts."""

    model: GlsFit
    ancovas: tuple[Ancova, ...]
    seed: int
    clusters: Clusters | None = None
    label = "Bootstrap"

    @property
    def columns(self) -> list[str]:
        terms = ["unshifted", *(f"slope in arm {k}" for k in range(self.ancovas[0].imputer.arms))]
        return terms + [f"{term} of {k}" for k in range(1, len(self.ancovas)) for term in terms]

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def _cells(self) -> int:
        return self.model.subjects.design.size + self.ancovas[0].basis.size

    @property
    def batch_size(self) -> int:
        return int(np.clip(_BATCH_CELLS // self._cells, 1, _MOST_IN_BATCH))

    @property
    def batch_bytes(self) -> int:
        return _BYTES_PER_CELL * self.batch_size * self._cells

    @property
    def bulky_parts(self) -> tuple[Any, ...]:
        return self.model, self.ancovas

    def weights(self, indices: np.ndarray) -> np.ndarray:
        """How often each subject is drawn. Every arm keeps its number of subjects, or clusters."""
        imputer = self.ancovas[0].imputer
        generators = [np.random.default_rng([self.seed, index]) for index in indices.tolist()]
        if self.clusters is not None:
            return np.array(list(map(self.clusters.resampled, generators)))
        times = np.zeros((len(indices), len(imputer.weight)))
        for arm in range(imputer.arms):
            weight = imputer.weight[imputer.arm == arm]
            size, shares = round(weight.sum()), weight / weight.sum()
            times[:, imputer.arm == arm] = [each.multinomial(size, shares) for each in generators]
        return times

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        weights = self.weights(indices)
        refits = self.model.reweighted(weights)
        return np.hstack([each.reweighted(refits, weights) for each in self.ancovas])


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


def bootstrap_result(
    ancova: Ancova,
    clusters: Clusters | None,
    estimate: float,
    draws: np.ndarray,
    kind: BootstrapKind,
    level: float,
    null: float,
) -> IntervalResult:
    units, df = ancova.subjects, ancova.residual_df
    if clusters is not None:
        units, df = clusters.count, clusters.count - len(np.unique(clusters.strata))
    succeeded, messages = draws[~np.isnan(draws)], {}
    # Like the variance of maximum likelihood, that of the draws divides by the units.
    reference = Reference(df, units / df) if kind == "expanded" else NORMAL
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
        test=partial(inverted_test, limits, null, len(succeeded)),
        monte_carlo_error=tuple(half_width(band).tolist()),
        draws=draws,
    )
