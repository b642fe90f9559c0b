"""Summaries and figures say whom and what their numbers are about."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from messages import words
from pytest import approx
from support import load_indo_rct

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("Agg")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


def test_a_subgroup_is_not_summarised_by_the_counts_of_the_whole_trial():
    indo = load_indo_rct()
    young = indo[indo["age"] < 35]
    fit = js.glm("pancreatitis ~ arm * age", indo, "binomial")
    text = words(fit.compare("arm", "placebo", "indomethacin", over=young).summary())
    assert f"placebo {(young['arm'] == 'placebo').sum()} " in text and "307" not in text
    ages_only = fit.compare("arm", "placebo", "indomethacin", over=young[["age"]])
    assert "observed" not in words(ages_only.summary())


def test_a_p_value_is_printed_with_its_null():
    interval = js.two_binomial((40, 48), (120, 120)).wald(null=-0.125)
    interval = replace(interval, null=-0.125)
    assert "-0.125" in words(interval) and interval.to_frame()["null"].item() == -0.125
    assert "null" not in words(replace(interval, null=np.nan))


def test_a_ratio_of_no_events_to_no_events_is_not_an_ordinary_point(plt):
    indo = load_indo_rct()
    fit = js.glm("pancreatitis ~ arm * site", indo, "binomial")
    empty, sound = (
        fit.compare("arm", "placebo", "indomethacin", scale="ratio", over=rows).wald()
        for rows in (indo[indo["site"] == site] for site in ("Case", "IU"))
    )
    nothing = replace(sound, estimate=np.nan, lower=np.nan, upper=np.nan, messages={})
    lines = {"Case": empty, "IU": replace(sound, messages={}), "None": nothing}
    for log in (False, True):
        ax = js.plot.forest(lines, null=1, log=log)
        ax.figure.canvas.draw()
        assert [label.get_text() for label in ax.get_yticklabels()] == ["Case †", "IU", "None"]
        assert "separation" in ax.get_title("left")
        assert ax.texts[-1].get_text() == "no estimate, no interval"
    js.plot.forest([nothing], log=True).figure.canvas.draw()


def test_a_tipping_map_of_three_arms_varies_the_two_that_are_compared(plt):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(150) < 0.75, rng.normal(size=150), np.nan)
    frame = pd.DataFrame({"arm": np.repeat(["placebo", "low", "high"], 50), "y": y})
    fit = js.selection(
        "y ~ arm", "~ arm", frame, delta={"placebo": 0, "low": 0.5, "high": 0}, by="arm"
    )
    effect = fit.compare("arm", "placebo", "high")
    ax = js.plot.tipping(effect)
    assert "high" in ax.get_xlabel() and "placebo" in ax.get_ylabel()
    assert "With δ[low] = 0.5" in [text.get_text() for text in ax.get_legend().texts]
    mesh = ax.collections[0]
    at_random = np.abs(mesh.get_coordinates()).sum(-1).argmin()
    assert mesh.get_array().ravel()[at_random] == approx(effect.estimate, abs=1e-6)
    by_shift = js.plot.tipping(effect, shift={"placebo": [0, 0.5], "high": [0, 0.5]})
    assert by_shift.collections[0].get_array()[0, 0] == approx(effect.estimate, abs=1e-4)
    with pytest.raises(js.DataError, match="3 levels"):
        js.plot.tipping(fit.mean())
