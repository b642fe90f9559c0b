"""Each model of docs/gallery.md, run as it is printed, against an independent answer."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from differences import check_maximum
from pytest import approx
from scipy import integrate, optimize, special, stats
from support import check_parameters, check_profile, check_wald

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::jaxsel.FitWarning")]

IMPORTS, *SECTIONS = (Path(__file__).parents[1] / "docs" / "gallery.md").read_text().split("\n## ")


def run(title):
    [section] = [each for each in SECTIONS if each.startswith(title + "\n")]
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", IMPORTS + "\n" + section, re.M | re.S):
        exec(block, names)
    return SimpleNamespace(**names)


def design(frame, *columns):
    return np.c_[np.ones(len(frame)), frame[list(columns)]].astype(float)


def check_bootstrap(contrast):
    """With 200 draws the Monte Carlo errors are 0.07 SE in the centre and 5% in the spread."""
    draws, se = contrast.bootstrap(200, seed=1).draws, contrast.wald(covariates="fixed").se
    assert draws.mean() == approx(contrast.estimate, abs=0.3 * se)
    assert draws.std() == approx(se, rel=0.2)


def test_censored_weibull():
    page = run("Censored Weibull")
    data, x = page.veterans, design(page.veterans, "trt", "karno")

    def loglik(theta):
        time = stats.weibull_min(theta[3], scale=np.exp(x @ theta[:3]))
        return np.where(data["died"], time.logpdf(data["time"]), time.logsf(data["time"])).sum()

    def days_alive(arm):
        *beta, shape = page.fit.params
        scales = np.exp(design(data.assign(trt=arm), "trt", "karno") @ beta)
        return integrate.quad(lambda t: stats.weibull_min.sf(t, shape, 0, scales).mean(), 0, 365)[0]

    check_maximum(page.fit, loglik)
    assert page.effect.estimate == approx(days_alive(2) - days_alive(1), abs=1e-5)
    check_bootstrap(page.effect)


def test_zero_inflated_negative_binomial():
    # pscl::zeroinfl(art ~ fem + kid5 + ment | ment, bioChemists, dist = "negbin", reltol = 1e-15)
    page = run("Zero-inflated negative binomial")
    assert page.fit.loglik == approx(-1554.7525186, abs=1e-4)
    expected = {
        "count:fem[T.Women]": (-0.227607976, 0.0715039945),
        "count:ment": (0.024353108, 0.0034571803),
        "zero:ment": (-0.61938801, 0.24906647),
        "size": (np.exp(0.991668248), np.exp(0.991668248) * 0.1416104223),
    }
    check_parameters(page.fit, expected)
    assert page.effect.estimate == approx(np.exp(-0.227607976), rel=1e-5)


def by_owens_t(h, k, rho):
    root = np.sqrt(1 - rho**2)
    halves = (
        special.ndtr(a) / 2 - special.owens_t(a, (b - rho * a) / (a * root))
        for a, b in [(h, k), (k, h)]
    )
    return sum(halves) - (h * k < 0) / 2


def test_bivariate_probit():
    page = run("Bivariate probit")
    data, x = page.women, design(page.women, "educ", "age")
    a, b = 2 * data["lfp"] - 1, 2 * data["mother"] - 1

    def loglik(theta):
        return np.log(by_owens_t(a * (x @ theta[:3]), b * (x @ theta[3:6]), a * b * theta[6])).sum()

    def both(years):
        theta, x = page.fit.params.to_numpy(), design(data.assign(educ=years), "educ", "age")
        return by_owens_t(x @ theta[:3], x @ theta[3:6], theta[6]).mean()

    check_maximum(page.fit, loglik)
    assert page.effect.estimate == approx(both(16) - both(12), abs=1e-9)


def test_censored_t():
    page = run("Censored t")
    y, x = page.women["wage"], design(page.women, "educ", "exper")

    def loglik(theta):
        wage = stats.t(theta[4], x @ theta[:3], theta[3])
        return np.where(y > 0, wage.logpdf(y), wage.logcdf(0)).sum()

    check_maximum(page.fit, loglik)


def test_ordinal_outcome():
    # MASS::polr(Sat ~ Infl + Type + Cont, housing, weights = Freq)
    page = run("Ordinal outcome")
    assert page.fit.loglik == approx(-1739.57465, abs=1e-4)
    expected = {"eta:Cont[T.Low]": (-0.360284, 0.0955358), "cut[0]": (-1.572888, 0.125699)}
    check_parameters(page.fit, expected)
    assert (page.fit.params["eta:Intercept"], page.fit.se["eta:Intercept"]) == (0, 0)
    check_wald(page.effect, 0.0787832, 0.0205602)
    check_profile(page.effect.profile(cutoff="chi2"), 0.0382093, 0.1188)
    assert page.fit.predict().iloc[0] == approx(0.955426, abs=1e-5)
    check_bootstrap(page.effect)


def test_frank_copula():
    page = run("Selection by a Frank copula")
    data = page.trial.assign(treated=page.trial["treatment"] == "BtheB")
    y, x = data["bdi8"], design(data, "treated", "bdi0")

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
    time, dose, found = (page.blood[name] for name in ("Time", "Dose", "conc"))

    def loglik(theta):
        gain, loss, volume, sigma = theta
        amount = dose * gain / (gain - loss) * (np.exp(-loss * time) - np.exp(-gain * time))
        return stats.norm.logpdf(found, amount / volume, sigma).sum()

    check_maximum(page.fit, loglik)
