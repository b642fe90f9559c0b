"""Survival curves beside Kaplan and Meier's, as a frame and as a figure."""

import numpy as np
import pytest
from matplotlib import pyplot
from pytest import approx
from scipy import stats
from support import limits
from survival_trials import leavers, load_gbsg, recurrence

import jaxsel as js

pyplot.switch_backend("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_curves_are_standardised_means_with_log_log_limits():
    fit = recurrence("spline")
    with pytest.warns(js.FitWarning, match="rests wholly on the shape of the fitted tail"):
        table = fit.curves("hormon", [0, 365, 1825, 4000], level=0.9).set_index(["group", "time"])
    # From survival::survfit.
    expected = [1, 0.896619337, 0.436805772, np.nan, 1, 0.949584212, 0.581210067, np.nan]
    assert table["kaplan_meier"].to_numpy() == approx(expected, nan_ok=True)
    survival = fit.mean(at={"hormon": 1}, of=js.at_least(1825))
    s, se = survival.estimate, survival.wald().se
    ends = np.exp(
        -np.exp(np.log(-np.log(s)) + np.array([1, -1]) * 1.6448536 * se / -(s * np.log(s)))
    )
    assert list(table.loc[(1, 1825), "estimate":"upper"]) == approx([s, se, *ends])
    assert list(table.loc[(0, 0), "estimate":"upper"]) == [1, 0, 1, 1]
    profile = fit.curves("hormon", 1825, method="profile").iloc[1]
    assert (profile["lower"], profile["upper"]) == approx(limits(survival.profile()))


def test_one_sided_limits_are_those_of_the_two_sided_with_the_same_tail():
    fit = recurrence()
    both = fit.curves(times=1000, level=0.9).iloc[0]
    above, below = (fit.curves(times=1000, alternative=way).iloc[0] for way in ("greater", "less"))
    assert limits(above) == approx((both.lower, 1))
    assert limits(below) == approx((0, both.upper))


def test_unstandardised_curves_are_of_each_groups_own_subjects():
    data, fit = load_gbsg(), recurrence()
    table = fit.curves("grade", [1000], standardise=False)
    expected = fit.predict(of=js.at_least(1000)).groupby(data["grade"]).mean()
    assert table["estimate"].to_numpy() == approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grade"], "standardise=False"),
        (["age"], "too many for a curve each"),
        (["hormone"], "Did you mean 'hormon'"),
        (["hormon", [-1]], "times must be zero or more"),
    ],
)
def test_impossible_curves_are_refused(arguments, message):
    with pytest.raises(js.DataError, match=message):
        recurrence().curves(*arguments)


@pytest.mark.parametrize("risk", [False, True])
def test_the_figure_draws_each_curve_with_its_band_and_its_steps(risk):
    data = load_gbsg().assign(hormon=lambda frame: frame["hormon"].map({0: "$a$", 1: "b"}))
    fit, times = recurrence(data=data), [2000, 0, 1000]
    ax = js.plot.survival(fit, "hormon", risk=risk, times=times)
    ax.figure.canvas.draw()
    shown = (lambda survival: 1 - survival) if risk else np.asarray
    table = fit.curves("hormon", sorted(times)).query("group == 'b'")
    steps, curve = ax.lines[2:4]
    assert np.asarray(curve.get_ydata()) == approx(shown(table["estimate"].to_numpy()))
    band = np.unique(ax.collections[1].get_paths()[0].vertices[:, 1])
    assert band == approx(np.unique(shown(table[["lower", "upper"]].to_numpy())))
    own = data[data["hormon"] == "b"]
    expected = stats.ecdf(stats.CensoredData.right_censored(own["rfstime"], own["status"] == 0)).sf
    assert steps.get_ydata() == approx(shown(expected.evaluate(steps.get_xdata())))
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [r"hormon = \$a\$", "hormon = b", "95% pointwise band", "Kaplan–Meier"]


def test_the_figure_needs_a_survival_fit():
    with pytest.raises(js.DataError, match="a fit from js.survival"):
        js.plot.survival(js.glm("age ~ 1", load_gbsg()))


def test_figures_along_rho_name_independent_censoring():
    fit, grid = leavers(0), [-0.3, 0, 0.3]
    effect = fit.contrast("outcome:arm")
    for ax in (js.plot.likelihood(fit, values=grid), js.plot.sensitivity(effect, delta=grid)):
        assert "Independent censoring" in [text.get_text() for text in ax.get_legend().get_texts()]
        assert ax.get_xlabel() == "ρ: correlation of the event time with the leaving time"
