"""Leaving early, tied to the event by a Gaussian copula.

Stored answers are from a likelihood that was written again with vinecopulib.
"""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, special, stats
from support import case, check_contrast
from survival_trials import FAMILIES, distribution, leavers, parametric

import jaxsel as js


@pytest.mark.filterwarnings("ignore:The likelihood is far from the parabola")
def test_an_estimated_correlation():
    fit = leavers(None)
    assert fit.loglik == approx(-3481.81745, abs=1e-4)
    for name, estimate, se in [
        ("outcome:arm", 0.412063, 0.081689),
        ("dropout:z", 0.683891, 0.055847),
    ]:
        assert fit.params[name] == approx(estimate, abs=1e-3 * se)
        assert fit.se[name] == approx(se, rel=1e-3)
    check_contrast(fit.contrast("rho"), (0.50751, 0.30133, 0.71369), (0.26144, 0.67931))
    effect = fit.compare("arm", 0, 1, of=js.restricted_mean(24))
    check_contrast(effect, (2.16198, 1.39609, 2.92786), (1.39057, 2.92404))
    assert not fit.diagnostics.flags
    test = fit.lr_test(leavers(0))
    assert (test.statistic, test.df) == approx((2 * (3488.182385 - 3481.81745), 1), abs=1e-3)


def test_sensitivity_and_tipping_point():
    effect = leavers(0).compare("arm", 0, 1, of=js.at_most(24))
    table = effect.sensitivity([-0.5, 0, 0.5])
    assert list(table["rho"]) == [-0.5, 0, 0.5]
    assert list(table["loglik"]) == approx([-3501.927266, -3488.182385, -3481.819961], abs=1e-4)
    assert list(table["estimate"]) == approx([-0.176438, -0.1729596, -0.1545492], abs=3e-5)
    assert list(table["upper"]) == approx([-0.12691, -0.12053, -0.10115], abs=6e-4)
    assert effect.tipping_point(null=-0.08).delta == approx(0.7285, abs=0.01)
    assert "are from independent censoring" in effect.tipping_point(null=0.5).reason
    with pytest.raises(js.DataError, match="Give values of rho"):
        effect.sensitivity(shift=[1])


def test_with_no_correlation_it_is_two_separate_fits():
    data, both = case("early_leavers"), leavers(0)
    event = js.survival("months ~ arm + x", data, event="event")
    leaving = js.survival("months ~ arm + z", data, event="lost")
    assert both.loglik == approx(event.loglik + leaving.loglik, abs=1e-7)
    assert both.params.to_numpy() == approx([*event.params, *leaving.params, 0], abs=1e-7)
    assert both.se.to_numpy() == approx([*event.se, *leaving.se, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("family", "rho"),
    [
        pytest.param(family, rho, marks=[] if family == "weibull" else pytest.mark.slow)
        for family, rho in zip(FAMILIES, [0.3, -0.9, 0.95, -0.4, 0.6], strict=True)
    ],
)
def test_a_fit_is_the_maximum_of_the_copula_likelihood(family, rho):
    data, fit = case("early_leavers"), leavers(rho, family)
    t, event, lost = data["months"].to_numpy(), data["event"] == 1, data["lost"] == 1

    def loglik(p):
        own = distribution(p, family, data, t[event])
        eta = p["dropout:Intercept"] + data[["arm", "z"]] @ p[["dropout:arm", "dropout:z"]].values
        leaving = parametric("weibull", eta.to_numpy(), p["dropout:sigma"])
        a, b = (-special.ndtri_exp(each.logsf(t)) for each in (own, leaving))

        def later(seen, unseen):
            return special.log_ndtr((rho * seen - unseen) / np.sqrt(1 - rho**2))

        def beyond(u):
            return np.exp(stats.norm.logpdf(a + u) + later(a + u, b))

        neither = np.log(integrate.quad_vec(beyond, 0, 14, epsabs=1e-13, epsrel=1e-11)[0])
        by_row = [own.logpdf(t) + later(a, b), leaving.logpdf(t) + later(b, a)]
        return np.select([event, lost], by_row, neither).sum()

    assert fit.loglik == approx(loglik(fit.params), abs=1e-6)
    factor = np.linalg.cholesky(fit.cov.iloc[:-1, :-1])
    for direction in np.random.default_rng(0).normal(size=(2, len(factor))):
        step = np.append(factor @ direction / np.linalg.norm(direction), 0) / 20
        drops = [fit.loglik - loglik(fit.params + sign * step) for sign in (1, -1)]
        assert drops == approx([1 / 800] * 2, rel=0.02)


def test_a_correlation_that_only_the_shapes_identify_is_flagged():
    data = case("early_leavers")
    with pytest.warns(js.FitWarning, match="in the dropout formula alone.* how leaving early"):
        fit = js.survival("months ~ arm", data, event="event", dropout="lost ~ arm", rho=None)
    assert "weakly_identified" in fit.diagnostics.flags


def test_a_summary_counts_those_who_left_and_states_the_correlation():
    data, text = case("early_leavers"), " ".join(str(leavers(0.5).summary()).split())
    assert f"{data['event'].sum()} had the event, {data['lost'].sum()} left early and" in text
    assert "Leaving early may be informative" in text and "fixed at rho = 0.5" in text
    assert "missing" not in text
