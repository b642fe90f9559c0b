"""Answers from R's rbmi 1.4.1, with `method_condmean(type="jackknife")` and `lm` on all arms.

An answer is (estimate, jackknife SE).
"""

import pandas as pd
import pytest
from imputed_trials import ARMS, drug_effect, fitted, jump
from pytest import approx
from support import case, load_btheb

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def check_jackknife(contrast, estimate, se):
    interval = contrast.wald()
    assert interval.estimate == approx(estimate, abs=1e-4 * se)
    assert interval.se == approx(se, rel=5e-4)


@pytest.mark.parametrize(
    "strategy, options, arms, answer",
    [
        ("jump_to_reference", {}, ("placebo", "high"), (-2.029329, 1.50600)),
        ("copy_reference", {}, ("low", "high"), (-4.244498, 1.81046)),
        (
            "copy_increments",
            {"covariance": "ar1", "heterogeneous": True, "by": "arm"},
            ("placebo", "low"),
            (0.3431046, 1.62572),
        ),
    ],
    ids=["jump", "two doses", "by arm"],
)
def test_three_arms_and_subjects_without_an_outcome(strategy, options, arms, answer):
    imputation = fitted("three_arms", **options).impute(strategy, **ARMS)
    check_jackknife(imputation.compare(*arms, adjust="~ baseline + site"), *answer)


@pytest.mark.parametrize(
    "strategy, options, answer",
    [
        ("jump_to_reference", {}, (1.168361, 2.17093)),
        (
            "copy_increments",
            {"covariance": "compound_symmetry", "method": "ml"},
            (0.4986868, 2.29673),
        ),
    ],
    ids=["reml", "ml"],
)
def test_small_trial(strategy, options, answer):
    # With 20 patients, leaving one out moves the fit a long way.
    check_jackknife(drug_effect(fitted("small_trial", **options).impute(strategy, **ARMS)), *answer)


@pytest.mark.parametrize(
    "strategy, shift, answer",
    [
        ("missing_at_random", None, (-3.591214, 1.60954)),
        ("jump_to_reference", {"drug": 4.0}, (-1.241399, 1.30893)),
    ],
    ids=["others at random", "others jump, with a shift"],
)
def test_events(strategy, shift, answer):
    # The 35 events have all five strategies, and fall before, at and after dropout.
    events = case("rescue_events")
    imputation = fitted("rescue").impute(strategy, events=events, shift=shift, **ARMS)
    check_jackknife(drug_effect(imputation), *answer)


def test_outcomes_after_an_event_with_a_matrix_for_each_arm():
    # Patients 105, 113, 138 and 166 were seen after their events; 106 and 170 left before.
    imputation = jump(fitted("rescue", by="arm"), events=case("rescue_events"))
    check_jackknife(drug_effect(imputation), -3.524426, 1.46941)
    expected = {
        (105, 8): 31.9040,
        (106, 6): 25.1163,
        (113, 8): 16.5901,
        (138, 6): 23.6923,
        (166, 8): 31.9134,
        (170, 4): 27.2371,
        (170, 8): 26.0830,
    }
    completed = imputation.to_frame().set_index(["patient", "week"])["score"]
    given = case("rescue").set_index(["patient", "week"])["score"]
    assert len(completed) == completed.count() == len(given)
    assert completed[given.dropna().index].tolist() == given.dropna().tolist()
    assert {cell: completed[cell] for cell in expected} == approx(expected, abs=5e-4)


def test_heavy_dropout():
    wide = load_btheb().rename(columns={"bdi0": "baseline"})
    data = pd.wide_to_long(wide, "bdi", i="patient", j="month").reset_index()
    formula = "bdi ~ C(month) * (treatment + baseline) + drug"
    fit = js.mmrm(formula, data, subject="patient", visit="month")

    def effect(strategy):
        imputation = fit.impute(strategy, arm="treatment", reference="TAU")
        return imputation.compare("TAU", "BtheB", adjust="~ baseline + drug")

    check_jackknife(effect("copy_increments"), -1.997249, 1.71431)
    # From 5,000 Bayesian imputations in NumPy. The slack is for the first-order approximation.
    rubin, se = effect("copy_reference").wald(cov="rubin"), 2.072
    assert rubin.estimate == approx(-1.574, abs=0.08 * se)
    assert rubin.se == approx(se, rel=0.04)
    assert (rubin.lower, rubin.upper) == approx((-5.704, 2.557), abs=0.16 * se)
