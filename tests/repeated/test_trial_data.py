"""Data as trials hold them, and the messages for data that cannot be analysed."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from repeated_trials import dropout_model, make_long, mmrm, spelt_out

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
DATA = make_long()
WEEK, ID = DATA["week"], DATA["id"]


def shifted(data, formula="y ~ C(week) * arm + base", **options):
    return dropout_model(data, formula, delta=-0.3, **options)


both = pytest.mark.parametrize("model", [mmrm, shifted])


def numbers(contrast):
    interval = contrast.wald()
    return interval.estimate, interval.se, interval.df


def without(mask):
    return DATA.assign(y=DATA["y"].mask(mask))


@pytest.mark.parametrize("visit", ["AVISIT", "AVISITN"])
@pytest.mark.parametrize("frame", [lambda data: data, pl.from_pandas], ids=["pandas", "polars"])
def test_adam_names(visit, frame):
    labels = np.array(["Week 2", "Week 12", "End of Treatment", "Follow-up"])
    adam = DATA.dropna().sample(frac=1, random_state=0)
    adam = adam.assign(
        AVISIT=labels[adam["week"]], TRT01P=np.array(["Placebo", "Drug"])[adam["arm"]]
    )
    adam = adam.rename(columns={"id": "USUBJID", "week": "AVISITN", "base": "BASE", "y": "CHG"})
    options = {"subject": "USUBJID", "visit": visit, "covariance": "ar1"}
    fit = js.mmrm("CHG ~ AVISIT * TRT01P + BASE", frame(adam), **options)
    plain = mmrm(DATA, covariance="ar1")
    for at, week in [({}, 3), ({"AVISIT": "Week 12"}, 1), ({"AVISITN": 2}, 2)]:
        expected = numbers(plain.compare("arm", 0, 1, at={"week": week}))
        assert numbers(fit.compare("TRT01P", "Placebo", "Drug", at=at)) == approx(expected, 1e-6)


@both
def test_weights_equal_repeated_subjects(model):
    # A weight may be absent from a row, and zero for a subject.
    data = DATA.assign(copies=DATA["copies"] * (ID != 4))
    fit = model(data.assign(copies=data["copies"].mask(WEEK == 1)), weights="copies")
    plain = model(spelt_out(data))
    assert (fit.loglik, fit.nobs) == approx((plain.loglik, plain.nobs))
    assert numbers(fit.mean()) == approx(numbers(plain.mean()), 1e-5)
    assert fit.mean().wald(cov="robust").se == approx(plain.mean().wald(cov="robust").se, 1e-4)
    assert "1 subjects have zero weight" in str(fit.summary())


@both
def test_a_subject_without_an_outcome_counts_only_in_means(model):
    data = without(ID < 6)
    fit, fewer = model(data[(ID >= 6) | (WEEK == 2)]), model(data[ID >= 6])
    assert (fit.loglik, fit.nobs) == approx((fewer.loglik, fewer.nobs))
    assert fit.mean().estimate == approx(fewer.mean(over=data).estimate)
    assert fit.mean().estimate != approx(fewer.mean().estimate)
    assert "subjects have no outcome" in str(fit.summary())
    assert len(fit.mean().influence()) == 80


def test_a_covariate_that_changes_by_visit_is_needed_only_with_an_outcome():
    formula = "y ~ C(week) * arm + dose"
    full = DATA.assign(dose=np.random.default_rng(0).normal(size=len(DATA)))
    full = full[full.groupby("id")["y"].transform("count") > 0]
    fit, whole = mmrm(full.dropna(), formula), mmrm(full, formula)
    assert numbers(fit.compare("arm", 0, 1)) == approx(numbers(whole.compare("arm", 0, 1)))
    known = full.dropna().query("week == 3")
    assert fit.mean().estimate == approx(whole.mean(over=known).estimate)
    assert f"only the {len(known)} subjects with a known dose" in str(fit.mean())
    assert fit.mean(at={"dose": 0}).estimate == approx(whole.mean(at={"dose": 0}).estimate)
    with pytest.raises(js.DataError, match="'dose'.* is missing in 1 of"):
        mmrm(full.assign(dose=full["dose"].mask(full.index == known.index[0])), formula)
    # The dropout model integrates over the visit that was missed.
    with pytest.raises(js.DataError, match="'dose' is needed"):
        shifted(full.dropna(), formula)


@both
@pytest.mark.parametrize("seed", range(3))
def test_units_change_nothing(model, seed):
    scale, shift = 10 ** np.random.default_rng(seed).uniform(-6, 6, 2)
    data = DATA.assign(y=scale * (DATA["y"] + 1e4), base=shift * (DATA["base"] + 1e3))
    fit = mmrm(data) if model is mmrm else dropout_model(data, delta=-0.3 / scale)
    found = np.array(numbers(fit.compare("arm", 0, 1))) / [scale, scale, 1]
    assert_allclose(found, numbers(model(DATA).compare("arm", 0, 1)), 1e-4)


def test_compound_symmetry_can_be_negative():
    data = make_long(gaps=0).fillna(3.0)
    data["y"] -= 0.8 * data.groupby("id")["y"].transform("mean")
    assert -1 / 3 < mmrm(data, covariance="compound_symmetry").params["corr"] < -0.2


def test_the_names_of_the_covariance():
    def names(**options):
        return list(mmrm(DATA[WEEK < 3], "y ~ 1", **options).params.index[1:])

    sds = ["sigma[0]", "sigma[1]", "sigma[2]"]
    assert names() == [*sds, "corr[0,1]", "corr[0,2]", "corr[1,2]"]
    assert names(covariance="toeplitz") == ["sigma", "corr[lag 1]", "corr[lag 2]"]
    assert names(covariance="antedependence") == ["sigma", "corr[0,1]", "corr[1,2]"]
    assert names(covariance="ar1", heterogeneous=True) == [*sds, "corr"]
    assert names(covariance="ar1", by="arm") == ["sigma[0]", "corr[0]", "sigma[1]", "corr[1]"]


NEVER_TOGETHER = without(3 * (ID % 4 < 2) == WEEK)
FEW = DATA[(WEEK == 3) & DATA["y"].notna()].groupby("arm").head(1)["id"]
COPIED = DATA.assign(y=DATA["y"].mask(WEEK == 2, DATA["y"].shift()))


@both
@pytest.mark.parametrize(
    "data, options, words",
    [
        (NEVER_TOGETHER, {}, "no subject has outcomes at both week 0 and 3.*ar1"),
        (NEVER_TOGETHER, {"covariance": "toeplitz"}, "Toeplitz.*both week 0 and 3.*ar1"),
        (without((WEEK == 3) & ~ID.isin(FEW)), {}, "unstructured.*week.* 3.* subject.*ar1"),
        (
            without((WEEK == 3) & ~ID.isin(FEW)),
            {"covariance": "ar1", "heterogeneous": True},
            "week 3.*2 subjects.*heterogeneous=False",
        ),
        (COPIED, {}, "week 1 and 2 all but perfectly.*compound_symmetry"),
        (DATA.eval("y = y * 0 + base + week"), {"covariance": "ar1"}, "perfectly"),
    ],
)
def test_a_covariance_that_is_not_determined(model, data, options, words):
    with pytest.raises(js.DataError, match=words):
        model(data, "y ~ C(week) * arm + base", **options)


def test_a_simpler_structure_is_determined():
    assert not mmrm(NEVER_TOGETHER, "y ~ C(week) + arm", covariance="ar1").diagnostics.flags


def test_an_arm_without_a_visit():
    data, formula = without((WEEK == 2) & (DATA["arm"] == 1)), "y ~ C(week) + arm"
    with pytest.raises(js.DataError, match="where arm is 1: no subject.* week 2.*without by="):
        mmrm(data, formula, by="arm")
    with pytest.raises(js.DataError, match="without covariance_by="):
        shifted(data, formula, covariance_by="arm")
    with pytest.raises(js.DataError, match="where arm is 1"):
        mmrm(without(DATA["arm"] == 1), "y ~ C(week)", by="arm")


@pytest.mark.parametrize(
    "options, words",
    [
        ({"covariance": "ar(1)"}, "Did you mean 'ar1'"),
        ({"method": "REML"}, "method='REML' is not available"),
        ({"heterogeneous": "yes"}, "heterogeneous='yes'"),
        ({"by": "week"}, "by='week' changes within a subject"),
        ({"by": "id"}, "80 levels"),
        ({"by": "group"}, "'group'"),
        ({"weights": "week"}, "change within id"),
        ({"weights": "base"}, "fractions"),
    ],
)
def test_refused_options(options, words):
    with pytest.raises(js.DataError, match=words):
        mmrm(DATA, **options)
