"""The same data, held differently, give the same answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from support import (
    assert_close,
    assert_same_answer,
    assert_same_contrast,
    assert_same_fit,
    effect,
    every_model,
    fit_warnings,
    heckman,
    selection,
)

import jaxsel as js


def to_polars(frame, *, nan_to_null=True):
    return pl.DataFrame(
        pl.Series(name, column.to_numpy(), nan_to_null=nan_to_null)
        if pd.api.types.is_numeric_dtype(column)
        else pl.Series(name, column.tolist())
        for name, column in frame.items()
    )


@every_model
def test_row_order_does_not_matter(trial, model):
    shuffled = trial.sample(frac=1, random_state=1).reset_index(drop=True)
    assert_same_fit(model(shuffled), model(trial))


@pytest.mark.parametrize("kind", ["reversed", "text", "duplicated"])
def test_the_index_does_not_matter(trial, kind):
    rows = np.arange(len(trial))
    index = {"reversed": rows[::-1], "text": [f"P{i}" for i in rows], "duplicated": rows % 40}
    relabelled = trial.set_axis(index[kind])
    assert_same_fit(selection(relabelled, weights="copies"), selection(trial, weights="copies"))


@every_model
def test_polars_agrees_with_pandas(trial, model):
    assert_same_fit(model(to_polars(trial)), model(trial))


def test_polars_nan_and_null_both_mean_missing(trial):
    nans = to_polars(trial, nan_to_null=False)
    mixed = pl.concat([nans[:150], to_polars(trial)[150:]])
    assert mixed["change"].null_count() > 0 and mixed["change"].is_nan().sum() > 0
    expected = selection(trial)
    assert_same_fit(selection(nans), expected)
    assert_same_fit(selection(mixed), expected)


@every_model
def test_nullable_dtypes_agree_with_plain_ones(trial, model):
    nullable = trial.convert_dtypes()
    assert nullable["baseline"].dtype == "Int64"
    assert any(value is pd.NA for value in nullable["change"])
    assert_same_fit(model(nullable), model(trial))


@pytest.mark.parametrize("dtype", ["bool", "boolean", "int8", "float64"])
def test_true_and_one_are_the_event(trial, dtype):
    design = np.column_stack([np.ones(len(trial)), trial["arm"] == "drug", trial["baseline"]])
    expected = sm.Logit(trial["responder"].to_numpy(), design).fit(disp=False)
    data = trial.astype({"responder": dtype})
    fit = js.glm("responder ~ arm + baseline", data, family="binomial")
    assert_close(fit.params[["Intercept", "arm[T.drug]", "baseline"]], expected.params)
    assert_close(fit.loglik, expected.llf)


def test_float32_columns_are_fitted_in_full_precision(trial):
    columns = ["baseline", "distance", "change"]
    single = trial.astype(dict.fromkeys(columns, "float32"))
    single["change"] += np.float32(5000)
    double = single.astype(dict.fromkeys(columns, "float64"))
    fit = heckman(single)
    assert_same_fit(fit, heckman(double))
    assert_same_answer(fit, heckman(double.assign(change=double["change"] - 5000)))


@every_model
def test_unused_categories_are_ignored(trial, model):
    data = trial.assign(
        arm=pd.Categorical(trial["arm"], ["screen failure", "control", "drug"]),
        site=pd.Categorical(trial["site"], ["east", "north", "south", "west"]),
    )
    assert_same_fit(model(data), model(trial))


def test_column_names_may_hold_spaces(trial):
    names = {"change": "change at end", "arm": "study arm", "baseline": "score (day 0)"}
    fit = js.selection(
        "`change at end` ~ `study arm` * `score (day 0)` + site",
        "~ `study arm` + distance",
        trial.rename(columns=names),
        delta=-0.2,
    )
    expected = selection(trial)
    assert_close(fit.loglik, expected.loglik)
    assert_same_contrast(
        fit.compare("study arm", "control", "drug", at={"score (day 0)": 25}),
        effect(expected, at={"baseline": 25}),
    )


@every_model
def test_wholly_empty_rows_are_not_subjects(trial, model):
    rows = [*range(100), -1, *range(100, len(trial)), -2, -3]
    with fit_warnings():
        fit = model(trial.reindex(rows).reset_index(drop=True))
    assert fit.nobs == len(trial)
    assert_same_fit(fit, model(trial))


@every_model
def test_frequency_weights_equal_repeated_rows(trial, model):
    weighted = model(trial, weights="copies")
    repeated = model(trial.loc[trial.index.repeat(trial["copies"])].reset_index(drop=True))
    assert_same_fit(weighted, repeated)
    assert_same_contrast(weighted.mean(), repeated.mean())
    assert_close(effect(weighted).wald(cov="robust").se, effect(repeated).wald(cov="robust").se)


@every_model
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 2000)])
def test_the_units_of_a_covariate_do_not_matter(trial, model, factor, shift):
    data = trial.assign(
        baseline=trial["baseline"] * factor + shift, distance=trial["distance"] / factor + shift
    )
    fit, expected = model(data), model(trial)
    assert_same_answer(fit, expected)
    assert fit.diagnostics.flags == expected.diagnostics.flags


def test_the_callers_frame_is_left_alone(trial):
    trial["site"] = pd.Categorical(trial["site"], ["east", "north", "south", "west"])
    trial = trial.sample(frac=1, random_state=2)
    over = trial.head(50).copy()
    trial_before, over_before = trial.copy(deep=True), over.copy(deep=True)
    fit = selection(trial, weights="copies")
    effect(fit, at={"baseline": 25}).wald()
    effect(fit, at={"baseline": 25}, over=over).wald()
    pd.testing.assert_frame_equal(trial, trial_before)
    pd.testing.assert_frame_equal(over, over_before)
