"""Coverage studies as users call them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxsel.api.arguments import confidence, count, number, seed_or_fresh
from jaxsel.api.fitted import Fitted, Target
from jaxsel.api.resampling import simulations
from jaxsel.api.wald import null_value
from jaxsel.errors import DataError, check_choice, suggestion
from jaxsel.inference.coverage import METHODS, Trials, point_with
from jaxsel.inference.execution import run
from jaxsel.inference.replicates import seed_words
from jaxsel.numerics.jets import Array


def parameter_positions(fitted: Fitted, values: Any, argument: str) -> dict[int, Any]:
    names = fitted.model.parameters.names
    if not isinstance(values, Mapping | pd.Series):
        raise DataError(f"{argument} must be a dict by parameter name, not {values!r:.60}.")
    for name in dict(values).keys() - set(names):
        raise DataError(
            f"{argument} names {name!r}, which is not a parameter. {suggestion(name, names)}"
        )
    return {names.index(name): value for name, value in values.items()}


def _mean_with_error(name: str, values: Array) -> dict[str, float]:
    if len(values) < 2:
        return {name: values[0] if len(values) else np.nan, f"{name}_mc_error": np.nan}
    with np.errstate(invalid="ignore"):
        return {name: values.mean(), f"{name}_mc_error": values.std(ddof=1) / len(values) ** 0.5}


def _row(method: str, estimates: Array, results: Array, truth: float) -> dict[str, Any]:
    lower, upper, covers, holds_null = results.T
    sound = ~np.isnan(covers)
    return {
        "method": method,
        "trials": len(covers),
        # An interval that could not be computed does not cover.
        **_mean_with_error("coverage", np.nan_to_num(covers)),
        **_mean_with_error("width", (upper - lower)[sound]),
        **_mean_with_error("bias", estimates[~np.isnan(estimates)] - truth),
        **_mean_with_error("power", (holds_null == 0).astype(float)),
        **_mean_with_error("failures", (~sound).astype(float)),
        "truth": truth,
    }


def coverage_study(
    fitted: Fitted,
    target: Target,
    trials: int,
    level: float,
    methods: Sequence[str],
    params: Any,
    replicates: int,
    null: Any,
    seed: Any,
    executor: Executor | None,
) -> pd.DataFrame:
    trials, level, seed = count(trials, "trials", 2), confidence(level), seed_or_fresh(seed)
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    for method in methods or ("",):
        check_choice("methods", method, METHODS)
    stream, truth = simulations(fitted, seed_words(seed, 2)), fitted.centre(target)
    if params is not None:
        wanted = {
            k: number(v, "params") for k, v in parameter_positions(fitted, params, "params").items()
        }
        point = point_with(fitted.estimate, wanted)
        # What the fit showed about rival maxima need not hold at other parameters.
        is_local = not fitted.model.scanned and len(fitted.model.starts) == 1
        stream = replace(stream, source=fitted.model.chart.coefficients(point), is_local=is_local)
        truth = target.estimand.jets(point[None]).value[0]
    truth = float(target.estimand.natural(truth))
    job = Trials(
        stream,
        target.estimand,
        methods,
        level,
        truth,
        null_value(target, null),
        seed,
        count(replicates, "replicates", 2),
    )
    results = run(job, trials, job.width, "Coverage", executor)
    rows = [
        _row(method, results[:, 0], results[:, 2 + 4 * k : 6 + 4 * k], truth)
        for k, method in enumerate(methods)
    ]
    if "wald" in methods:
        k, quiet = methods.index("wald"), results[results[:, 1] == 0]
        rows.insert(
            k + 1, _row("wald, unflagged", quiet[:, 0], quiet[:, 2 + 4 * k : 6 + 4 * k], truth)
        )
    return pd.DataFrame(rows).assign(seed=seed)
