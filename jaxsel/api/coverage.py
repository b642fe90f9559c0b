"""Coverage studies as users call them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, get_args

import pandas as pd

from jaxsel.api.arguments import by_parameter, confidence, count, number, seed_or_fresh
from jaxsel.api.options import read_null, read_specs
from jaxsel.api.state import ContrastState
from jaxsel.errors import check_choice
from jaxsel.inference.simulation.coverage import coverage_study
from jaxsel.inference.spec import IntervalSpec, Method, Simulation
from jaxsel.runtime.execution import run


def coverage_table(
    state: ContrastState,
    trials: int,
    level: float,
    methods: Sequence[str],
    params: Any,
    replicates: int,
    null: Any,
    seed: Any,
    executor: Executor | None,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    trials, replicates = count(trials, "trials", 2), count(replicates, "replicates", 2)
    level, seed = confidence(level), seed_or_fresh(seed)
    null = read_null(null, state.labelled.estimand.is_ratio)
    methods = (methods,) if isinstance(methods, str) else tuple(methods)
    for method in methods or ("",):
        check_choice("methods", method, get_args(Method))
    state.fit.model.require_likelihood("Simulating from the model")
    others = [method for method in methods if method != "bootstrap"]
    read = read_specs(state.fit, others, level, null, options, seed=seed, replicates=replicates)
    specs: dict[str, IntervalSpec] = {spec.method: spec for spec in read}
    specs["bootstrap"] = IntervalSpec(
        "bootstrap", level, null, simulation=Simulation(replicates, seed)
    )
    if params is not None:
        given = by_parameter(params, state.fit.model.parameters.names, "params")
        params = {position: number(value, "params") for position, value in given.items()}
    chosen, runner = [specs[method] for method in methods], partial(run, executor=executor)
    truth, found = coverage_study(state.estimates, chosen, params, trials, seed, runner)
    rows = []
    for method, performance in found:
        row: dict[str, Any] = {"method": method, "trials": performance.trials}
        for name, measure in performance.measures.items():
            row |= {name: measure.mean, f"{name}_mc_error": measure.monte_carlo_error}
        rows.append(row)
    return pd.DataFrame(rows).assign(truth=truth, seed=seed)
