from functools import cache, partial

import jax
import numpy as np
import pytest
from exact import dense_rule, log_total_and_shares
from scipy import special, stats

from jaxsel.models.outcomes.families import get_family
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.selection.unobserved import log_unobserved, unobserved_mean
from jaxsel.numerics.derivatives import elementwise_derivatives

# Each case is (intercept, slope, eta, auxiliary on their own scale).
HARD = {
    "gaussian": [(0.5, 0, 1, 2), (-3, 0.4, 1, 2), (2e4, -3e4, 1, 1), (40, 2, 1, 3)],
    "binomial": [(0, 0, 0), (1, -2, 0.5), (-30, 60, 20)],
    "poisson": [
        (0, 0, 0),
        (-30, 0.06, 6.2),
        (1, -1, -12),
        (-1000, 1e-3, 13.8),
        (-3e7, 30, np.log(1e6)),
        (3, 0.5, 9),
        (400, -2, 1),
    ],
    "negative_binomial": [
        (2, -0.04, 3.8, 1),
        (2, -1e-6, 13.8, 5),
        (-300, 1e-3, 13.8, 5),
        (-500, 50, 2, 1e-3),
        (60, -0.01, 3, 5),
        (1, 0, 4, 2),
    ],
    "lognormal": [
        (2, -0.15, 2, 1),
        (1, 0, 0, 2),
        (60, -1e-3, 0, 1),
        (-3e4, 1e4, 1, 3),
        (9, 5, 6, 0.1),
    ],
    "gamma": [
        (2, -0.35, 1.6, 0.7),
        (1, 2, 0, 0.1),
        (3e4, -1e4, 0, 0.1),
        (0, 1, 9, 50),
        (0, 0, 0, 0.01),
    ],
    "student_t": [
        (-5, 0.6, 10, 1, 2.9),
        (0, 1, 0, 1, 1),
        (2e4, 3e4, 0, 1, 1),
        (60, -1e-3, 0, 1, 5),
        (300, 12, 0, 1, 300),
        (1, 0, 0, 1, 0.5),
    ],
}


def random_cases(name, count):
    """Responses that turn up to several deviations from the mean, from flat to a step."""
    random, family = np.random.default_rng(5), get_family(name)
    ranges = {"sigma": (0.05, 2.5), "df": (1, 200), "shape": (0.1, 300), "alpha": (1e-3, 5)}
    eta = random.uniform(-2, 6, count)
    logs = [random.uniform(*np.log(ranges[extra]), count) for extra in family.auxiliary]
    centre, scale = (0.5, 1.0) if name == "binomial" else map(np.asarray, family.bulk(eta, *logs))
    turn = centre + scale * random.normal(size=count) * 3
    if family.support == "positive":
        turn, scale = np.exp(turn), np.exp(centre) * scale
    slope = random.choice([-1, 1], count) * 10 ** random.uniform(-2, 3, count) / scale
    # Keeps the tilted mass within reach of the reference.
    slope = np.clip(slope, -50 / np.abs(turn), 50 / np.abs(turn)) if name == "poisson" else slope
    return np.column_stack([-slope * turn, slope, eta, *np.exp(logs)])


def log_masses(name, turn, width, eta, *auxiliary):
    """Outcomes and the logs of their masses, from SciPy's densities."""
    mean = np.exp(eta)
    if name == "binomial":
        return np.array([0.0, 1.0]), special.log_expit([-eta, eta])
    if name == "poisson":
        y = np.arange(2 * mean + 3000) // 1
        logs = stats.poisson.logpmf(y, mean)
        return y, logs - special.logsumexp(logs)
    if name == "negative_binomial":
        (alpha,) = auxiliary
        end = 2 * max(turn, 0) + 3 * mean + 60 * (1 + alpha * mean)
        y = np.arange(min(end, 20_000)) // 1
        size, log_weights = 1 / alpha, 0.0
        if end > 20_000:
            # Far from zero the terms are so smooth that the midpoint rule is exact.
            far, log_far = dense_rule((y[-1] + 0.5, 1), (turn, width))
            keep = far > y[-1] + 0.5
            if width > 100:
                y, log_weights = np.append(y, far[keep]), np.append(0 * y, log_far[keep])
            else:
                y = np.arange(end) // 1
        ways = -special.betaln(size, y + 1) - np.log(size + y)
        odds = alpha * mean
        return y, log_weights + ways - y * np.log1p(1 / odds) - size * np.log1p(odds)
    if name in ("gaussian", "student_t"):
        y, log_weights = dense_rule((eta, auxiliary[0]), (turn, width))
        law = (
            stats.t(auxiliary[1], eta, auxiliary[0])
            if auxiliary[1:]
            else stats.norm(eta, auxiliary[0])
        )
        return y, log_weights + law.logpdf(y)
    (extra,) = auxiliary
    scale = extra if name == "lognormal" else extra**-0.5
    x, log_weights = dense_rule((eta, scale), (np.log(abs(turn)), min(width / abs(turn), 1)))
    x, log_weights = x[x < 200], log_weights[x < 200]
    law = (
        stats.norm(eta, extra)
        if name == "lognormal"
        else stats.loggamma(extra, eta - np.log(extra))
    )
    return np.exp(x), log_weights + law.logpdf(x)


def reference(name, link, intercept, slope, *parameters):
    turn, width = (-intercept / slope or 1, 1 / abs(slope)) if slope else (1, 1)
    y, logs = log_masses(name, turn, width, *parameters)
    log_inverse = special.log_expit if link == "logit" else special.log_ndtr
    total, shares = log_total_and_shares(logs + log_inverse(-intercept - slope * y))
    return total, shares @ y


def columns(cases):
    cases = np.array(cases, float).T
    return [*cases[:3], *np.log(cases[3:])]


