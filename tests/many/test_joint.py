"""The distributions behind simultaneous limits and joint tests, against other routes to them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, stats

import jaxsel as js
from jaxsel.inference.references.max_t import MaxT


@pytest.mark.parametrize("size", [2, 5, 30])
@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("is_two_sided", [True, False])
def test_equal_correlations_against_one_integral(size, rho, is_two_sided):
    def tail(limit):
        def inside(common):
            high, low = stats.norm.cdf(
                (np.array([limit, -limit]) - rho**0.5 * common) / (1 - rho) ** 0.5
            )
            return stats.norm.pdf(common) * (high - low * is_two_sided) ** size

        return 1 - integrate.quad(inside, -9, 9)[0]

    largest, sides = MaxT.of(rho + (1 - rho) * np.eye(size), np.inf, is_two_sided), 1 + is_two_sided
    assert tail(stats.norm.isf((1 - largest.pointwise_level(0.95)) / sides)) == approx(
        0.05, abs=1e-3
    )
    for statistic in (-0.5, 1.0, 3.5)[is_two_sided:]:
        found = largest.adjusted(sides * stats.norm.sf(statistic))
        assert found == approx(tail(statistic), rel=0.02 if statistic < 3 else 0.08)


def test_all_pairs_have_the_studentised_range():
    unit = np.eye(8)
    pairs = np.array([unit[i] - unit[j] for i in range(8) for j in range(i)])
    level = MaxT.of(pairs @ pairs.T / 2, 20.0, True).pointwise_level(0.95)
    expected = stats.studentized_range.ppf(0.95, 8, 20) / 2**0.5
    assert stats.t.ppf((1 + level) / 2, 20) == approx(expected, abs=3e-3)


def test_hotellings_approximation_from_whole_matrices():
    rng = np.random.default_rng(5)
    cluster = np.repeat(np.arange(14), rng.integers(2, 9, 14))
    data = pd.DataFrame({"id": cluster, "arm": cluster % 3, "x": rng.normal(size=len(cluster))})
    data["y"] = data["arm"] + rng.normal(size=14)[cluster] + rng.normal(size=len(cluster))
    test = js.glm("y ~ C(arm) + x", data).compare_all("arm", 0).test(cluster="id")

    design = np.c_[np.ones(len(data)), np.eye(3)[data["arm"], 1:], data["x"]]
    solve = np.linalg.pinv(design)
    residual = np.eye(len(data)) - design @ solve
    rows = np.linalg.solve(np.linalg.cholesky(solve[1:3] @ solve[1:3].T), solve[1:3])
    forms = []
    for members in (cluster == k for k in range(14)):
        sizes, axes = np.linalg.eigh(residual[np.ix_(members, members)])
        forms.append(rows[:, members] @ axes / np.sqrt(sizes) @ axes.T @ residual[members])
    products = np.einsum("isn,jtn->stij", forms, forms)
    total = np.einsum("ssij,ttij->", products, products) + np.einsum(
        "stij,tsij->", products, products
    )
    eta, scores, estimate = 6 / total, np.array(forms) @ data["y"].values, rows @ data["y"].values
    wald = estimate @ np.linalg.solve(scores.T @ scores, estimate)
    assert (test.statistic, *test.df) == approx(((eta - 1) / eta * wald / 2, 2, eta - 1), rel=1e-4)
