"""Provisional outcomes, with which a model's own call builds it from covariates alone.

They fix the model's columns and the scale of its search, and no trial analyses them. The first are
arbitrary. The rest are taken from a simulation at the stated parameters, so they have its scale.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any, Self

import numpy as np

from jaxsel.api.calls.custom import custom
from jaxsel.api.calls.longitudinal import diggle_kenward, mmrm
from jaxsel.api.calls.missing import heckman, selection
from jaxsel.api.calls.regression import glm
from jaxsel.api.calls.survival import survival
from jaxsel.api.calls.treatment import endogenous_treatment
from jaxsel.api.fits.fit import Fit
from jaxsel.api.planning.units import with_columns
from jaxsel.errors import DataError, FitWarning
from jaxsel.frames import Formula, Table, outcome_columns, read_formula, read_visits

Columns = dict[str, np.ndarray]

MODELS = (glm, selection, heckman, mmrm, diggle_kenward, survival, endogenous_treatment, custom)
# One subject in this many is provisionally missing, drops out or is censored.
_ONE_IN = 5
# A user's model is tried on this many kinds of outcome: all that three columns can combine.
_MOST_KINDS = 64


def _column_on_left(formula: Formula) -> str:
    names = outcome_columns(formula)
    if len(names) != 1 or str(formula.left).strip("`") not in names:
        raise DataError(
            f"In a plan, {formula.argument}={formula.text!r} needs a plain name on its left, for "
            'the column that is simulated. For a logarithm, use family="lognormal". Otherwise give '
            "the transformed value a name, as in 'change ~ arm', and state params on its scale."
        )
    return min(names)


def _spread_over(rows: int, categories: int, rng: np.random.Generator) -> np.ndarray:
    """Codes in random order, among which every one occurs."""
    return rng.permutation(np.arange(rows) % categories)


@dataclass(frozen=True, eq=False)
class ModelCall:
    """`arguments` are all those of `function` but for its data. `stated` names the parameters."""

    function: Callable[..., Fit]
    arguments: dict[str, Any]
    stated: tuple[str, ...]

    @classmethod
    def of(
        cls, function: Any, given: tuple[Any, ...], options: Mapping[str, Any], stated: Any
    ) -> tuple[Self, Any]:
        """With the frame of covariates."""
        if not any(function is each for each in MODELS):
            names = ", ".join(f"js.{each.__name__}" for each in MODELS)
            raise DataError(f"model must be one of {names}, without its arguments.")
        try:
            bound = inspect.signature(function).bind(*given, **options)
        except TypeError as error:
            raise DataError(f"The arguments do not suit js.{function.__name__}: {error}.") from None
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        if arguments["weights"] is not None:
            raise DataError("A plan takes no weights. Repeat a row to give it a greater share.")
        if arguments.get("family") == "spline":
            raise DataError(
                "A spline's knots come from the event times, so its parameters cannot be stated "
                'beforehand. Plan with another family, such as "weibull".'
            )
        covariates = arguments.pop("data")
        return cls(function, arguments, tuple(map(str, stated))), covariates

    def _formula(self, argument: str) -> Formula | None:
        if (text := self.arguments.get(argument)) is None:
            return None
        return read_formula(text, argument, two_sided=None, takes_random=True)

    @cached_property
    def _main(self) -> Formula:
        argument = "formula" if "formula" in self.arguments else "outcome"
        return read_formula(self.arguments[argument], argument, two_sided=True, takes_random=True)

    @cached_property
    def _outcomes(self) -> list[str]:
        if self.function is not custom:
            return [_column_on_left(self._main)]
        named = self.arguments["outcome"]
        return list(map(str, named)) if isinstance(named, list | tuple) else [str(named)]

    @cached_property
    def _indicator(self) -> str | None:
        """The column that marks who is observed, is treated or leaves early."""
        formulas = map(self._formula, ("response", "treatment", "dropout"))
        return next((_column_on_left(each) for each in formulas if each and each.left), None)

    @property
    def simulated(self) -> set[str]:
        names = {*self._outcomes, self._indicator, self.arguments.get("event")}
        return {str(name) for name in names if name is not None}

    @property
    def unit(self) -> str | None:
        """The column of independent units, if they are not rows."""
        if "subject" in self.arguments:
            return str(self.arguments["subject"])
        if self.function is custom:
            texts = dict(self.arguments["predictors"] or {}).values()
            parsed = [
                read_formula(t, "predictors", two_sided=False, takes_random=True) for t in texts
            ]
        else:
            parsed = [self._main]
        return next((term.group[-1] for each in parsed for term in each.random), None)

    def _values(self, table: Table, like: Columns, rng: np.random.Generator) -> np.ndarray:
        family, rows = self.arguments.get("family"), len(table)
        if self.arguments.get("trials") is not None:
            return rng.binomial(table.numbers(self.arguments["trials"], "trials").astype(int), 0.5)
        if family in ("binomial", "ordinal"):
            cuts = sum(name.removeprefix("outcome:").startswith("cut[") for name in self.stated)
            return _spread_over(rows, max(cuts, 1) + 1, rng)
        is_count = family in ("poisson", "negative_binomial")
        arbitrary = _spread_over(rows, 4, rng) if is_count else rng.lognormal(0, 0.5, rows)
        if not like:
            return arbitrary
        pool = np.exp(like["log_time"]) if "log_time" in like else like["y"]
        pool = pool[like["observed"]] if "observed" in like else pool.ravel()
        drawn = rng.choice(pool[np.isfinite(pool)], rows) if np.isfinite(pool).any() else arbitrary
        return drawn if np.ptp(drawn) else arbitrary

    def _after_dropout(self, table: Table, rng: np.random.Generator) -> np.ndarray:
        subject, visit = self.arguments["subject"], self.arguments["visit"]
        order = read_visits(table, subject, visit, self._main, ()).levels
        codes, levels = table.factor(visit, "visit")
        subjects, _ = table.factor(subject, "subject")
        leaves = _spread_over(subjects.max() + 1, _ONE_IN, rng) == 0
        first_missed = np.where(leaves, rng.integers(1, max(len(order), 2), len(leaves)), np.inf)
        return np.array([order.index(level) for level in levels])[codes] >= first_missed[subjects]

    def _built_in(self, table: Table, like: Columns, rng: np.random.Generator) -> Columns:
        [name], y = self._outcomes, self._values(table, like, rng)
        lot, columns = _spread_over(len(table), _ONE_IN, rng), {name: y}
        indicator = lot > 1
        if self.function is diggle_kenward:
            columns[name] = np.where(
                self._after_dropout(with_columns(table, columns), rng), np.nan, y
            )
        elif self.function in (selection, heckman):
            columns[name], indicator = np.where(lot > 0, y, np.nan), lot > 0
        elif self.function is survival:
            columns[str(self.arguments["event"])], indicator = 1 * (lot > 1), lot == 0
        return columns if self._indicator is None else columns | {self._indicator: 1 * indicator}

    def _own(self, rows: int, like: Columns, rng: np.random.Generator) -> Iterator[Columns]:
        """Nothing tells what a user's outcomes may be, so the usual kinds are offered in turn."""
        names = self._outcomes
        if like:
            pool = like["y"].reshape(len(names), -1)
            drawn = pool[:, np.arange(rows) % pool.shape[1]]
            typed = (each.astype(int) if (each % 1 == 0).all() else each for each in drawn)
            yield dict(zip(names, typed, strict=True))
        kinds = (
            lambda: rng.uniform(0.1, 0.9, rows),
            lambda: _spread_over(rows, 2, rng),
            lambda: _spread_over(rows, 2, rng) + 1,
            lambda: rng.uniform(100, 200, rows),
        )
        for chosen in islice(product(kinds, repeat=len(names)), _MOST_KINDS):
            yield {name: draw() for name, draw in zip(names, chosen, strict=True)}

    def fit(self, table: Table, like: Columns) -> Fit:
        """With outcomes that resemble `like`, the columns of some simulated data, if it has any."""
        rng, errors = np.random.default_rng(0), []
        offers = (
            self._own(len(table), like, rng)
            if self.function is custom
            else [self._built_in(table, like, rng)]
        )
        for columns in offers:
            try:
                with warnings.catch_warnings(action="ignore", category=FitWarning):
                    return self.function(data=with_columns(table, columns), **self.arguments)
            except DataError as error:
                errors.append(error)
        raise errors[0]
