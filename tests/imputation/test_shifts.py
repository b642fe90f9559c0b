"""Grids of shifts and tipping points, against imputing again at each shift."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imputed_trials import drug_effect, fitted, jump
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from pytest import approx

import jaxsel as js
from jaxsel.inference.imputation.shifts import ShiftedEstimate

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
each_variance = pytest.mark.parametrize("cov", ["jackknife", "rubin"])


def shifted(**shift):
    return drug_effect(jump(fitted("rescue"), shift=shift))


@each_variance
def test_a_grid_is_the_analysis_at_each_shift(cov):
    table = shifted().sensitivity({"placebo": [-2, 0], "drug": [1, 5]}, cov=cov, null=-1)
    assert len(table) == 4
    for _, row in table.iterrows():
        effect = shifted(placebo=row["shift[placebo]"], drug=row["shift[drug]"])
        interval = effect.wald(cov=cov, null=-1)
        for name in ("estimate", "se", "df", "lower", "upper", "p_value"):
            assert row[name] == approx(getattr(interval, name))


def test_a_grid_replaces_the_shifts_that_it_names_and_keeps_the_rest():
    effect = shifted(placebo=-2, drug=9)
    assert effect.sensitivity({"drug": 1})["upper"].item() == approx(
        shifted(placebo=-2, drug=1).wald().upper
    )
    assert effect.sensitivity([3])["upper"].item() == approx(
        shifted(placebo=3, drug=3).wald().upper
    )


def test_the_default_grid_takes_in_the_tipping_point():
    effect = shifted()
    table = effect.sensitivity()
    assert len(table) == 21 * 21 and 0 in table["shift[drug]"].to_numpy()
    assert abs(effect.tipping_point("drug").delta) < table["shift[drug]"].max()


@each_variance
@pytest.mark.parametrize("arm, other", [("drug", "placebo"), ("placebo", "drug")])
def test_a_limit_meets_the_null_at_the_tipping_point(arm, other, cov):
    options = {"cov": cov, "level": 0.9, "null": 0.5}
    point = shifted(**{other: 1.0, arm: 7.0}).tipping_point(arm, **options)
    assert point.shift[other] == 1.0 and point.shift[arm] == point.delta and not point.reason
    interval = shifted(**point.shift).wald(**options)
    assert interval.upper == approx(0.5) and interval.p_value == approx(0.1)
    assert shifted().sensitivity(point.shift, **options)["upper"].item() == approx(0.5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.5]))
def test_the_solved_shift_is_the_nearest_that_a_scan_finds(seed, between):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(2, 3)) * [[1], [rng.uniform(0.05, 0.6)]]
    df = rng.uniform(8, 60) if between else np.inf
    estimate = ShiftedEstimate(rng.normal(size=2) * [5, 1], root @ root.T, between, df)
    solved = estimate.tipping_point(np.zeros(1), np.ones(1, bool), 0.95, 0.0, None)
    shifts = np.linspace(-40, 40, 801)
    excludes = estimate.limits(shifts[:, None], 0.95, 0.0).p_value < 0.05
    crossings = shifts[:-1][np.diff(excludes)] + 0.05
    if len(crossings):
        assert abs(solved) == approx(abs(crossings).min(), abs=0.051)
    else:
        assert not abs(solved) < 40


@each_variance
def test_the_drawn_tipping_curve_is_the_solved_one(cov):
    effect, ax = shifted(), Figure().subplots()
    js.plot.tipping(effect, ax, cov=cov)
    curves = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    points = np.vstack([each.get_paths()[0].vertices for each in curves])
    solved = effect.tipping_curve("drug", [-1.0, 2.0], cov=cov)
    assert solved["upper"].to_numpy() == approx(0, abs=1e-9)
    drug, placebo = points[np.argsort(points[:, 1])].T
    assert np.interp([-1, 2], placebo, drug) == approx(solved["shift[drug]"].tolist(), abs=0.02)
    legend = " ".join(text.get_text() for text in ax.get_legend().texts).lower()
    assert cov in legend and "jump to reference" in legend and "at random" not in legend


def test_a_curve_varies_the_second_arm_and_draws_the_null_that_was_asked_for():
    effect, axes = shifted(placebo=-1), Figure().subplots(2)
    js.plot.sensitivity(effect, axes[0])
    js.plot.sensitivity(effect.sensitivity({"drug": [0, 1]}, null=-2), axes[1])
    assert "drug" in axes[0].get_xlabel()
    assert np.interp(0, *axes[0].lines[0].get_data()) == approx(effect.estimate)
    legend = [text.get_text() for text in axes[1].get_legend().texts]
    assert "Null, -2" in legend and "With shift[placebo] = -1" in legend


def test_a_forest_takes_imputations_beside_fits():
    effect, ax = shifted(), Figure().subplots()
    js.plot.forest(
        [fitted("rescue").compare("arm", "placebo", "drug").wald(), effect], ax, cov="rubin"
    )
    assert "jump to reference, Rubin's rules" in ax.get_yticklabels()[1].get_text()
    assert ax.collections[1].get_segments()[0][0, 0] == approx(effect.wald(cov="rubin").lower)
    with pytest.raises(js.DataError, match="only Wald"):
        js.plot.forest([effect], ax, method="profile")


def test_an_arm_with_few_dropouts_may_never_tip():
    point = shifted().tipping_point("drug", level=1 - 1e-12)
    assert np.isnan(point.delta) and "however large" in point.summary().replace("\n ", "")
    assert point.to_frame()["reason"].item() == point.reason
