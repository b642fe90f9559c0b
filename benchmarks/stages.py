"""Take every model through every analysis, check the answers, and print a table of the times.

    python -m benchmarks.stages [word ...]

Each model has a process of its own, on one core. Each row is analysed twice, on different data: the
first call compiles whatever the model's earlier rows have not, and the second gives the stages.
A refit is one replicate of a bootstrap, and the grid is the default one.
"""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import jaxsel as js
from benchmarks.__main__ import ONE_THREAD, UNSET, duration, hardware
from benchmarks.harness import Disagreement, require_close
from benchmarks.stage_cases import MODELS, Case

# A refit that searches along δ can take far longer than this many seconds. Then a few will do.
REPLICATES, FEW_REPLICATES, SLOW_REFIT = 200, 8, 0.015
STAGES = ("fit", "Wald", "profile", "refit", "grid", "tipping point")
FAILED = "**failed**"
# In standard errors. A percentile of 200 draws has an error of a fifth of one.
PROFILE_FROM_WALD, BOOTSTRAP_FROM_WALD, TIPPED_FROM_NULL = 0.5, 1.2, 1e-4


def check_intervals(case: Case, wald: Any, profile: Any, bootstrap: Any) -> None:
    for interval in filter(None, (wald, profile)):
        if not interval.lower <= interval.estimate <= interval.upper:
            raise Disagreement(f"the estimate is outside its limits: {interval}")
    if not case.is_regular:
        return
    for other, tolerance in ((profile, PROFILE_FROM_WALD), (bootstrap, BOOTSTRAP_FROM_WALD)):
        for end in ("lower", "upper") if other else ():
            limits = getattr(other, end), getattr(wald, end)
            require_close(f"the {end} limit of {other}", *limits, tolerance * wald.se)


def check_sensitivity(contrast: Any, grid: Any, tipping: Any) -> None:
    if not ((grid["lower"] < grid["estimate"]) & (grid["estimate"] < grid["upper"])).all():
        raise Disagreement(f"a refit of the grid failed:\n{grid}")
    is_imputed = not isinstance(contrast, js.Contrast)
    departure = {1: [tipping.shift[1]]} if is_imputed else [tipping.delta]
    if tipping.reason:
        # Then no two rows of a grid over that one departure can differ in their verdict.
        if not is_imputed and (grid["lower"] * grid["upper"] > 0).nunique() > 1:
            raise Disagreement(f"the grid tips, though: {tipping.reason}")
        return
    row = contrast.sensitivity(departure).iloc[0]
    nearer = min(row["lower"], row["upper"], key=abs)
    require_close("the limit at the tipping point", nearer, 0.0, TIPPED_FROM_NULL * row["se"])


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def warm_refit(contrast: Any) -> tuple[Any, float]:
    """An interval, unless refits are too slow to make one, and the time of a refit."""
    _, seconds = timed(lambda: contrast.bootstrap(FEW_REPLICATES, seed=2))
    if seconds / FEW_REPLICATES > SLOW_REFIT:
        return None, seconds / FEW_REPLICATES
    interval, seconds = timed(lambda: contrast.bootstrap(REPLICATES, seed=3))
    return interval, seconds / REPLICATES


def analyse(case: Case, is_first: bool) -> dict[str, float]:
    """The processor time of each stage that the case has."""
    frame, found, seconds = case.data(case.size, 0 if is_first else 1), {}, {}
    contrast, seconds["fit"] = timed(lambda: case.contrast(frame))
    calls = {"Wald": contrast.wald, "refit": partial(contrast.bootstrap, FEW_REPLICATES, seed=1)}
    if isinstance(contrast, js.Contrast):
        calls["profile"] = contrast.profile
    if case.departure is not None:
        calls["grid"] = contrast.sensitivity
        calls["tipping point"] = partial(contrast.tipping_point, *case.departure)
    for stage in filter(calls.get, STAGES):
        found[stage], seconds[stage] = timed(calls[stage])
    bootstrap = None
    if not is_first:
        bootstrap, seconds["refit"] = warm_refit(contrast)
    check_intervals(case, found["Wald"], found.get("profile"), bootstrap)
    if case.departure is not None:
        check_sensitivity(contrast, found["grid"], found["tipping point"])
    return seconds


def table_line(model: str, case: Case) -> str:
    cells = [", ".join(filter(None, [model, case.variant])), f"{case.size:,} {case.unit}"]
    try:
        first, second = analyse(case, is_first=True), analyse(case, is_first=False)
        cells += map(duration, [*map(second.get, STAGES), sum(first.values())])
    except Exception:
        traceback.print_exc()
        cells += [FAILED]
    return f"| {' | '.join(cells)} |"


def run_model(model: str) -> bool:
    """Print its rows, and say whether all passed. JAX sizes its thread pool at its first use."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    warnings.simplefilter("ignore", js.FitWarning)
    lines = [table_line(model, case) for case in MODELS[model]]
    print(*lines, sep="\n", flush=True)
    return not any(FAILED in line for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stages", description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only models with one in their name")
    words = parser.parse_args().words
    if not (models := [name for name in MODELS if any(word in name for word in words)]):
        parser.error(f"the models are: {'; '.join(MODELS)}")
    for name in UNSET:
        os.environ.pop(name, None)
    os.environ |= dict.fromkeys(ONE_THREAD, "1")
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAXSEL_CACHE_DIR": "off"}
    print(f"| model | size | {' | '.join(STAGES)} | first call of all |")
    print("|---" + "|--:" * (len(STAGES) + 2) + "|", flush=True)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        passed = list(pool.map(run_model, models))
    print("", hardware().partition(" Times")[0], sep="\n")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
