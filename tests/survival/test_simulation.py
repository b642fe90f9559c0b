"""The parametric bootstrap simulates the events, the leaving and the censoring."""

import jax
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support import check_bootstrap
from survival_trials import FAMILIES, leavers, load_gbsg, recurrence

import jaxsel as js
from jaxsel.inference.simulation.score_check import check_scores
from jaxsel.models.survival.censoring import draw_follow_up
from jaxsel.models.survival.spline import SplineBasis


def slow_but(*quick):
    return [pytest.param(f, marks=[] if f in quick else pytest.mark.slow) for f in FAMILIES]


@pytest.mark.parametrize("family", slow_but("weibull", "spline"))
def test_the_bootstrap_matches_wald(family):
    fit = recurrence(family)
    check_scores(fit._state.mle, fit._state.fit.simulator(0))
    check_bootstrap(fit.contrast("hormon"))
    check_bootstrap(fit.mean(at={"hormon": 0}, of=js.at_most(1825)))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_the_bootstrap_matches_wald_with_dropout(family):
    fit = leavers(0.5, family)
    check_scores(fit._state.mle, fit._state.fit.simulator(0))
    check_bootstrap(fit.contrast("outcome:arm"))
    check_bootstrap(fit.mean(at={"arm": 0}, of=js.at_most(24)))


def test_frequencies_are_simulated_as_subjects():
    coarse = load_gbsg().assign(rfstime=lambda frame: frame["rfstime"] // 100 + 1)
    cells = coarse.groupby(["rfstime", "status", "hormon"]).size().reset_index(name="n")
    check_bootstrap(
        recurrence("weibull", cells, "rfstime ~ hormon", weights="n").contrast("hormon")
    )


def follow_up(times, events, draws=2000):
    model = js.survival("t ~ 1", pd.DataFrame({"t": times, "e": events}), event="e")._state.model
    _, data = model.likelihood.expand_weights(model.data)
    block = data.shared | {name: values[0] for name, values in data.columns.items()}
    keys = jax.random.split(jax.random.key(0), draws)
    return np.exp(jax.vmap(lambda key: draw_follow_up(key, block))(keys))[:, : len(times)].round(9)


def test_follow_up_is_kept_where_it_was_seen_and_is_otherwise_drawn_from_later_times():
    # An event comes before a censoring at the same time, so the reverse curve falls by a fifth at
    # 2, by a third at 4, and by half at 5. What it leaves goes to the last time.
    drawn = follow_up([1, 2, 2, 3, 4, 5, 6], [1, 1, 0, 1, 0, 0, 1])
    assert (drawn[:, [2, 4, 5, 6]] == [2, 4, 5, 6]).all()
    early, later = [3 / 15, 4 / 15, 4 / 15, 4 / 15], [0, 1 / 3, 1 / 3, 1 / 3]
    for row, shares in [(0, early), (1, early), (3, later)]:
        assert (drawn[:, row, None] == [2, 4, 5, 6]).mean(0) == approx(shares, abs=0.035)


def test_a_study_that_saw_every_event_censors_none():
    assert np.isinf(follow_up([1, 2, 3, 5], [1, 1, 1, 1], draws=5)).all()


def test_a_spline_is_inverted_inside_and_beyond_its_knots():
    spline = SplineBasis(np.log([72, 502.3, 873, 2456]), np.array([[3.446, 0.569, -0.358]]))
    log_times = np.linspace(-10, 25, 400)
    assert np.asarray(spline.solve(spline.at(log_times)[0][0])) == approx(log_times, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["weibull", "spline"])
def test_intervals_cover(family):
    effect = recurrence(family).compare("hormon", 0, 1, of=js.at_most(1825))
    study = effect.coverage(400, methods=["wald", "profile"], seed=1).set_index("method")
    assert study.loc[["wald", "profile"], "coverage"].to_numpy() == approx(0.95, abs=0.035)
