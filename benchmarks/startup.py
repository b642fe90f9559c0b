"""The wait for the first answer in a new process, beside the imports that it cannot avoid."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Row, measure, require_regular_profile, scratch

IMPORTS = "import jax, pandas, formulaic"
ANALYSIS = """
import json
import jaxsel as js
from benchmarks.workload import OUTCOME, RESPONSE, trial

effect = js.selection(OUTCOME, RESPONSE, trial(1_000, {seed})).compare("arm", 0, 1)
wald, profile = effect.wald(), effect.profile()
{bootstrap}
answer = dict(estimate=wald.estimate, se=wald.se, lower=profile.lower, upper=profile.upper)
print(json.dumps(answer, default=float))
"""
BOOTSTRAP = "assert abs(effect.bootstrap(2_000, seed=1).se / wald.se - 1) < 0.25"
CALLS = 4  # the first also reads the files from disk, and fills a cache that the calls share


def run_python(task: tuple[str, Path]) -> bytes:
    code, cache = task
    environment = os.environ | {"JAXSEL_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def startup() -> list[Row]:
    filled = [scratch() / "cache"] * CALLS
    empty = [scratch() / f"cache-{call}" for call in range(CALLS)]
    peer, rows = measure(run_python, [(IMPORTS, cache) for cache in filled]), []
    for work, bootstrap, caches, most in (
        ("A first process: import, fit, Wald and profile", "", empty, 4),
        ("A later process: import, fit, Wald and profile", "", filled, 1.6),
        ("A later process, with a bootstrap of 2,000 too", BOOTSTRAP, filled, 1.6),
    ):
        scripts = [ANALYSIS.format(seed=seed, bootstrap=bootstrap) for seed in range(CALLS)]
        ours = measure(run_python, list(zip(scripts, caches, strict=True)))
        for output in ours.answers:
            require_regular_profile(json.loads(output))
        rows.append(Row(work, None, ours.median, f"`{IMPORTS}`", peer.median, target=1 / most))
    return rows
