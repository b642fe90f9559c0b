"""A user's function of one row: what it is given, in which types, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.errors import DataError, suggestion
from jaxsel.models.parameters import Named
from jaxsel.models.user.constraints import Unconstrained
from jaxsel.models.user.tracing import Snapshot
from jaxsel.numerics.predictors import Predictors
from jaxsel.numerics.types import Array

# What a distribution raises for a method that it does not have.
LACKING = (AttributeError, NotImplementedError)


class _RowNamed(Named):
    def __missing__(self, name: str) -> Any:
        raise DataError(
            f"There is no parameter {name!r}. {suggestion(name, self)} To read a column of the "
            "data, list it in columns=."
        )


def _whole(values: list[Array]) -> Array:
    """Zero if all are whole numbers, and otherwise NaN. Added to a result, it forbids rounding."""
    return jnp.where(jnp.all(jnp.array([v == jnp.floor(v) for v in values])), 0.0, jnp.nan)


@dataclass(frozen=True, eq=False)
class Row:
    """Its methods take one row's predictors and shared coefficients, and its `own` columns.

    All are held as floats, with several outcomes along one axis.

    Attributes:
        outcomes: One name; or a tuple of them, whose values the model takes and draws as a dict.
        space: The parameters that rows share.
        integers: The outcomes and columns that reach the model as integers.
    """

    model: Callable[[Named], Any]
    outcomes: str | tuple[str, ...]
    predictors: tuple[str, ...]
    columns: tuple[str, ...]
    space: Unconstrained
    integers: frozenset[str] = frozenset()

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return (self.outcomes,) if isinstance(self.outcomes, str) else self.outcomes

    @property
    def examples(self) -> tuple[Predictors, Array]:
        count = len(self.predictors) + len(self.space.start)
        return tuple(np.zeros(count)), np.zeros(len(self.columns))

    def _typed(self, names: tuple[str, ...], values: Any) -> tuple[dict[str, Array], list[Array]]:
        """By name; and those that became integers, as they were."""
        pairs = list(zip(names, values, strict=True))
        typed = {name: v.astype(int) if name in self.integers else v for name, v in pairs}
        return typed, [v for name, v in pairs if name in self.integers]

    def named(self, values: Predictors, own: Array) -> Named:
        """The `p` that the model is called with."""
        count, (columns, cast) = len(self.predictors), self._typed(self.columns, own)
        if cast:
            values = tuple(value + _whole(cast) for value in values)
        shared = jnp.stack(values[count:]) if values[count:] else np.zeros(0)
        named = _RowNamed(zip(self.predictors, values, strict=False))
        named |= columns | self.space.named(shared, self.space.fixed)
        return named

    def distribution(self, values: Predictors, own: Array) -> Any:
        return self.model(self.named(values, own))

    def _is_vector(self, distribution: Any) -> bool:
        """Whether it takes several outcomes as one vector, as numpyro's do."""
        shape = getattr(distribution, "event_shape", None)
        return not isinstance(self.outcomes, str) and shape == (len(self.outcomes),)

    def log_prob_at(self, named: Named, y: Array) -> Array:
        result = self.model(named)
        if not (callable(result) or hasattr(result, "log_prob")):
            raise DataError(
                "model must return a distribution, or the log-likelihood as a function of y."
            )
        is_single = isinstance(self.outcomes, str)
        typed, cast = self._typed(self.outcome_names, [y] if is_single else y)
        given: Any = typed[self.outcome_names[0]] if is_single else typed
        if self._is_vector(result):
            given = jnp.stack(list(typed.values()))
        value = getattr(result, "log_prob", result)(given)
        if np.ndim(value) or not hasattr(value, "dtype"):
            raise DataError(
                "model describes one row, so its log-likelihood must be one number, but it has "
                + (f"shape {np.shape(value)}." if np.ndim(value) else f"the value {value!r:.60}.")
            )
        return value + _whole(cast) if cast else value

    def _log_prob(self, values: Predictors, own: Array, y: Array) -> Array:
        return self.log_prob_at(self.named(values, own), y)

    @property
    def _bare(self) -> "Row":
        """Without its snapshots. One that held itself could not be unpickled."""
        return replace(self)

    def _trace_density(self) -> Snapshot:
        y = np.zeros(() if isinstance(self.outcomes, str) else len(self.outcomes))
        return Snapshot(self._bare._log_prob, *self.examples, y, what="model")

    @cached_property
    def density(self) -> Snapshot:
        return self._trace_density()

    def is_current(self) -> bool:
        """Whether every variable that the model reads is as it was when it was fitted."""
        return self._trace_density().fingerprint == self.density.fingerprint

    def _draws(self, values: Predictors, own: Array, key: Array) -> dict[str, Array]:
        distribution = self.distribution(values, own)
        drawn = distribution.sample(key)
        if isinstance(self.outcomes, str):
            drawn = {self.outcomes: drawn}
        elif self._is_vector(distribution):
            drawn = dict(zip(self.outcomes, drawn, strict=True))
        elif not isinstance(drawn, Mapping) or drawn.keys() != set(self.outcomes):
            found = list(drawn) if isinstance(drawn, Mapping) else "bare values"
            raise DataError(
                f"sample must return a dict of the outcomes {list(self.outcomes)}, not {found}."
            )
        for name, value in drawn.items():
            if isinstance(value, Mapping | tuple | list) or np.ndim(value):
                raise DataError(f"model describes one row, so sample must draw one {name!r}.")
        return {name: jnp.asarray(value) for name, value in drawn.items()}

    @cached_property
    def sampler(self) -> Snapshot | None:
        """It gives each outcome by name, in the type that it was drawn in."""
        try:
            return Snapshot(self._bare._draws, *self.examples, jax.random.key(0), what="model")
        except LACKING:
            return None

    def inspect(self, question: Callable[[Any], Any]) -> Any:
        """What `question` says of the distribution, which exists only while it is traced."""
        answers = []
        jax.eval_shape(
            lambda *inputs: answers.append(question(self.distribution(*inputs))), *self.examples
        )
        return answers[0]

    def _accepting(self, integers: frozenset[str]) -> "Row | None":
        row = replace(self, integers=integers)
        # Draws do not depend on the outcomes' types, so they need not be traced again.
        if "sampler" in vars(self) and (integers ^ self.integers).isdisjoint(self.columns):
            vars(row)["sampler"] = self.sampler
        try:
            return row if row.density else None
        except (TypeError, ValueError):
            return None

    def with_types(self, stored: frozenset[str], whole: frozenset[str]) -> "Row":
        """The row that takes its data in the types that suit the model.

        An outcome that is `stored` as integers stays so, unless real numbers are drawn for it. Any
        outcome or column of `whole` numbers becomes integers if the model needs that, as to index.
        """
        preferred, outcomes = stored, whole.intersection(self.outcome_names)
        try:
            if outcomes and self.sampler is not None:
                drawn = self.sampler.output
                preferred = frozenset(k for k in outcomes if drawn[k].dtype.kind in "iub")
        except TypeError:
            pass  # It needs a column as integers, and is asked again below.
        if row := self._accepting(preferred):
            return row
        if row := self._accepting(whole):
            for name in sorted(whole):
                row = self._accepting(row.integers - {name}) or row
            return row
        if row := self._accepting(frozenset()):
            return row
        if (others := set(self.outcome_names) - whole) and self._accepting(whole | others):
            raise DataError(
                f"The model needs integers, but the outcome {min(others)!r} has missing values or "
                "fractions. To model missing outcomes, return a js.Selected."
            )
        return replace(self, integers=preferred)
