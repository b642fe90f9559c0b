"""Timing, the check that two sides agree, and the bridge to R."""

import csv
import os
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

R_SCRIPTS = Path(__file__).parent / "r"

# Peers stop at their own default tolerances, and some interpolate their limits.
TOLERANCE_IN_STANDARD_ERRORS = 0.01
TOLERANCE_OF_LOGLIK = 0.01

Answer = dict[str, float]


@dataclass
class Row:
    """One line of the table. Times are in seconds, and `target` is the least peer time / ours."""

    work: str
    first: float | None = None
    ours: float | None = None
    peer_name: str = ""
    peer: float | None = None
    target: float | None = None
    note: str = ""


@dataclass
class Timing:
    """The time and the answer of each call, the first included."""

    seconds: list[float]
    answers: list[Any]

    @property
    def first(self) -> float:
        return self.seconds[0]

    @property
    def median(self) -> float:
        """Over the calls after the first, which compiles."""
        return statistics.median(self.seconds[1:] or self.seconds)


class Disagreement(Exception):
    """An answer is wrong, so its time means nothing."""


def measure(call: Callable[[Any], Any], inputs: Iterable[Any]) -> Timing:
    """Time `call` on each input. The work of producing an input is not timed."""
    timing = Timing([], [])
    for value in inputs:
        start = time.perf_counter()
        answer = call(value)
        timing.seconds.append(time.perf_counter() - start)
        timing.answers.append(answer)
    return timing


def fresh(make: Callable[[int, int], Any], size: int, calls: int) -> Iterator[Any]:
    """New data for each call, so that no cache can answer; both sides get the same sequence."""
    return (make(size, seed) for seed in range(calls))


def require_close(what: str, ours: float, expected: float, tolerance: float) -> None:
    if not abs(ours - expected) <= tolerance:  # written so that NaN fails
        raise Disagreement(f"{what} is {ours:.8g}, expected {expected:.8g} ± {tolerance:.2g}")


def require_agreement(ours: Timing, peer: Timing) -> str:
    """Check every number that the peer gives, on every data set, and describe the first."""
    for our_answer, peer_answer in zip(ours.answers, peer.answers, strict=True):
        for name, expected in peer_answer.items():
            tolerance = TOLERANCE_IN_STANDARD_ERRORS * our_answer["se"]
            if name == "loglik":
                tolerance = TOLERANCE_OF_LOGLIK
            require_close(name, our_answer[name], expected, tolerance)
    return "; ".join(
        f"{name} {ours.answers[0][name]:.4f} / {expected:.4f}"
        for name, expected in peer.answers[0].items()
    )


def compared(work: str, ours: Timing, peer_name: str, peer: Timing, target: float | None) -> Row:
    note = require_agreement(ours, peer)
    return Row(work, ours.first, ours.median, peer_name, peer.median, target, note)


def skipped(work: str, ours: Timing, package: str) -> Row:
    note = f"peer skipped: R's {package} was not found"
    return Row(work, ours.first, ours.median, package, note=note)


def wald_answer(fit: Any, contrast: Any) -> Answer:
    # The peers give large-sample intervals, so those are what can be checked.
    wald = contrast.wald(df=float("inf"))
    return {"loglik": float(fit.loglik), "estimate": float(wald.estimate), "se": float(wald.se)}


def profile_answer(fit: Any, contrast: Any) -> Answer:
    answer, profile = wald_answer(fit, contrast), contrast.profile(cutoff="chi2")
    return answer | {"lower": float(profile.lower), "upper": float(profile.upper)}


def require_regular_profile(answer: Answer) -> None:
    """The check for work that has no peer: in a large sample, profile limits are near Wald's."""
    for end, quantile in (("lower", -1.96), ("upper", 1.96)):
        wald_limit = answer["estimate"] + quantile * answer["se"]
        require_close(f"the {end} profile limit", answer[end], wald_limit, 0.5 * answer["se"])


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def scratch() -> Path:
    """A temporary folder that lasts for the whole run, so that TMB is built once."""
    return Path(os.environ["BENCHMARK_SCRATCH"])


def r_has(package: str, rscript: str = "Rscript") -> bool:
    if shutil.which(rscript) is None:
        return False
    probe = subprocess.run([rscript, "-e", f"library({package})"], capture_output=True)
    return probe.returncode == 0


def run_r(script: str, frames: Iterable[Any], rscript: str = "Rscript") -> list[dict[str, str]]:
    """Run a script of `r/` on the frames, and return the rows that it reports."""
    inputs = []
    for number, frame in enumerate(frames):
        inputs.append(f"frame{number}.csv")
        frame.to_csv(scratch() / inputs[-1], index=False)
    shutil.copytree(R_SCRIPTS, scratch(), dirs_exist_ok=True)
    done = subprocess.run([rscript, script, *inputs], cwd=scratch(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{script} failed: {done.stderr[-2000:]}")
    with open(scratch() / "report.csv", newline="") as report:
        return list(csv.DictReader(report))


def measure_r(script: str, frames: Iterable[Any], rscript: str = "Rscript") -> Timing:
    """`measure` for a script that calls `time_each`. R's start and its reading are not timed."""
    rows = run_r(script, frames, rscript)
    answers = [{name: float(value) for name, value in row.items()} for row in rows]
    return Timing([answer.pop("seconds") for answer in answers], answers)
