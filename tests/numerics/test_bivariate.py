import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from exact import dense_rule, jets_at
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm

from jaxsel.numerics.derivatives import elementwise_derivatives
from jaxsel.numerics.quadrature.bivariate import log_bivariate_cdf, log_bivariate_ndtr


def reference(a, b, t):
    """Integrates P(V < b | U) over U, which shares nothing with the formula under test."""
    steepness = np.cosh(t)
    turn = np.clip(b / np.tanh(t), -60, 60) if t else 0.0
    below, log_weights = dense_rule((0, 1e-3 / steepness**2), (a - turn, 1 / steepness), (a, 1))
    keep = (below > 0) & (below < 200)
    u = a - below[keep]
    given = log_ndtr(b * np.cosh(t) - a * np.sinh(t) + below[keep] * np.sinh(t))
    return logsumexp(log_weights[keep] + norm.logpdf(u) + given)


def test_relative_accuracy_in_the_tails_and_at_extreme_correlations():
    random = np.random.default_rng(1)
    a, b = random.normal(size=(2, 400)) * random.choice([0.01, 1, 3, 10], (2, 400))
    near = random.normal(size=200) * 10.0 ** random.integers(-7, 0, 200)
    b[:200] = random.choice([-1, 1], 200) * a[:200] + near
    t = random.uniform(-1, 1, 400) * random.choice([0.1, 2, 11, 11], 400)
    ties = [(0, 0, 0), (0, 0, -11), (0, 0, 11), (1, -1, -3), (-2, -2, 4), (-30, -30, 0), (9, 9, -1)]
    points = np.vstack([np.column_stack([a, b, t]), ties, (-8.85766145, 8.8576616, -0.03)])
    jets = jets_at(log_bivariate_ndtr, points)
    expected = [reference(*point) for point in points]
    np.testing.assert_allclose([jet.value for jet in jets], expected, rtol=1e-11, atol=1e-8)
    assert all(np.isfinite(jet.hessian).all() for jet in jets)


def test_the_orthant_probability_has_a_closed_form():
    t = np.linspace(-11, 11, 23)
    with mp.workdps(40):
        expected = [float(mp.log(0.25 + mp.asin(mp.tanh(x)) / (2 * mp.pi))) for x in t]
    np.testing.assert_allclose(jax.jit(log_bivariate_ndtr)(0.0, 0.0, t), expected, atol=1e-9)


def test_derivatives_match_differences():
    centres = np.array(
        [(0, 0, 0), (1, 1, 0.5), (1, -1, -2), (-6, -3, -0.7), (-9, -8, 2), (2, 3, 1)]
    )
    step = 1e-5
    shifts = np.vstack([np.zeros(3), step * np.eye(3), -step * np.eye(3)])
    jets = jets_at(log_bivariate_ndtr, (centres[:, None] + shifts).reshape(-1, 3))
    for start in range(0, len(jets), 7):
        values, gradients, hessians = map(np.array, zip(*jets[start : start + 7], strict=True))
        for lower, higher in ((values, gradients), (gradients, hessians)):
            np.testing.assert_allclose((lower[1:4] - lower[4:]) / (2 * step), higher[0], 1e-5, 1e-6)


def test_the_short_rule_agrees_with_the_careful_one_on_both_sides_of_its_limits():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-5, 5, (2, 4000))
    rho = np.where(
        rng.random(4000) < 0.5, rng.choice([-0.85, 0.85], 4000), rng.uniform(-1, 1, 4000)
    )

    def careful(a, b, rho):
        return log_bivariate_ndtr(a, b, jnp.arctanh(rho))

    found, expected = (
        jax.jit(lambda *point, f=f: elementwise_derivatives(f, point))(a, b, rho)
        for f in (jax.vmap(log_bivariate_cdf), careful)
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(found.value, expected.value, rtol=1e-12, atol=3e-10)
