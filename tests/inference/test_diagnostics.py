"""Each flag comes with its number and one warning, and sound fits stay quiet."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from support import case, fit_warnings

import jaxsel as js
from jaxsel.inference import diagnostics


def study(size, pull, seed=0):
    rng = np.random.default_rng(seed)
    arm, (w, error) = np.arange(size) % 2, rng.normal(size=(2, size))
    y = 0.5 * arm + error
    seen = rng.random(size) < expit(0.5 + pull * w + y)
    return pd.DataFrame({"arm": arm, "w": w, "y": np.where(seen, y, np.nan)})


def fit_with_warnings(build, *arguments, **options):
    with fit_warnings() as raised:
        fit = build(*arguments, **options)
    assert [str(each.message) for each in raised] == list(fit.diagnostics.messages.values())
    assert all(each.filename == __file__ for each in raised)
    return fit


def test_a_well_identified_analysis_is_quiet():
    with fit_warnings() as raised:
        effect = js.selection("y ~ arm", "~ arm + w", study(1000, 1.5)).compare("arm", 0, 1)
        assert not effect.wald().flags and not effect.profile().flags
    assert not raised


@pytest.mark.parametrize("response, cause", [("~ arm", "No covariate"), ("~ arm + w", "barely")])
def test_no_instrument_and_a_useless_one_are_weak(response, cause):
    fit = fit_with_warnings(js.selection, "y ~ arm", response, study(1000, 0.0))
    assert cause in fit.diagnostics.messages["weakly_identified"]


def test_instrument_strength_is_the_wald_statistic_of_the_response_regression():
    data = study(400, 1.0)
    response = js.glm("seen ~ arm + w", data.assign(seen=data["y"].notna()), "binomial")
    found = fit_with_warnings(js.selection, "y ~ arm", "~ arm + w", data).diagnostics
    expected = (response.params["w"] / response.se["w"]) ** 2 - 1
    assert found.instrument_strength == approx(expected, rel=0.05)


def test_a_singular_fit_names_its_parameters_and_keeps_the_others():
    def loglik(p, y):
        return -0.5 * (y - p["a"] - 1000 * p["b"]) ** 2 - 0.5 * (y - p["c"]) ** 2

    fit = fit_with_warnings(js.fit, loglik, dict.fromkeys("abc", 0.0), np.arange(9.0))
    assert fit.diagnostics.flags == {"singular"}
    assert set(fit.diagnostics.weak_parameters) == {"a", "b"}
    assert fit.se.tolist() == approx([np.inf, np.inf, 1 / 3])
    assert fit.contrast(lambda p: p["a"] + 1000 * p["b"]).wald().se == approx(1 / 3)
    assert fit.contrast("a").profile().pieces == [(-np.inf, np.inf)]


def test_rivals_are_listed_with_their_contrasts():
    fit = fit_with_warnings(js.selection, "y ~ arm", "~ arm + w", case("two_maxima"))
    table = fit.compare("arm", "control", "treated").maxima()
    assert table["loglik"].tolist() == approx([-443.143, -449.34], abs=0.01)
    assert table["estimate"].tolist() == approx([0.825, 0.15], abs=0.01)
    assert fit.diagnostics.rival_gap == approx(-np.diff(table["loglik"])[0])


def test_a_perfect_fit_is_refused():
    with pytest.raises(js.DataError, match="'y' is constant or is fitted exactly"):
        js.glm("y ~ x", pd.DataFrame({"x": [0, 1, 2, 3], "y": [1.1, 1.3, 1.5, 1.7]}))


def test_a_climb_that_meets_a_cliff_has_no_maximum_and_no_profile():
    fit = fit_with_warnings(js.fit, lambda p, _: jnp.where(p["x"] < 1, p["x"], jnp.nan), {"x": 0})
    assert fit.diagnostics.flags == {"not_converged"}
    with pytest.warns(js.FitWarning, match="failed"):
        interval = fit.contrast("x").profile()
    assert interval.ends == ("failed", "failed") and np.isnan(interval.lower)


def test_a_likelihood_that_ends_before_the_cutoff_gives_a_failed_end():
    fit = js.fit(lambda p, _: jnp.where(p["x"] < 1, -0.5 * p["x"] ** 2, jnp.nan), {"x": 0.1})
    with pytest.warns(js.FitWarning, match="failed"):
        interval = fit.contrast("x").profile()
    assert interval.ends == ("crossing", "failed")
    assert interval.lower == approx(-1.959964, abs=1e-5) and np.isnan(interval.upper)


def test_a_profile_that_beats_the_fit_corrects_it():
    def loglik(p, _):  # A higher top, too narrow for any start to find, at the edge of the region.
        return -0.5 * p["x"] ** 2 + 4 * jnp.exp(-200 * (p["x"] - 1.9) ** 2)

    fit = js.fit(loglik, {"x": 0.1})
    assert fit.params["x"] == approx(0, abs=1e-6)
    with pytest.warns(js.FitWarning) as raised:
        interval = fit.contrast("x").profile()
    assert any("corrected" in str(each.message) for each in raised)
    assert interval.estimate == fit.params["x"] == approx(1.9, abs=0.01)


def test_a_lopsided_likelihood_flags_its_wald_interval():
    with fit_warnings() as raised:
        interval = js.glm("y ~ 1", pd.DataFrame({"y": [1] + [0] * 19}), "binomial").mean().wald()
    assert interval.flags == {"outside_range", "not_quadratic"} and len(raised) == 2


def test_a_wald_interval_of_no_width_has_no_p_value():
    with fit_warnings():
        interval = js.two_binomial((0, 0), (4, 10)).wald()
    assert "not_quadratic" in interval.flags and np.isnan(interval.p_value)


def test_separation_of_a_few_rows_in_millions():
    table = pd.DataFrame({"rare": [0, 1], "events": [3_000_000, 0], "n": [6_000_000, 4]})
    fit = fit_with_warnings(js.glm, "events ~ rare", table, "binomial", trials="n")
    assert fit.diagnostics.flags == {"separation"}
    assert fit.contrast("rare").estimate == -np.inf


def test_replicates_in_which_a_rare_group_has_no_events_are_infinite():
    table = pd.DataFrame({"rare": [0, 1], "events": [30_000, 1], "n": [60_000, 4]})
    slope = js.glm("events ~ rare", table, "binomial", trials="n").contrast("rare")
    draws = slope.bootstrap(1000, seed=1).draws
    assert np.mean(draws == -np.inf) == approx(0.75**4, abs=0.05)
    assert np.abs(draws[np.isfinite(draws)]).max() < 2


def test_the_quadrature_check_compares_two_rules(monkeypatch):
    data = study(1000, 1.5)
    change = js.selection("y ~ arm", "~ w", data, delta=0.9).diagnostics.quadrature_change
    assert 0 < change < 1e-5
    monkeypatch.setattr(diagnostics, "QUADRATURE_CHANGE", change / 2)
    fit = fit_with_warnings(js.selection, "y ~ arm", "~ w", data, delta=0.9)
    assert fit.diagnostics.flags == {"quadrature"}
