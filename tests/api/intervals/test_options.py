"""Every table, grid, study and plot takes the options of a single interval, and agrees with it."""

import numpy as np
import pytest
from pytest import approx
from support import OUTCOME, RESPONSE, effect, limits, make_trial, selection

import jaxsel as js

pytestmark = pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")

CASES = [
    ("wald", {}),
    ("wald", {"df": np.inf}),
    ("wald", {"df": 7}),
    ("wald", {"df": "residual", "cov": "robust"}),
    ("wald", {"cluster": "clinic"}),
    ("wald", {"covariates": "sampled"}),
    ("profile", {}),
    ("profile", {"cutoff": "chi2"}),
    ("profile", {"cutoff": 5.0}),
]
every_case = pytest.mark.parametrize(("method", "options"), CASES, ids=str)


@pytest.fixture(scope="module")
def data():
    return make_trial().assign(clinic=lambda frame: frame.index % 15)


@pytest.fixture(scope="module")
def fit(data):
    return selection(data)


@every_case
def test_tables_grids_and_tipping_points_are_single_intervals(data, fit, method, options):
    alone = getattr(effect(fit), method)(**options)
    row = effect(fit).to_frame(**options).set_index("method").loc[method]
    assert limits(row) == approx(limits(alone))
    assert f"{alone.upper:#.4g}" in effect(fit).summary(**options)

    at_random = effect(js.selection(OUTCOME, RESPONSE, data, delta=0))
    row = at_random.sensitivity([-0.2], method=method, **options).iloc[0]
    assert limits(row) == approx(limits(alone), abs=1e-5)
    tip = at_random.tipping_point(null=alone.upper, method=method, **options)
    assert tip.delta == approx(-0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("method", "options"), [c for c in CASES if "covariates" not in c[1]], ids=str
)
def test_the_table_of_parameters_is_their_single_intervals(fit, method, options):
    table = fit.to_frame(0.9, method=method, **options).set_index("parameter")
    for name in ("outcome:baseline", "response:distance"):
        alone = getattr(fit.contrast(name), method)(0.9, **options)
        assert limits(table.loc[name]) == approx(limits(alone))
        assert table.loc[name, "p_value"] == approx(alone.p_value)


@every_case
def test_plots_draw_the_same_intervals(fit, method, options):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    alone = getattr(effect(fit), method)(**options)
    [line] = js.plot.forest([effect(fit)], method=method, **options).collections
    assert line.get_segments()[0][:, 0] == approx(limits(alone))
    [band] = js.plot.sensitivity(effect(fit), delta=[-0.2, 0], method=method, **options).collections
    assert {round(y, 4) for x, y in band.get_paths()[0].vertices if x == -0.2} == {
        round(limit, 4) for limit in limits(alone)
    }
    lines = {line.get_label(): line for line in js.plot.profile(effect(fit), **options).lines}
    curve = lines[method.capitalize()]
    heights = np.interp(limits(alone), curve.get_xdata(), curve.get_ydata())
    assert heights == approx([lines["Cutoff"].get_ydata()[0]] * 2, rel=5e-3)
    pyplot.close("all")


def test_a_coverage_study_takes_degrees_of_freedom_and_a_cutoff(data):
    mean = js.glm("baseline ~ 1", data[:6]).mean()

    def width(**options):
        study = mean.coverage(8, methods=["wald", "profile"], seed=1, **options)
        return study.set_index("method")["width"]

    large, other = width(df=np.inf, cutoff="chi2"), width(df=3, cutoff=6.0)
    assert other["wald"] / large["wald"] == approx(3.182446 / 1.959964)
    assert other["profile"] / large["profile"] == approx(
        (np.expm1(1) / np.expm1(3.841459 / 6)) ** 0.5
    )


@pytest.mark.parametrize("weights", [None, "copies"])
def test_clusters_follow_their_rows_through_a_coverage_study(data, weights):
    # Simulation puts missing rows last. Two clusters that are the arms leave a mean no variance.
    fit = js.selection("change ~ arm", "~ arm", data, delta=0, weights=weights)
    arms, clinics, plain = (
        fit.mean(at={"arm": "drug"}).coverage(8, methods="wald", seed=1, df=np.inf, **options)
        for options in ({"cluster": "arm"}, {"cluster": "clinic"}, {})
    )
    assert not arms["width"][0] > 1e-6
    assert clinics["width"][0] == approx(plain["width"][0], rel=0.3)


def test_a_grid_can_be_calibrated(data):
    def mean(delta):
        return js.selection("change ~ 1", "~ 1", data[:40], delta=delta).mean()

    row = mean(0).sensitivity([0.1], method="profile", cutoff="bootstrap", seed=1).iloc[0]
    assert limits(row) == approx(limits(mean(0.1).profile(cutoff="bootstrap", seed=1)), abs=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: effect(fit).sensitivity([0], cutoff="chi2"),
        lambda fit: effect(fit).tipping_point(method="profile", cluster="clinic"),
        lambda fit: effect(fit).coverage(8, methods="bootstrap", df=3),
        lambda fit: fit.to_frame(cutoff=4.0),
    ],
)
def test_an_option_that_would_go_unused_is_refused(fit, call):
    with pytest.raises(js.DataError, match="needs the method"):
        call(fit)


def test_a_misspelt_option_is_named(fit):
    with pytest.raises(TypeError, match="Did you mean 'cluster'"):
        effect(fit).summary(clusters="clinic")
