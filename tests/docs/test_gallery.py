"""Each model of docs/gallery.md, run as it is printed, against an independent answer."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from differences import check_maximum
from pytest import approx
from scipy import integrate, optimize, special, stats
from support import check_parameters

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::jaxsel.FitWarning")]

IMPORTS, *SECTIONS = (Path(__file__).parents[2] / "docs" / "gallery.md").read_text().split("\n## ")


def run(title):
    [section] = [each for each in SECTIONS if each.startswith(title + "\n")]
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", IMPORTS + "\n" + section, re.M | re.S):
        exec(block, names)
    return SimpleNamespace(**names)


def design(frame, *columns):
    return np.c_[np.ones(len(frame)), frame[list(columns)]].astype(float)


def trial_design(frame, *columns):
    return design(frame.assign(usual_care=frame["treatment"] == "TAU"), "usual_care", *columns)


def check_bootstrap(contrast):
    """With 200 draws the Monte Carlo errors are 0.07 SE in the centre and 5% in the spread."""
    draws, se = contrast.bootstrap(200, seed=1).draws, contrast.wald(covariates="fixed").se
    assert draws.mean() == approx(contrast.estimate, abs=0.3 * se)
    assert draws.std() == approx(se, rel=0.2)


def test_censored_weibull():
    page = run("Censored Weibull")
    data, x = page.cancer, design(page.cancer, "hormon", "nodes")

    def loglik(theta):
        time = stats.weibull_min(theta[3], scale=np.exp(x @ theta[:3]))
        return np.where(data["event"], time.logpdf(data["time"]), time.logsf(data["time"])).sum()

    def days_free(arm):
        *beta, shape = page.fit.params
        scales = np.exp(design(data.assign(hormon=arm), "hormon", "nodes") @ beta)
        return integrate.quad(lambda t: stats.weibull_min.sf(t, shape, 0, scales).mean(), 0, 1825)[
            0
        ]

    check_maximum(page.fit, loglik)
    assert page.effect.estimate == approx(days_free(1) - days_free(0), abs=1e-5)
    check_bootstrap(page.effect)


def test_zero_inflated_negative_binomial():
    # pscl::zeroinfl(bdi ~ treatment | 1, completers, dist = "negbin", reltol = 1e-15)
    page = run("Zero-inflated negative binomial")
    assert page.fit.loglik == approx(-173.0973003, abs=1e-4)
    expected = {
        "count:treatment[T.TAU]": (0.4916907126, 0.2045000801),
        "zero:Intercept": (-1.941451008, 0.4396018438),
        "size": (np.exp(0.9596573711), np.exp(0.9596573711) * 0.2899409734),
    }
    check_parameters(page.fit, expected)
    assert page.effect.estimate == approx(np.exp(-0.4916907126), rel=1e-5)


def by_owens_t(h, k, rho):
    root = np.sqrt(1 - rho**2)
    halves = (
        special.ndtr(a) / 2 - special.owens_t(a, (b - rho * a) / (a * root))
        for a, b in [(h, k), (k, h)]
    )
    return sum(halves) - (h * k < 0) / 2


def test_bivariate_probit():
    page = run("Bivariate probit")
    data, x = page.recovery, trial_design(page.recovery)
    a, b = 2 * data["early"] - 1, 2 * data["late"] - 1

    def loglik(theta):
        return np.log(by_owens_t(a * (x @ theta[:2]), b * (x @ theta[2:4]), a * b * theta[4])).sum()

    def both(row):
        theta = page.fit.params.to_numpy()
        return by_owens_t(row @ theta[:2], row @ theta[2:4], theta[4])

    check_maximum(page.fit, loglik)
    assert page.effect.estimate == approx(both([1, 0]) - both([1, 1]), abs=1e-9)


def test_censored_t():
    page = run("Censored t")
    y, x = page.women["wage"], design(page.women, "educ", "exper")

    def loglik(theta):
        wage = stats.t(theta[4], x @ theta[:3], theta[3])
        return np.where(y > 0, wage.logpdf(y), wage.logcdf(0)).sum()

    check_maximum(page.fit, loglik)


def test_ordinal_outcome():
    # MASS::polr(grade ~ treatment + baseline, completers, control = list(reltol = 1e-15))
    page = run("Ordinal outcome")
    assert page.fit.loglik == approx(-49.55510085, abs=1e-4)
    effect, slope, cuts = 0.71473673168, 0.07003092808, np.array([1.75320426002, 3.67936168895])
    expected = {"eta:treatment[T.TAU]": (effect, 0.544586548), "cut[0]": (cuts[0], 0.789694627)}
    check_parameters(page.fit, expected)
    assert (page.fit.params["eta:Intercept"], page.fit.se["eta:Intercept"]) == (0, 0)

    treated = slope * page.completers["baseline"].to_numpy()[:, None] - cuts
    above = special.expit(treated), special.expit(treated + effect)
    assert page.effect.estimate == approx((above[0] - above[1])[:, 0].mean(), abs=1e-5)
    assert page.fit.mean(at={"treatment": "TAU"}).estimate == approx(
        above[1].sum(axis=1).mean(), abs=1e-5
    )
    check_bootstrap(page.effect)


def test_frank_copula():
    page = run("Selection by a Frank copula")
    data = page.trial.assign(treated=page.trial["treatment"] == "BtheB")
    y, x = data["bdi"], design(data, "treated", "baseline")

    def loglik(theta, dependence):
        # The chance of being missing is a margin of the copula, so it needs no integral.
        outcome, v = stats.norm(x @ theta[:3], theta[3]), special.ndtr(-x[:, :2] @ theta[4:])
        at_u, at_v = np.expm1(-dependence * outcome.cdf(y)), np.expm1(-dependence * v)
        lost = (at_u + 1) * at_v / (np.expm1(-dependence) + at_u * at_v)
        return np.where(y.isna(), np.log(v), outcome.logpdf(y) + np.log1p(-lost)).sum()

    table = page.effect.sensitivity([-4, 0, 2])
    for row in table.itertuples():
        best = optimize.minimize(
            lambda t, d: -loglik(t, d), [5, -4, 0.3, 9, 0, 0], (row.theta + 1e-7,)
        )
        assert (row.loglik, row.estimate) == approx((-best.fun, best.x[1]), abs=1e-3)
    assert np.sign(table.filter(like="shift").round(6)).to_numpy().tolist() == [
        [1, 1],
        [0, 0],
        [-1, -1],
    ]


def test_a_differential_equation():
    page = run("A differential equation")
    data, x = page.completers, trial_design(page.completers)

    def loglik(theta):
        plateau, (rate, sigma) = x @ theta[:2], theta[2:]
        mean = plateau + (data["baseline"] - plateau) * np.exp(-8 * rate)
        return stats.norm.logpdf(data["bdi"], mean, sigma).sum()

    check_maximum(page.fit, loglik)


def test_shared_parameter_dropout():
    page = run("Shared-parameter dropout")
    seen, b = ~np.isnan(page.scores), np.linspace(-60, 60, 481)[:, None, None]

    def loglik(theta):
        level, trend, effect, sigma, sd, stay, link = theta
        mean = level + np.outer(trend + effect * page.treated, page.months) + b
        outcomes = np.where(seen, stats.norm.logpdf(page.scores, mean, sigma), 0)
        stays = seen[:, :-1] * stats.bernoulli.logpmf(seen[:, 1:], special.expit(stay + link * b))
        joint = outcomes.sum(axis=2) + stays.sum(axis=2) + stats.norm.logpdf(b[:, 0], 0, sd)
        return np.log(integrate.trapezoid(np.exp(joint), b.ravel(), axis=0)).sum()

    check_maximum(page.fit, loglik)
