"""A plot of departures reaches the tipping point, marks it, and is in the outcome's units."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def cures(control, drug, missing, **options):
    """Of 100 observed in each arm."""
    y = [np.r_[np.arange(100) < cured, np.full(missing, np.nan)] for cured in (control, drug)]
    frame = pd.DataFrame({"arm": np.repeat(["control", "drug"], 100 + missing)})
    frame["cured"] = np.concatenate(y)
    fit = js.selection("cured ~ arm", "~ arm", frame, "binomial", delta=0, by="arm")
    return fit.compare("arm", "control", "drug", **options)


def drawn(plot, result, **options):
    ax = plot(result, Figure().subplots(), **options)
    marks = [each for each in ax.lines if each.get_label().startswith("Tipping point")]
    return ax, [each.get_xydata()[0] for each in marks]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def is_inside(value, limits):
    return min(limits) < value < max(limits)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_a_tipping_point_beyond_the_usual_grid_is_shown(scale):
    effect = cures(40, 64, 25, scale=scale)
    drug, control = effect.tipping_point("drug"), effect.tipping_point("control")
    assert min(abs(drug.delta), abs(control.delta)) > effect.sensitivity()["delta[drug]"].max()

    ax, [mark] = drawn(js.plot.sensitivity, effect)
    assert mark == approx([drug.shift["drug"], drug.null], abs=1e-5)
    assert is_inside(mark[0], ax.get_xlim()) and "Shift in mean cured" in ax.get_xlabel()

    ax, marks = drawn(js.plot.tipping, effect)
    expected = [[control.shift["control"], 0], [0, drug.shift["drug"]]]
    assert np.array(marks) == approx(np.array(expected), abs=1e-5)
    assert is_inside(marks[0][0], ax.get_xlim()) and is_inside(marks[1][1], ax.get_ylim())


def test_a_map_reaches_a_corner_where_neither_arm_tips_alone():
    effect = cures(35, 65, 18)
    assert effect.tipping_point("drug").reason and effect.tipping_point("control").reason
    assert "Tipping curve" in legend(drawn(js.plot.tipping, effect)[0])


def test_the_lack_of_a_tipping_point_is_told_apart_from_a_short_grid():
    assert "No tipping point was found" in legend(drawn(js.plot.tipping, cures(20, 80, 5))[0])
    ax, marks = drawn(js.plot.sensitivity, cures(40, 66, 25), delta={"drug": [-1, 0, 1]})
    assert not marks and "No tipping point in this range" in legend(ax)
    assert ax.get_xlabel().startswith("δ, drug")


def test_one_slope_for_all_is_shown_as_the_shift_of_all_the_missing():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(120) < 0.7, rng.normal(10, 2, 120), np.nan)
    mean = js.selection("y ~ 1", "~ 1", pd.DataFrame({"y": y}), delta=0).mean()
    _, [mark] = drawn(js.plot.sensitivity, mean, null=9)
    assert mark == approx([mean.tipping_point(null=9).shift.item(), 9], abs=1e-4)


def test_a_power_curve_draws_its_table():
    params = {"Intercept": 0, "arm": 0.5, "sigma": 1}
    plan = js.plan(js.glm, "y ~ arm", pd.DataFrame({"arm": [0, 1]}), params=params)
    table = plan.compare("arm", 0, 1).power([60, 20], trials=100, seed=1)
    for measure, line in [("power", "Target, 80%"), ("type_i_error", "Nominal, 5%")]:
        ax = js.plot.power(table, Figure().subplots(), measure=measure)
        assert ax.lines[0].get_xydata() == approx(table[["n", measure]].to_numpy()[::-1])
        assert line in legend(ax)
    with pytest.raises(js.DataError, match="planned contrast"):
        js.plot.power(pd.DataFrame(), Figure().subplots())
