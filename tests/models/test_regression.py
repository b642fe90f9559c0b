"""Where a regression starts, and what its fits share."""

import numpy as np
import pandas as pd
import pytest

import jaxsel as js
from jaxsel.models.outcomes.links import LINKS
from jaxsel.models.outcomes.ordinal import Ordinal


@pytest.mark.parametrize("log_rate", [-3.0, 0.5, 6.0])
def test_a_regression_of_counts_starts_near_its_maximum(log_rate):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "log_years": rng.uniform(8, 9, 3000)})
    frame["y"] = rng.poisson(np.exp(log_rate + 0.5 * frame["x"] + frame["log_years"] - 8.5))
    # A least-squares fit to the log counts alone is from 0.1 to 2 away.
    assert js.glm("y ~ x", frame, "poisson", offset="log_years").diagnostics.distance < 0.05


def test_fits_of_one_formula_do_not_share_the_name_of_their_index():
    frame = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 0, 2, 5, 4]})
    js.glm("y ~ x", frame, "poisson").params.index.name = "term"
    assert js.glm("y ~ x", frame, "poisson").params.index.name is None


def test_ordinal_samples_share_their_code_unless_one_side_is_nearly_empty():
    def family(counts):
        return Ordinal(LINKS["logit"]).of_outcomes(np.arange(5.0), np.array(counts, float))

    assert family([150, 60, 40, 30, 20]) == family([20, 30, 40, 60, 150])
    assert family([1, 2, 40, 60, 150]).anchor == 3
