"""What a checkpoint holds of a plan: a job for each sample size and truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from jaxsel.api.contrasts.digests import data_digests
from jaxsel.api.planning.state import PlanState
from jaxsel.api.state import LabelledEstimand
from jaxsel.inference.simulation.identities import interval_options, trial_columns
from jaxsel.inference.spec import IntervalSpec
from jaxsel.numerics.fingerprint import digest
from jaxsel.runtime.checkpoint import Description
from jaxsel.runtime.resume import Match


def job_name(size: int, truth: Mapping[int, float]) -> str:
    # Another processor's rounding seldom changes so few digits.
    return f"{size} {digest(*(f'{round(value, 9):z.6g}' for value in truth.values()))}"


@dataclass(frozen=True, eq=False)
class PlanIdentity:
    """Each entry is under the name that a refusal gives it."""

    description: Description
    columns: list[str]

    @classmethod
    def of(
        cls, plan: PlanState, contrast: LabelledEstimand, specs: Sequence[IntervalSpec], seed: int
    ) -> Self:
        sample, model = plan.reference.fit._state.sample, plan.reference.model
        simulated = {f"column {name!r}" for name in plan.call.simulated}
        digests = data_digests(sample, model)
        description = {
            "analysis": "plan",
            "seed": seed,
            "model": [sample.title, *model.parameters.names],
            "frame of covariates": {k: each for k, each in digests.items() if k not in simulated},
            "choice of params": {model.parameters.names[k]: v for k, v in plan.stated.items()},
            "contrast": contrast.label,
            **interval_options(specs),
        }
        return cls(description, trial_columns(specs))

    def describe(self, replacing: Description | None = None) -> Description:
        return self.description

    def match(self, stored: Description, format: int) -> Match:
        if format == 1 or stored["analysis"] != "plan":
            return Match("kind of analysis")
        changed = [name for name, value in self.description.items() if stored[name] != value]
        # A title does not tell every option or function, so some trials are always run again.
        return Match(" and ".join(changed) or None, to_recompute=self.columns)
