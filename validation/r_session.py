"""Run commands in one R session, and read each one's numbers."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from unittest import mock

import pandas as pd

from benchmarks.harness import run_r

SCRIPTS = Path(__file__).parent / "r"


def report_of(script: str, frames: list[pd.DataFrame]) -> pd.DataFrame:
    with (
        tempfile.TemporaryDirectory(prefix="jaxsel-validation-") as folder,
        mock.patch.dict(os.environ, BENCHMARK_SCRATCH=folder, VALIDATION_SCRIPTS=str(SCRIPTS)),
    ):
        return pd.DataFrame(run_r(str(SCRIPTS / script), frames))


def run_commands(commands: list[str], data: dict[str, pd.DataFrame]) -> list[pd.DataFrame]:
    """Each command's numbers, with a row for each term. The frames are R variables by name."""
    inputs = [pd.DataFrame({"code": commands}), pd.DataFrame({"name": list(data)}), *data.values()]
    report = report_of("commands.R", inputs)
    report = report.assign(value=pd.to_numeric(report["value"].replace("NA", "nan"), "coerce"))
    return [
        _by_term(report[report["command"] == str(number)]) for number in range(1, len(commands) + 1)
    ]


def _by_term(rows: pd.DataFrame) -> pd.DataFrame:
    in_r_order = rows["term"].unique()
    return rows.pivot(index="term", columns="name", values="value").reindex(in_r_order)


def versions(code: Iterable[str]) -> str:
    """The versions of R and of each package that the code names."""
    found = re.findall(r"(\w+)::|library\((\w+)\)", "\n".join(code))
    packages = sorted({before_colons or loaded for before_colons, loaded in found}, key=str.lower)
    report = report_of("versions.R", [pd.DataFrame({"package": packages})])
    return ", ".join(report["package"] + " " + report["version"])
