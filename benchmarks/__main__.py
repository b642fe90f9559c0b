"""Time jaxsel beside its peers, check that the answers agree, and print a Markdown table.

A wrong answer or an error sets the exit status. A missed target is only shown, since times depend
on the machine. Needs Linux, to pin processes to cores.
"""

import argparse
import importlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Row, scratch
from benchmarks.jobs import DEFAULT, JOBS, Job

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
# The first two would force a slower BLAS kernel on either side; the last would hide compilation.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")


def run_here(job: Job) -> None:
    """The child's side. It pins itself first, because JAX sizes its thread pool at start-up."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-job.cores :])
    module, function = job.function.split(".")
    benchmark = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    rows = benchmark(*job.arguments)
    (scratch() / "rows.json").write_text(json.dumps([asdict(row) for row in rows]))


def run_in_child(name: str, folder: Path) -> list[Row] | None:
    """The job's rows, or None if it failed."""
    if JOBS[name].cores > len(os.sched_getaffinity(0)):
        return [Row(name, note="skipped: too few cores")]
    environment = {key: value for key, value in os.environ.items() if key not in UNSET}
    environment |= dict.fromkeys(ONE_THREAD, "1")
    environment |= {"JAX_PLATFORMS": "cpu", "BENCHMARK_SCRATCH": str(folder)}
    # First calls compile, and the user's own cache is left alone.
    environment["JAXSEL_CACHE_DIR"] = "off"
    command = [sys.executable, "-m", "benchmarks", "--child", name]
    # Only the table goes to standard output.
    if subprocess.run(command, env=environment, stdout=sys.stderr).returncode:
        return None
    return [Row(**fields) for fields in json.loads((folder / "rows.json").read_text())]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value, unit = (seconds, "s") if seconds >= 1 else (1000 * seconds, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def speed(ratio: float) -> str:
    return f"{ratio:.1f}× faster" if ratio >= 1 else f"{1 / ratio:.1f}× slower"


def table_line(row: Row) -> str:
    ratio = target = ""
    if row.ours and row.peer:
        ratio = speed(row.peer / row.ours)
        if row.target:
            verdict = "met" if row.peer / row.ours >= row.target else "**missed**"
            target = f"{speed(row.target).replace('.0×', '×')}: {verdict}"
    ours = [duration(row.first), duration(row.ours)]
    cells = [row.work, *ours, row.peer_name, duration(row.peer), ratio, target, row.note]
    return f"| {' | '.join(cells)} |"


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, one core unless stated; "
        f"Python {platform.python_version()}, JAX {version('jax')}. "
        "Times are medians over fresh data, apart from the first call, which compiles."
    )


def select(name: str) -> list[str]:
    return [job for job in JOBS if f"{job}/".startswith(f"{name}/")]


def main() -> int:
    groups = ", ".join(dict.fromkeys(name.split("/")[0] for name in JOBS))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=DEFAULT,
        help=f"any of {groups}, or a part such as wide/glm (default: the first {len(DEFAULT)})",
    )
    parser.add_argument("--list", action="store_true", help="print every name and stop")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        run_here(JOBS[options.child])
        return 0
    if options.list:
        print("\n".join(JOBS))
        return 0
    if unknown := [name for name in options.names if not select(name)]:
        parser.error(f"no benchmark named {', '.join(unknown)}; see --list")

    rows, failed = [], False
    with tempfile.TemporaryDirectory(prefix="jaxsel-benchmarks-") as folder:
        for name in dict.fromkeys(job for asked in options.names for job in select(asked)):
            print(f"Running {name}", file=sys.stderr)
            result = run_in_child(name, Path(folder))
            failed |= result is None
            rows += result or [Row(name, note="**failed**: see the error above")]
    print("| work | first call | jaxsel | peer | its time | ratio | target | notes (ours / peer) |")
    print("|---|--:|--:|---|--:|--:|---|---|")
    print(*map(table_line, rows), "", hardware(), sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
