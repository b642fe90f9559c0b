"""What a checkpoint holds of a bootstrap, a calibration and a coverage study."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxsel.inference.simulation.draws import Draws
from jaxsel.inference.simulation.identity import AnalysisIdentity
from jaxsel.inference.simulation.statistics import Statistics
from jaxsel.inference.spec import IntervalSpec
from jaxsel.inference.studies.coverage import samples_covariates
from jaxsel.inference.studies.trials import Outcomes, Trials
from jaxsel.numerics.fingerprint import digest_of_numbers
from jaxsel.runtime.checkpoint import FORMAT, Checkpoint, Description
from jaxsel.runtime.resume import Match


def _from_format_1(old: Description) -> Description:
    names, _, fixed, loglik, estimates = old["model or data set"]
    with_errors, with_parameters = old["kind or choice of parameters"]
    return {
        "analysis": "bootstrap",
        "seed": old["seed"],
        "resampling": old["resampling"],
        "choice of covariates": "fixed",
        "kind": with_errors,
        "choice of parameters": with_parameters,
        "fit": {"names": names, "fixed": fixed, "loglik": loglik, "estimates": estimates},
        "contrasts": [numbers for _, numbers in old["contrast"]],
        "data": {},
        "software": None,
    }


def _columns(contrasts: int, with_errors: bool, parameters: Sequence[str]) -> list[str]:
    kinds = ["contrast", "error"] if with_errors else ["contrast"]
    numbered = [f"{kind} {k}" for kind in kinds for k in range(contrasts)]
    return numbered + [f"parameter {name}" for name in parameters]


def held_covariates(checkpoint: Checkpoint | None) -> bool:
    """Format 1 always held them fixed, and the call that wrote it could not say so."""
    if checkpoint is None or checkpoint.description is None:
        return False
    return checkpoint.format == 1 or checkpoint.description.get("first format") == 1


def _with_jax_samplers(job: Any) -> Draws:
    return replace(job, replicates=replace(job.replicates, has_jax_samplers=True))


def _clusters(spec: IntervalSpec) -> str | None:
    codes = [] if spec.clusters is None else [spec.clusters]
    if spec.design is not None:
        codes += [spec.design.strata, spec.design.sizes]
    return digest_of_numbers(np.concatenate(codes)) if codes else None


@dataclass(frozen=True, eq=False)
class BootstrapIdentity(AnalysisIdentity):
    spec: IntervalSpec
    analysis = "bootstrap"

    def columns(self, job: Draws) -> list[str]:
        names = self._mle.model.parameters.names if job.with_parameters else ()
        return _columns(len(self.contrasts), job.with_errors, names)

    @property
    def telling_columns(self) -> list[str]:
        return _columns(len(self.contrasts), False, ())

    @property
    def options(self) -> Description:
        return super().options | {
            "resampling": self._resampling(),
            "choice of covariates": "sampled" if self.samples_covariates else "fixed",
            "kind": self.spec.kind == "studentised",
            "choice of parameters": self.spec.keep_parameters,
        }

    @property
    def digests(self) -> Mapping[str, str]:
        clusters = _clusters(self.spec)
        return self.data if clusters is None else {**self.data, "clusters": clusters}

    @property
    def samples_covariates(self) -> bool:
        return samples_covariates(self.spec)

    def _resampling(self) -> list[str | int | None]:
        model, clusters = self._mle.model, self.spec.clusters
        if self.spec.design is not None:
            return ["PSUs", _clusters(self.spec)]
        if clusters is None or model.rows is None:
            return ["subjects" if self.spec.resample else None, 0]
        rows = model.rows.of_unit if model.sensitivity is None else np.sort(model.rows.of_unit)
        groups = np.unique(clusters[rows], return_inverse=True)[1]
        return ["clusters", zlib.crc32(groups.astype("<i8").tobytes())]

    def describe(self, replacing: Description | None = None) -> Description:
        return super().describe() | ({"first format": 1} if replacing else {"samplers": "jaxsel"})

    def match(self, stored: Description, format: int) -> Match:
        if format > 1:
            match = super().match(stored, format)
        else:
            stored = _from_format_1(stored)
            names = stored["fit"]["names"] if stored["choice of parameters"] else ()
            columns = _columns(len(self.contrasts), stored["kind"], names)
            match = super().match(stored, FORMAT)._replace(format_1_columns=columns)
        if "samplers" in stored or self._mle.model.traits.kind:
            return match
        return match._replace(as_stored=_with_jax_samplers)


@dataclass(frozen=True, eq=False)
class CalibrationIdentity(AnalysisIdentity):
    """A job for each value of the contrast that is tried. No row depends on the level."""

    analysis = "calibration"

    def columns(self, job: Statistics) -> list[str]:
        return self.telling_columns

    @property
    def telling_columns(self) -> list[str]:
        return ["statistic"]

    def job_name(self, job: Statistics) -> str:
        # Another processor's rounding seldom changes so few digits.
        return f"{job.target:z.10g}"


def trial_columns(specs: Sequence[IntervalSpec]) -> list[str]:
    return ["estimate", *(f"{spec.method} {name}" for spec in specs for name in Outcomes._fields)]


def interval_options(specs: Sequence[IntervalSpec]) -> Description:
    return {
        "choice of methods": [spec.method for spec in specs],
        "level": specs[0].level,
        "null": specs[0].null,
        "choice of the intervals' options": {
            spec.method: [
                *(spec.variance, spec.df, spec.cutoff, spec.kind, spec.resample),
                *(_clusters(spec), samples_covariates(spec)),
                spec.simulation and spec.simulation.replicates,
                *([] if spec.alternative == "two-sided" else [spec.alternative]),
            ]
            for spec in specs
        },
    }


@dataclass(frozen=True, eq=False)
class CoverageIdentity(AnalysisIdentity):
    """`truths` replace the fit's parameters, by position."""

    specs: Sequence[IntervalSpec]
    truths: Mapping[int, float] | None
    analysis = "coverage"

    def columns(self, job: Trials | None) -> list[str]:
        return trial_columns(self.specs)

    @property
    def telling_columns(self) -> list[str]:
        return self.columns(None)

    @property
    def options(self) -> Description:
        names = self._mle.model.parameters.names
        return super().options | {
            "choice of params": {names[k]: value for k, value in (self.truths or {}).items()},
            **interval_options(self.specs),
        }

    @property
    def samples_covariates(self) -> bool:
        return any(map(samples_covariates, self.specs))
