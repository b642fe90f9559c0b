"""The cases of cases.toml, and each side's numbers for them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jaxsel as js
from validation.agreement import ON_THE_CONTRASTS_SCALE, Numbers
from validation.data import DATA
from validation.r_session import run_commands

IMPORTS = {"js": js, "np": np, "jnp": jnp, "dist": dist}


@dataclass(frozen=True)
class Case:
    """One analysis, as code for each side. In both, `d` is the data."""

    table: str
    name: str
    data: str
    fit: str
    interval: str
    r: str
    term: str | None = None
    differs: bool = False

    @property
    def call(self) -> str:
        return f"{self.fit}.{self.interval}"


def read_cases() -> list[Case]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [Case(table, **fields) for table, cases in tables.items() for fields in cases]


def jaxsel_numbers(case: Case) -> Numbers:
    fit = eval(case.fit, IMPORTS | {"d": DATA[case.data].load()})
    names = IMPORTS | {"fit": fit}
    numbers = _interval_numbers(eval(f"fit.{case.interval}", names))
    contrast, is_profile, _ = f"fit.{case.interval}".partition(".profile(")
    if is_profile:
        numbers["se"] = eval(contrast, names).wald(df=np.inf).se
    if isinstance(fit, js.Fit):
        numbers["loglik"] = fit.loglik
    return {name: float(value) for name, value in numbers.items() if not np.isnan(value)}


def _interval_numbers(interval: js.Interval | pd.Series) -> dict[str, Any]:
    return {name: getattr(interval, name) for name in ON_THE_CONTRASTS_SCALE}


def r_numbers(cases: list[Case]) -> list[Numbers]:
    commands = [f"d <- {case.data}; {case.r}" for case in cases]
    tables = run_commands(commands, {case.data: DATA[case.data].load() for case in cases})
    return [
        (table.loc[case.term] if case.term else table.squeeze(axis=0)).to_dict()
        for case, table in zip(cases, tables, strict=True)
    ]
