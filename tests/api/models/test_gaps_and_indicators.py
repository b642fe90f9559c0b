"""Gaps and visit terms in Diggle and Kenward's model, and Heckman's indicator and lambda."""

import numpy as np
import pytest
from differences import check_maximum
from pytest import approx
from scipy import special, stats
from support import OUTCOME, RESPONSE, WEEKS, assert_same_fit, dropout, heckman

import jaxsel as js


def dropout_loglik(y, theta):
    """Three visits, with a mean and an intercept of staying for each."""
    mean, sd, (r12, r13, r23), (first, later, psi, delta) = np.split(theta, [3, 6, 9])
    cov = np.outer(sd, sd) * np.array([[1, r12, r13], [r12, 1, r23], [r13, r23, 1]])
    nodes, weights = special.roots_hermitenorm(40)
    total = 0.0
    for seen in np.unique(~np.isnan(y), axis=0):
        rows, known = y[(~np.isnan(y) == seen).all(1)], cov[np.ix_(seen, seen)]
        total += stats.multivariate_normal(mean[seen], known).logpdf(rows[:, seen]).sum()
        for j in np.flatnonzero(seen[:-1]) + 1:
            history = first + later * (j == 2) + psi * rows[:, j - 1]
            if seen[j]:
                total += special.log_expit(history + delta * rows[:, j]).sum()
            elif not seen[j:].any():
                slopes = np.linalg.solve(known, cov[seen, j])
                centre = mean[j] + (rows[:, seen] - mean[seen]) @ slopes
                values = centre + np.sqrt(cov[j, j] - slopes @ cov[seen, j]) * nodes[:, None]
                leaves = weights @ special.expit(-history - delta * values) / weights.sum()
                total += np.log(leaves).sum()
    return total


def test_gaps_and_a_visit_term_against_scipy(visits):
    data = visits[(visits["visit"] != 4) | (visits["patient"] % 5 > 0)]
    fit = js.diggle_kenward(
        "score ~ 0 + C(visit)", "~ C(visit)", data, subject="patient", visit="visit", delta=-0.2
    )
    y = data.pivot(index="patient", columns="visit", values="score").to_numpy()
    check_maximum(fit, lambda theta: dropout_loglik(y, theta))
    gaps = (np.isnan(y[:, 1]) & ~np.isnan(y[:, 2])).sum()
    assert f"{gaps} visits missed" in str(fit.summary())


@pytest.mark.slow
def test_each_subject_of_a_long_frame_counts_once(visits):
    fit, some = dropout(visits), visits[visits["baseline"] > 20]
    for week in WEEKS:
        expected = fit.predict(some[some["visit"] == week]).mean()
        for over in (some.dropna(), some.drop_duplicates("patient")[["arm", "baseline"]]):
            assert fit.mean(at={"visit": week}, over=over).estimate == approx(expected)


def test_heckman_ignores_outcomes_where_the_indicator_is_zero(trial):
    coded = trial.assign(seen=trial["change"].notna().astype(int), change=trial["change"].fillna(0))
    fit = js.heckman(OUTCOME, f"seen {RESPONSE}", coded)
    assert_same_fit(fit, heckman(trial))
    assert f"{trial['change'].isna().sum()} outcomes recorded where seen is 0" in str(fit.summary())
    product = fit.contrast(lambda p: p["rho"] * p["sigma"]).wald(df=np.inf)
    assert (fit.params["lambda"], fit.se["lambda"]) == approx((product.estimate, product.se))
    assert fit.aic == approx(2 * len(fit.params.drop(["lambda", "tau"])) - 2 * fit.loglik)
