"""A table of 30 contrasts beside one contrast, emmeans and marginaleffects. No fit is timed."""

import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import jaxsel as js
from benchmarks.harness import Answer, Row, compared, fresh, measure, measure_r, r_has, skipped

FORMULA = "y ~ arm * site + x"
ARMS, SITES = list("abcdef"), list("uvwxyz")
CALLS = 10


def trial(family: str, size: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"arm": rng.choice(ARMS, size), "site": rng.choice(SITES, size)})
    frame["x"] = rng.normal(size=size)
    latent = 0.5 * frame["x"] + 0.3 * (frame["arm"] != "a") + rng.logistic(size=size)
    return frame.assign(y=(latent > 0).astype(int) if family == "binomial" else latent)


def last_row(table: pd.DataFrame) -> Answer:
    return {"estimate": table["estimate"].iloc[-1], "se": table["se"].iloc[-1]}


def one(fit: js.Fit) -> Answer:
    return last_row(fit.compare("arm", "a", "f").wald().to_frame())


def thirty(fit: js.Fit, simultaneous: bool = False) -> Answer:
    return last_row(fit.compare_all("arm", "a", by="site").wald(simultaneous=simultaneous))


def by_marginaleffects(model: Any) -> Answer:
    from marginaleffects import avg_comparisons

    table = avg_comparisons(model, variables={"arm": "reference"}, by="site")
    row = table.sort("site", "contrast").row(-1, named=True)
    return {"estimate": row["estimate"], "se": row["std_error"]}


def table(family: str, size: int) -> list[Row]:
    import statsmodels.formula.api as smf

    work = f"Table of 30 contrasts, {family}, {size:,} rows"
    frames = list(fresh(partial(trial, family), size, CALLS))

    def ours(call: Any) -> Any:
        return measure(call, (js.glm(FORMULA, frame, family) for frame in frames))

    many, single = ours(thirty), ours(one)
    rows = [Row(work, many.first, many.median, "one contrast of ours", single.median, 1 / 3)]
    regression = partial(smf.logit if family == "binomial" else smf.ols, FORMULA)
    categories = dict.fromkeys(("arm", "site"), "category")
    models = (regression(frame.astype(categories)).fit(disp=False) for frame in frames)
    rows.append(compared(work, many, "marginaleffects", measure(by_marginaleffects, models), 5))
    # emmeans averages a link's predictions, so it has the same answer only in a linear model.
    if family != "gaussian":
        return rows
    if not r_has("emmeans"):
        return [*rows, skipped(work, many, "emmeans")]
    together = ours(partial(thirty, simultaneous=True))
    for adjust, timing, words in (("none", many, ""), ("mvt", together, ", simultaneous")):
        os.environ["CONTRASTS_ADJUST"] = adjust
        used = frames if adjust == "none" else frames[:2]
        timing.answers = timing.answers[: len(used)]
        rows.append(compared(work + words, timing, "emmeans", measure_r("emmeans.R", used), 5))
    return rows
