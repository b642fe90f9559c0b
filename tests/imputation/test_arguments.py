"""Events and arms as people keep them give the clean answer, or an error that names the cause."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imputed_trials import ARMS, FORMULAS, drug_effect, fitted, jump, mmrm
from pytest import approx
from support import case

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

EVENTS = case("rescue_events")


def estimate(events):
    return drug_effect(jump(fitted("rescue"), events=events)).estimate


@pytest.mark.parametrize(
    "events",
    [
        EVENTS.sample(frac=1, random_state=0).assign(reason="rescue"),
        EVENTS.astype(str),
        EVENTS.astype("category"),
        EVENTS.astype({"patient": float, "week": float}),
        pl.from_pandas(EVENTS),
    ],
    ids=["shuffled", "text", "categories", "floats", "polars"],
)
def test_events_in_any_form(events):
    assert estimate(events) == approx(estimate(EVENTS), abs=1e-9)


def test_the_covariates_are_named_with_or_without_a_tilde():
    for adjust in ("~ baseline", "baseline"):
        effect = jump(fitted("rescue")).compare("placebo", "drug", adjust=adjust)
        assert "adjusted for baseline," in " ".join(repr(effect).split())


def test_a_table_without_rows_lists_no_event():
    assert estimate(EVENTS[:0]) == estimate(None) != estimate(EVENTS)


def test_adam_names():
    def as_adam(frame):
        frame = frame.assign(AVISIT="Week " + frame["week"].astype(str))
        return frame.rename(columns={"patient": "USUBJID", "week": "AVISITN", "arm": "TRT01P"})

    formula = "score ~ AVISIT * (TRT01P + baseline)"
    fit = js.mmrm(formula, as_adam(case("rescue")), subject="USUBJID", visit="AVISIT")
    events = as_adam(EVENTS).drop(columns="AVISIT").rename(columns=str.upper)
    imputation = jump(fit, arm="TRT01P", events=events)
    expected = drug_effect(jump(fitted("rescue"), events=EVENTS), at={"week": 6}).estimate
    for at in ({"AVISIT": "Week 6"}, {"AVISITN": 6}):
        assert drug_effect(imputation, at=at).estimate == approx(expected)
    with pytest.raises(js.DataError, match="more than one visit"):
        drug_effect(imputation, at={"AVISIT": "Week 6", "AVISITN": 4})


def with_first(**cells):
    return pd.concat([EVENTS[:1].assign(**cells), EVENTS[1:]])


@pytest.mark.parametrize(
    "options, words",
    [
        ({"events": with_first(patient=999)}, "999.*'patient'"),
        ({"events": with_first(week=5)}, "5.*'week'"),
        ({"events": with_first(week=np.nan)}, "'week'.*missing"),
        ({"events": with_first(strategy="hypothetical")}, "'hypothetical'.*not a strategy"),
        ({"events": with_first(strategy="CIR")}, "'CIR'.*'copy_increments'"),
        ({"events": with_first(patient=106)}, "more than one row for patient 106"),
        ({"events": EVENTS.drop(columns="week")}, "needs the columns"),
        ({"events": {105: 4}}, "data frame"),
        ({"events": with_first(week=2, strategy="last_mean_carried_forward")}, "patient 105"),
        ({"reference": "plasebo"}, "'plasebo'.*'placebo'"),
        ({"arm": "treatment"}, "no column 'treatment'"),
        ({"arm": "week"}, "changes within patient"),
        ({"shift": 2}, "dict by arm"),
        ({"shift": {"active": 2}}, "'active'"),
        ({"shift": {"drug": np.nan}}, "finite number"),
    ],
)
def test_impute_names_what_is_wrong(options, words):
    with pytest.raises(js.DataError, match=words):
        jump(fitted("rescue"), **options)


def test_no_mean_to_carry_forward():
    with pytest.raises(js.DataError, match="patient 101, 102, 103, 104"):
        fitted("three_arms").impute("last_mean_carried_forward", **ARMS)


def test_an_arm_that_the_model_does_not_know():
    with pytest.raises(js.DataError, match="not in the outcome's formula"):
        jump(mmrm(case("rescue"), "score ~ C(week) + baseline"))


def test_events_that_leave_too_little_for_the_model():
    treated = case("rescue").query("arm == 'drug' and week == 8")
    with pytest.raises(js.DataError, match="without the .* outcomes .* after an event"):
        jump(fitted("rescue"), events=treated.assign(strategy="copy_reference"))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda i: i.compare("placebo", "high"), "'high'"),
        (lambda i: i.compare("drug", "drug"), "twice"),
        (lambda i: i.compare("placebo", "drug", at=8), "dict"),
        (lambda i: i.compare("placebo", "drug", at={"week": 7}), "7"),
        (lambda i: i.compare("placebo", "drug", at={"baseline": 20}), "neither the visit"),
        (lambda i: i.compare("placebo", "drug", adjust="score ~ baseline"), "nothing on the left"),
        (lambda i: i.compare("placebo", "drug", adjust=["baseline"]), "formula"),
        (lambda i: i.compare("placebo", "drug", adjust="~ age"), "'age'"),
        (lambda i: i.compare("placebo", "drug", adjust="~ score"), "outcome"),
        (lambda i: i.compare("placebo", "drug", adjust="~ week"), "'week' is constant"),
        (lambda i: drug_effect(i).wald(cov="robust"), "'jackknife', 'rubin'"),
        (lambda i: drug_effect(i).wald(95), "share"),
        (lambda i: drug_effect(i).bootstrap(9, kind="studentised"), "kind"),
        (lambda i: drug_effect(i).tipping_point("high"), "'high'"),
        (lambda i: drug_effect(i).sensitivity({"drug": [[1]]}), "flat list"),
        (lambda i: drug_effect(i).sensitivity({}), "names no arm"),
        (lambda i: i.mean("drug").tipping_curve("drug"), "two arms"),
        (lambda i: i.draw(0), "imputations"),
        (lambda i: i.draw(10**7), "rows"),
    ],
)
def test_an_analysis_names_what_is_wrong(call, words):
    with pytest.raises(js.DataError, match=words):
        call(jump(fitted("rescue")))


def test_the_summary_counts_events_and_the_outcomes_left_out():
    data = case("rescue").merge(EVENTS.rename(columns={"week": "first"}), on="patient")
    left_out = data.query("week >= first and strategy != 'missing_at_random'")["score"].count()
    text = " ".join(jump(fitted("rescue"), events=EVENTS).summary().split())
    assert "35 listed events" in text and f"{left_out} are left out of the model" in text
    by_arm = data.query("week == 2 and strategy == 'copy_reference'")["arm"].value_counts()
    assert f"copy reference {by_arm.get('drug', 0)} {by_arm.get('placebo', 0)}" in text


def test_labels_stay_text_and_results_can_be_pickled():
    data = case("rescue").replace({"arm": {"placebo": "<b>"}})
    imputation = jump(mmrm(data, FORMULAS["rescue"]), reference="<b>")
    effect = imputation.compare("<b>", "drug")
    for result in (imputation, effect, effect.summary(), effect.tipping_point("<b>")):
        assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert pickle.loads(pickle.dumps(effect)).wald().se == effect.wald().se


def test_the_arms_column_may_come_first_as_for_a_fit():
    imputation = jump(fitted("small_trial"))
    expected = imputation.compare("placebo", "drug").estimate
    assert imputation.compare("arm", "placebo", "drug").estimate == expected
    assert list(imputation.compare_all("arm", "placebo").estimates) == [expected]
    assert list(imputation.means("arm").estimates) == list(imputation.means().estimates)


def test_only_the_strategies_that_have_a_reference_need_one():
    fit = fitted("small_trial")
    plain = fit.impute("missing_at_random", arm="arm")
    named = fit.impute("missing_at_random", arm="arm", reference="placebo")
    assert drug_effect(plain).estimate == drug_effect(named).estimate
    assert "reference" not in plain.summary()
    with pytest.raises(js.DataError, match="'copy_reference' needs the reference arm"):
        fit.impute("copy_reference", arm="arm")


def test_with_no_arm_named_all_shifts_move_to_the_tipping_point():
    effect = drug_effect(jump(fitted("small_trial")))
    null = effect.sensitivity([1.0])["lower"][0]
    assert list(effect.tipping_point(null=null).shift) == approx([1.0, 1.0])
