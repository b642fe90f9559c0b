"""The wait for the first answer in a new process, beside the imports that it cannot avoid."""

import json
import subprocess
import sys

from benchmarks.harness import Row, measure, require_regular_profile

IMPORTS = "import jax, pandas, formulaic"
ANALYSIS = """
import json
import jaxsel as js
from benchmarks.workload import OUTCOME, RESPONSE, trial

effect = js.selection(OUTCOME, RESPONSE, trial(1_000, {seed})).compare("arm", 0, 1)
wald, profile = effect.wald(), effect.profile()
answer = dict(estimate=wald.estimate, se=wald.se, lower=profile.lower, upper=profile.upper)
print(json.dumps(answer, default=float))
"""


def run_python(code: str) -> bytes:
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout


def startup() -> list[Row]:
    calls = 4  # the first also reads the files from disk
    peer = measure(run_python, [IMPORTS] * calls)
    ours = measure(run_python, [ANALYSIS.format(seed=seed) for seed in range(calls)])
    for output in ours.answers:
        require_regular_profile(json.loads(output))
    work = "A new process: import, fit, Wald and profile"
    return [Row(work, None, ours.median, f"`{IMPORTS}`", peer.median, target=1 / 3)]
