"""Imputation in a fit that declares clusters, against repeating the analysis the long way."""

import numpy as np
import pandas as pd
import pytest
from imputed_trials import drug_effect, jump, mmrm, random_trial
from pytest import approx
from scipy import stats

import jaxsel as js
from jaxsel.inference.imputation.bootstrap import Resamples

DATA, EVENTS = random_trial(4, 60)
# Each practice lies in one arm, and each site has both.
DATA = DATA.assign(practice=10 + DATA["patient"] % 8, site=DATA["patient"] // 11)


def effect_of(data, cluster=None, events=None):
    fit = mmrm(data).with_variance(cluster=cluster)
    return drug_effect(jump(fit, events=events, shift={"drug": 0.5}))


@pytest.mark.parametrize("cluster", ["practice", "site"])
def test_the_jackknife_leaves_out_each_cluster(cluster):
    effect, without = effect_of(DATA, cluster, EVENTS), {}
    for label in np.unique(DATA[cluster]):
        rest = DATA[DATA[cluster] != label]
        events = EVENTS[EVENTS["patient"].isin(rest["patient"])]
        without[label] = effect_of(rest, events=events).estimate
    assert effect.jackknife().to_dict() == approx(without, abs=1e-5)

    df = len(without) - 1
    t = stats.t(df, effect.estimate, np.sqrt(df * np.var(list(without.values()))))
    for interval in (effect.wald(), (1 * effect).wald(), effect.wald(df="residual")):
        assert (interval.lower, interval.upper) == approx(t.interval(0.95), rel=1e-4)
    assert list(effect.to_frame()["detail"].str.contains("cluster jackknife")) == [True]


def test_tables_and_tipping_points_have_the_clusters_variance():
    fit = mmrm(DATA).with_variance(cluster="practice")
    effect = drug_effect(jump(fit))
    table = jump(fit).compare_all("placebo", adjust="~ baseline")
    assert table.wald()["lower"][0] == approx(effect.wald().lower)
    assert table.test().p_value == approx(effect.wald().p_value)
    shifted = jump(fit, shift={"drug": effect.tipping_point("drug").delta})
    assert drug_effect(shifted).wald().p_value == approx(0.05)


@pytest.mark.parametrize("cluster, df", [("practice", 6), ("site", 5)])
def test_the_bootstrap_draws_whole_clusters(cluster, df):
    effect = effect_of(DATA, cluster)
    state = effect._analysis.imputation
    job = Resamples(state.model, (effect._analysis.ancova,), 7, state.clusters)
    [times] = job.weights(np.arange(1))
    by_cluster = pd.Series(times).groupby(DATA[cluster].to_numpy()[::3])
    assert (by_cluster.nunique() == 1).all() and by_cluster.first().sum() == DATA[cluster].nunique()
    if cluster == "practice":
        assert by_cluster.first().iloc[::2].sum() == 4

    drawn = DATA.assign(copies=np.repeat(times, 3))
    expected = drug_effect(jump(mmrm(drawn, weights="copies"), shift={"drug": 0.5})).estimate
    interval = effect.bootstrap(20, seed=7)
    assert interval.draws[0] == approx(expected, abs=1e-5)
    assert f"t on {df} df, clusters resampled" in interval.detail


def test_a_checkpoint_of_subjects_does_not_serve_for_clusters(tmp_path):
    effect_of(DATA).bootstrap(4, seed=1, checkpoint=tmp_path / "run")
    with pytest.raises(js.DataError, match="data set"):
        effect_of(DATA, "site").bootstrap(4, seed=1, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: effect_of(DATA, "site").wald(cov="rubin"), "cannot honour the clusters"),
        (lambda: (2 * effect_of(DATA, "site")).wald(cov="rubin"), "cannot honour the clusters"),
        (lambda: effect_of(DATA, "arm"), "lies in a single cluster"),
        (lambda: jump(mmrm(DATA).with_variance(strata="site")), "cannot honour the strata"),
    ],
)
def test_what_cannot_allow_for_the_design_is_refused(call, words):
    with pytest.raises(js.DataError, match=words):
        call()
