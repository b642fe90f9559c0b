"""Each plot draws the numbers that it claims to, with labels left as text."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.cbook import is_math_text
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from pytest import approx
from support import OUTCOME, RESPONSE, make_trial

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

CONTROL, DRUG = r"<b>$\x$", "a_b & 5%"
DATA = make_trial().replace({"arm": {"control": CONTROL, "drug": DRUG}})


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    return js.selection(OUTCOME, RESPONSE, DATA, delta=0, by="arm")


@pytest.fixture(scope="module")
def contrast(fit):
    return fit.compare("arm", CONTROL, DRUG)


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata()


@pytest.mark.parametrize(
    "draw",
    [
        lambda fit, contrast, ax: js.plot.profile(contrast, ax),
        lambda fit, contrast, ax: js.plot.bootstrap(contrast.bootstrap(200, seed=1), ax),
        lambda fit, contrast, ax: js.plot.likelihood(fit, ax),
        lambda fit, contrast, ax: js.plot.sensitivity(contrast, ax),
        lambda fit, contrast, ax: js.plot.tipping(
            contrast, ax, delta=dict.fromkeys([CONTROL, DRUG], [0, 1])
        ),
        lambda fit, contrast, ax: js.plot.forest({CONTROL: contrast, DRUG: contrast.profile()}, ax),
    ],
)
def test_labels_stay_text(draw, fit, contrast, ax):
    assert draw(fit, contrast, ax) is ax and ax.get_xlabel()
    ax.figure.draw_without_rendering()
    texts = [each.get_text() for each in ax.figure.findobj(Text)]
    assert any(DRUG in text for text in texts)
    assert not any(map(is_math_text, texts))


def test_the_profile_and_the_parabola_meet_the_cutoff_at_their_limits(ax):
    ratio = js.two_binomial((4, 12), (20, 20), scale="ratio")
    js.plot.profile(ratio, ax, cutoff="chi2")
    assert ax.get_xscale() == "log"
    for label, interval in [("Profile", ratio.profile(cutoff="chi2")), ("Wald", ratio.wald())]:
        heights = np.interp([interval.lower, interval.upper], *line(ax, label).T)
        assert heights == approx([3.8415] * 2, abs=0.01)


def test_the_likelihood_peaks_at_the_fit(ax):
    free = js.selection(OUTCOME, RESPONSE, DATA)
    curve = js.plot.likelihood(free, ax).lines[0].get_xydata()
    assert curve[curve[:, 1].argmax()] == approx([free.params["delta"], free.loglik])


def test_the_band_follows_the_arm_that_varies(contrast, ax):
    table = contrast.sensitivity(shift={CONTROL: [0], DRUG: [1, -1, 0]})
    js.plot.sensitivity(table, ax)
    assert line(ax, "Estimate") == approx(np.c_[[-1, 0, 1], table["estimate"].iloc[[1, 2, 0]]])


def test_the_drawn_tipping_curve_is_the_solved_one(contrast, ax):
    js.plot.tipping(contrast.sensitivity(), ax)
    (curve,) = (c for c in ax.collections if isinstance(c, ContourSet) and not c.filled)
    points = curve.get_paths()[0].vertices
    control, drug = points[len(points) // 2]
    assert contrast.tipping_curve(DRUG, control)[f"delta[{DRUG}]"].item() == approx(drug, abs=2e-3)


def test_an_infinite_limit_is_an_arrow(ax):
    interval = js.two_binomial((0, 7), (20, 20), scale="ratio").profile()
    js.plot.forest([interval], ax, null=1, log=True)
    assert [each.get_marker() for each in ax.lines].count(">") == 1


def test_refusals(fit, contrast, ax):
    for call, words in [
        (lambda: js.plot.profile(fit, ax), "needs a Contrast"),
        (lambda: js.plot.bootstrap(contrast.wald(), ax), "bootstrap or posterior"),
        (lambda: js.plot.tipping(contrast, ax, delta=[0, 0.1]), "each of two levels"),
        (lambda: js.plot.sensitivity(DATA, ax), "frame from"),
        (lambda: js.plot.forest([], ax), "list or dict"),
    ]:
        with pytest.raises(js.DataError, match=words):
            call()


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_draw():
    check = "import sys, jaxsel.plot; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
