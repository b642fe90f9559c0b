"""Run the R and jaxsel commands of docs/from-r-and-stata.md, and compare each pair's numbers."""

import ast
import contextlib
import pickle
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxsel as js
from validation import phrase_data
from validation.agreement import TOLERANCE_IN_STANDARD_ERRORS, TOLERANCE_OF_LOGLIK, standard_error
from validation.cases import IMPORTS
from validation.page import PAGE, cells
from validation.r_session import run_commands, versions

PHRASE_BOOK = PAGE.with_name("from-r-and-stata.md")
HEADER = ["R", "Stata", "jaxsel"]

# For predictions, p-values and the like, which come with no standard error.
RELATIVE_TOLERANCE = 1e-4
MONTE_CARLO_ERRORS = 4
# In standard errors, for a phrase marked "Nearly": two estimators that agree in large samples.
TOLERANCE_OF_NEARLY = 0.02


@dataclass(frozen=True)
class Phrase:
    """A line of a table. Each side is the code of its cell, and may be empty."""

    r: str
    python: str
    tolerance: float = TOLERANCE_IN_STANDARD_ERRORS


def read_phrases() -> list[Phrase]:
    phrases = []
    for block in PHRASE_BOOK.read_text().split("\n\n"):
        header, *lines = block.splitlines()
        if cells(header) == HEADER:
            phrases += [_phrase(r, python) for r, _, python in map(cells, lines[1:])]
    return phrases


def _phrase(r: str, python: str) -> Phrase:
    code = ("\n".join(re.findall("`(.+?)`", cell)) for cell in (r, python))
    return Phrase(*code, TOLERANCE_OF_NEARLY) if python.startswith("Nearly") else Phrase(*code)


def run_python(phrases: list[Phrase]) -> list[Any]:
    """The value of each phrase's last statement, run in order in one namespace."""
    names = IMPORTS | phrase_data.frames() | {"pickle": pickle, "Path": Path}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return [_value(phrase.python, names) for phrase in phrases]


def _value(code: str, names: dict[str, Any]) -> Any:
    if not code:
        return None
    *earlier, last = ast.parse(code).body
    exec("\n".join(map(ast.unparse, earlier)), names)
    value = eval(ast.unparse(last.value), names)
    if isinstance(last, ast.Assign):
        names[last.targets[0].id] = value
    return value


def as_numbers(result: Any) -> pd.DataFrame:
    """A jaxsel result in the form that r/numbers.R gives R's."""
    if isinstance(result, js.Fit):
        # Its errors only set the tolerance: R's defaults differ, as the page says.
        table = pd.DataFrame({"estimate": result.params, "unit": result.se})
        return table.assign(loglik=result.loglik)
    if isinstance(result, js.Interval):
        return result.to_frame()
    if isinstance(result, pd.DataFrame):
        table = result.set_index("parameter") if "parameter" in result else result
        return table.rename(columns={"power_mc_error": "mc_error"})
    if hasattr(result, "p_value"):
        return pd.DataFrame({"p_value": [result.p_value]})
    return pd.DataFrame({"value": np.ravel(result)})


def _aligned(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The terms that both name alike; or, if there are none, all rows in order."""
    ours = ours.rename(lambda term: re.sub(r"^(outcome|mu):|\[T\.|\]", "", str(term)))
    theirs = theirs.rename(lambda term: re.sub(r"^count_|[()]", "", str(term)))
    named = [term for term in theirs.index if term in ours.index and not term.isdigit()]
    return (ours.loc[named], theirs.loc[named]) if named else (ours, theirs)


def _unit(ours: pd.DataFrame) -> np.ndarray:
    return np.asarray(ours["unit"] if "unit" in ours else standard_error(ours.dropna(axis=1)))


def differences(ours: pd.DataFrame, theirs: pd.DataFrame, in_standard_errors: float) -> list[str]:
    ours, theirs = _aligned(ours, theirs)
    shared = [name for name in theirs if name in ours and name != "mc_error"]
    if not shared or len(ours) != len(theirs):
        return [f"The results have different shapes:\n{ours}\n{theirs}"]
    noise = sum(np.asarray(side.get("mc_error", 0)) for side in (ours, theirs))
    found = []
    for name in shared:
        a, b = ours[name].to_numpy(float), theirs[name].to_numpy(float)
        if name == "loglik":
            tolerance = TOLERANCE_OF_LOGLIK
        elif name in ("value", "p_value", "power"):
            tolerance = RELATIVE_TOLERANCE * np.abs(b)
        else:
            tolerance = in_standard_errors * _unit(ours)
        if not np.all(np.abs(a - b) <= tolerance + MONTE_CARLO_ERRORS * noise):
            found.append(f"{name} is {a[:6]} in jaxsel and {b[:6]} in R.")
    return found


def check() -> list[str]:
    """Return the faults. A command that does not run raises its error."""
    phrases = read_phrases()
    in_r = run_commands([phrase.r or "NULL" for phrase in phrases], phrase_data.frames())
    faults, compared = [], 0
    for phrase, ours, theirs in zip(phrases, run_python(phrases), in_r, strict=True):
        if phrase.python and not theirs.empty:
            compared += 1
            if found := differences(as_numbers(ours), theirs, phrase.tolerance):
                faults.append("\n".join([phrase.r, phrase.python, *found]))
    print(f"Ran {len(phrases)} phrases, and compared the numbers of {compared}.")
    print(versions(phrase.r for phrase in phrases))
    return faults