@cache
def compiled(name, link="logit"):
    def row(intercept, slope, eta, *auxiliary, refine):
        return log_unobserved(
            get_family(name), LINKS[link], eta, auxiliary, intercept, slope, refine
        )

    jets = jax.jit(lambda x, refine: elementwise_derivatives(lambda *a: row(*a, refine=refine), x))

    def in_blocks_of_one_size(x, refine=0):
        found = jets([np.resize(column, 64) for column in x], refine)
        return jax.tree.map(lambda part: np.asarray(part)[..., : len(x[0])], found)

    return in_blocks_of_one_size


@pytest.mark.parametrize(
    ("name", "link"),
    [*((name, "logit") for name in HARD), *((name, "probit") for name in ("gaussian", "gamma"))],
)
def test_hard_and_random_cases_agree_with_a_dense_rule(name, link):
    cases = [*HARD[name], *random_cases(name, 30)]
    expected = [reference(name, link, *case)[0] for case in cases]
    for refine in (0, 1):
        found = compiled(name, link)(columns(cases), refine)
        np.testing.assert_allclose(found.value, expected, rtol=1e-11, atol=1e-8)
        assert np.isfinite(found.hessian).all()


@pytest.mark.parametrize(
    ("name", "shared"),
    [("negative_binomial", [0.5]), ("gamma", [0.7]), ("student_t", [1.5, 4.0])],
)
def test_wanted_rows_of_a_trial_need_no_search_however_steep(name, shared):
    random, wanted = np.random.default_rng(2), np.arange(40) % 2 == 0
    slope = np.repeat([0.0, -0.3, 2.0, -50.0, 3000.0], 8)
    intercept, eta = -slope * random.uniform(1, 3, 40) - 0.5, random.uniform(0, 1, 40)

    @jax.jit
    @partial(jax.vmap, in_axes=(0, None))
    def directly(eta, auxiliary):
        model = get_family(name), LINKS["logit"]
        return log_unobserved(*model, eta, auxiliary, intercept, slope, 0, wanted, rules="direct")

    found = np.asarray(directly(np.stack([eta + 1, eta]), list(np.log(shared))))[1]
    cases = np.column_stack([intercept, slope, eta])[wanted]
    expected = [reference(name, "logit", *case, *shared)[0] for case in cases]
    np.testing.assert_allclose(found[wanted], expected, rtol=0, atol=1e-10)
    assert (found[~wanted] == 0).all()


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_long_tails_and_large_counts_need_no_search(link):
    @jax.jit
    def directly(intercept, slope, eta, log_alpha):
        model = get_family("negative_binomial"), LINKS[link]
        return log_unobserved(*model, eta, [log_alpha], intercept, slope, rules="direct")

    random = np.random.default_rng(3)
    for mean, alpha, slope in [(50, 1, -0.02), (40, 4, -3), (2e3, 1e-3, 0.05), (1e4, 0.5, 1e-4)]:
        eta = np.log(mean) + 0.1 * random.normal(size=3)
        intercept = -slope * mean + random.normal(size=3)
        found = directly(intercept, float(slope), eta, np.log(alpha))
        expected = [
            reference("negative_binomial", link, a, slope, own, alpha)[0]
            for a, own in zip(intercept, eta, strict=True)
        ]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_curvature_at_a_sharp_turn_is_that_of_a_threshold():
    # Its terms cancel, so a rule that has the value can still miss it.
    eta, log_sigma, df, slope = np.array([-1.0, 0.3, 4.0]), -1.5, 8.0, np.full(3, -3e4)
    found = compiled("student_t")([-slope * 0.5, slope, eta, [log_sigma] * 3, [np.log(df)] * 3])
    sigma = np.exp(log_sigma)
    z = (0.5 - eta) / sigma
    hazard = stats.t.pdf(z, df) / stats.t.sf(z, df)
    expected = hazard * ((df + 1) * z / (df + z * z) - hazard) / sigma**2
    np.testing.assert_allclose(found.hessian[2, 2], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", HARD)
def test_derivatives_match_differences(name):
    step = 1e-5
    for slope in (0.0, -0.4, 3.0):
        point = np.array([0.7, slope, 0.8, *[-0.3, 2.0][: len(get_family(name).auxiliary)]])
        shifts = step * np.eye(len(point))
        found = compiled(name)(list((point + np.vstack([shifts, -shifts, 0 * point])).T))
        for lower, higher in zip(found, found[1:], strict=False):
            up, down = np.split(lower[..., :-1], 2, axis=-1)
            np.testing.assert_allclose((up - down) / (2 * step), higher[..., -1], 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma", "student_t"])
def test_absurd_parameters_leave_other_rows_alone(name):
    sound = np.array(columns(HARD[name][:1]))[:, 0]
    rows = [sound]
    for k in range(len(sound)):
        rows += [np.where(np.arange(len(sound)) == k, x, sound) for x in (np.nan, 800, -800, 1e300)]
    values = compiled(name)(list(np.transpose(rows))).value
    assert values[0] == pytest.approx(reference(name, "logit", *HARD[name][0])[0], abs=1e-8)
    assert np.isnan(values[1::4]).all()
    assert not (values > 1e-8).any()


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "lognormal", "student_t"])
def test_the_mean_of_the_unobserved(name):
    cases = [case for case in HARD[name] if name != "student_t" or case[-1] > 1]
    intercept, slope, eta, *auxiliary = columns(cases)
    mean = jax.jit(unobserved_mean, static_argnums=(0, 1))
    found = mean(get_family(name), LINKS["logit"], eta, auxiliary, intercept, slope)
    expected = [reference(name, "logit", *case)[1] for case in cases]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)
