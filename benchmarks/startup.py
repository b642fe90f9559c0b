"""The wait for the first answer in a new process, beside the imports that it cannot avoid."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, measure, require_regular_profile, scratch

IMPORTS = "import jax, pandas, formulaic"
ANALYSIS = """
import json
import jaxsel as js
from benchmarks.workload import OUTCOME, RESPONSE, trial

effect = js.selection({model}).compare("arm", 0, 1)
wald, profile = effect.wald(), effect.profile()
if {replicates}:
    assert abs(effect.bootstrap({replicates}, seed=1).se / wald.se - 1) < 0.25
answer = dict(estimate=wald.estimate, se=wald.se, lower=profile.lower, upper=profile.upper)
print(json.dumps(answer, default=float))
"""
# By the number of rows. The small one has the form of the README's example.
MODELS = {
    100: ("δ fixed", '"y ~ arm + x0", "~ arm + x0", trial({rows}, {seed}), delta=0.5'),
    1_000: ("δ estimated", "OUTCOME, RESPONSE, trial({rows}, {seed})"),
}
ROUNDS = 3
# Times the imports, for a first process and a later one.
MOST_FIRST, MOST_LATER = 4, 1.6


def run_python(task: tuple[str, Path]) -> bytes:
    code, cache = task
    environment = os.environ | {"JAXSEL_CACHE_DIR": str(cache)}
    # An installed package has its bytecode, and so must the checkout.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def startup(replicates: int, rows: int) -> list[Row]:
    """Each round times the imports, a first process, and a later one with 5% more rows."""
    label, model = MODELS[rows]
    run_python(("import jaxsel", scratch()))
    rounds = []
    for seed in range(ROUNDS):
        cache = scratch() / f"cache-{rows}-{replicates}-{seed}"
        scripts = [
            ANALYSIS.format(model=model.format(rows=size, seed=seed), replicates=replicates)
            for size in (rows, rows + rows // 20)
        ]
        rounds.append(measure(run_python, [(code, cache) for code in (IMPORTS, *scripts)]))
        for output in rounds[-1].answers[1:]:
            require_regular_profile(json.loads(output))
    imports, first, later = map(median, zip(*(each.seconds for each in rounds), strict=True))
    work = f"{rows:,} rows, {label}: fit, Wald and profile"
    work += f", and {replicates:,} replicates" if replicates else ""
    return [
        Row(f"{process} process, {work}", None, ours, f"`{IMPORTS}`", imports, target=1 / most)
        for process, ours, most in (("A first", first, MOST_FIRST), ("A later", later, MOST_LATER))
    ]
