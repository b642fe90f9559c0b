"""Input that cannot be analysed is refused, with the column named."""

import numpy as np
import pandas as pd
import pytest
from support import OUTCOME, RESPONSE, dropout, effect, every_model, heckman, logistic, selection

import jaxsel as js

selection_models = pytest.mark.parametrize("model", [selection, heckman])


def with_value(frame, column, row, value):
    values = frame[column].tolist()
    values[row] = value
    return frame.assign(**{column: values})


def first_observed(trial):
    return int(np.flatnonzero(trial["change"].notna())[0])


@pytest.mark.parametrize(
    ("model", "column", "observed"),
    [
        (logistic, "baseline", True),
        (logistic, "site", True),
        (selection, "baseline", False),
        (selection, "distance", False),
        (heckman, "site", True),
    ],
)
def test_a_missing_covariate_is_refused(trial, model, column, observed):
    row = np.flatnonzero(trial["change"].notna() == observed)[3]
    with pytest.raises(js.DataError, match=column):
        model(with_value(trial, column, row, None))


@pytest.mark.parametrize("kind", ["decimal comma", "dot for missing"])
def test_an_outcome_read_as_text_is_refused(trial, kind):
    if kind == "decimal comma":
        text = [None if np.isnan(y) else f"{y:.1f}".replace(".", ",") for y in trial["change"]]
    else:
        text = ["." if np.isnan(y) else f"{y:.1f}" for y in trial["change"]]
    data = trial.assign(change=text)
    with pytest.raises(js.DataError, match="change"):
        selection(data)
    with pytest.raises(js.DataError, match="change"):
        js.glm("change ~ arm", data.dropna(subset="change"))


@pytest.mark.parametrize(
    ("column", "value"), [("change", -np.inf), ("distance", np.inf), ("copies", np.inf)]
)
def test_an_infinite_value_is_refused(trial, column, value):
    with pytest.raises(js.DataError, match=column):
        selection(with_value(trial, column, first_observed(trial), value), weights="copies")


def test_an_unseen_level_is_refused(trial):
    fit = logistic(trial)
    known = {"arm": "drug", "baseline": 20, "site": "east"}
    with pytest.raises(js.DataError, match="arm"):
        fit.compare("arm", "placebo", "drug").wald()
    with pytest.raises(js.DataError, match="site"):
        effect(fit, at={"site": "south"}).wald()
    with pytest.raises(js.DataError, match="site"):
        effect(fit, over=with_value(trial, "site", 7, "south")).wald()
    with pytest.raises(js.DataError, match="site"):
        fit.compare_at(known, {**known, "site": "south"}).wald()
    with pytest.raises(js.DataError, match="arm|delta"):
        js.selection(OUTCOME, RESPONSE, trial, by="arm", delta={"placebo": 0, "drug": -0.2})


def test_a_misspelt_column_is_refused(trial):
    with pytest.raises(js.DataError, match="basline"):
        js.glm("responder ~ arm + center(basline)", trial, family="binomial")
    with pytest.raises(js.DataError, match="distnace"):
        js.heckman(OUTCOME, "~ arm + distnace", trial)
    with pytest.raises(js.DataError, match="copeis"):
        logistic(trial, weights="copeis")
    fit = logistic(trial)
    with pytest.raises(js.DataError, match="amr"):
        fit.compare("amr", "control", "drug").wald()
    with pytest.raises(js.DataError, match="basline"):
        effect(fit, at={"basline": 25}).wald()


def test_an_aliased_column_is_refused(trial):
    data = trial.assign(miles=trial["distance"] / 1.609344, treated=1 * (trial["arm"] == "drug"))
    with pytest.raises(js.DataError, match="treated|arm"):
        js.glm("responder ~ arm + baseline + treated", data, family="binomial")
    with pytest.raises(js.DataError, match="miles|distance"):
        js.heckman(OUTCOME, "~ arm + distance + miles", data)


@selection_models
def test_a_selection_model_needs_both_missing_and_observed_outcomes(trial, model):
    with pytest.raises(js.DataError, match="change"):
        model(trial.dropna(subset="change"))
    with pytest.raises(js.DataError, match="change"):
        model(trial.assign(change=np.nan))


def test_two_rows_for_one_visit_are_refused(visits):
    retest = visits.iloc[[30]].assign(score=9.5)
    with pytest.raises(js.DataError, match="patient|visit"):
        dropout(pd.concat([visits, retest], ignore_index=True))


@every_model
def test_a_negative_weight_is_refused(trial, model):
    with pytest.raises(js.DataError, match="copies"):
        model(with_value(trial, "copies", 5, -1), weights="copies")


def test_a_binomial_outcome_outside_0_and_1_is_refused(trial):
    with pytest.raises(js.DataError, match="responder"):
        logistic(trial.assign(responder=trial["responder"] + 1))
    with pytest.raises(js.DataError, match="responder"):
        logistic(with_value(trial, "responder", 5, -9))


@pytest.mark.parametrize("spelling", ["Drug", "drug ", " drug"])
def test_levels_that_differ_only_in_case_or_spaces_are_refused(trial, spelling):
    rows = trial.index[trial["arm"] == "drug"][:40]
    trial.loc[rows, "arm"] = spelling
    with pytest.raises(js.DataError, match="arm"):
        logistic(trial)
