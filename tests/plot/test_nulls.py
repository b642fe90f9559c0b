"""A plot's null line is at the result's own null, unless another is given."""

from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from support import make_trial

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


def risks(scale):
    return js.two_binomial((40, 48), (120, 120), scale)


def drawn(plot, result, **options):
    ax = plot(result, Figure().subplots(), **options)
    return [each.get_label() for each in ax.lines if each.get_label().startswith("Null")]


def forest_nulls(results, **options):
    ax = js.plot.forest(results, Figure().subplots(), **options)
    return [each.get_xdata()[0] for each in ax.lines if each.get_linestyle() == ":"]


def test_a_forest():
    difference, ratio = risks("difference"), risks("ratio")
    assert forest_nulls([difference, difference.wald(0.9)]) == [0]
    assert forest_nulls([ratio.wald()], log=True) == [1]
    assert forest_nulls([difference.wald(null=-0.1)]) == [-0.1]
    assert forest_nulls([difference.wald(), ratio.wald()]) == [0, 1]
    assert forest_nulls([difference.wald(), ratio.wald()], null=0.5) == [0.5]
    assert forest_nulls([difference.wald()], log=True) == []


def test_a_profile():
    ratio = risks("ratio")
    assert drawn(js.plot.profile, ratio) == ["Null, 1"]
    assert drawn(js.plot.profile, ratio, interval=ratio.profile(null=1.25)) == ["Null, 1.25"]
    assert drawn(js.plot.profile, ratio, null=0.9) == ["Null, 0.9"]


@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_a_one_sided_profile_is_cut_at_its_own_tail(alternative):
    options = {"cutoff": "chi2", "alternative": alternative}
    ax = js.plot.profile(risks("ratio"), Figure().subplots(), **options)
    [line] = [each for each in ax.lines if each.get_label() == "Cutoff"]
    assert line.get_ydata()[0] == pytest.approx(1.6448536**2)


def test_draws():
    draws = risks("ratio").bootstrap(50, seed=1)
    assert drawn(js.plot.bootstrap, replace(draws, null=1.0)) == ["Null, 1"]


def test_a_sensitivity_curve_of_a_ratio():
    data = make_trial().eval("score = change + 20")
    fit = js.selection("score ~ arm", "~ arm", data, delta=0)
    table = fit.compare("arm", "control", "drug", scale="ratio").sensitivity([-0.1, 0])
    assert drawn(js.plot.sensitivity, table) == ["Null, 1"]
    assert drawn(js.plot.sensitivity, table, null=0.9) == ["Null, 0.9"]
    with pytest.raises(js.DataError, match="null"):
        js.plot.sensitivity(table, Figure().subplots(), null=0)
