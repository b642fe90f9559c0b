"""The calls behind the checkpoints in runtime/stored, which were written with `seed=7`.

Those files stand for what users have on disk, so never write them again.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxsel as js

REPLICATES = 40


def patients():
    """Made without a generator, whose stream may change."""
    row = np.arange(120)
    age, distance, noise, chance = (row * step % 127 / 127 for step in (29, 47, 71, 101))
    y = (row % 2 + age + 2 * noise).round(2)
    seen = chance < 0.95 - 0.4 * distance
    return pd.DataFrame(
        {
            "arm": row % 2,
            "age": age,
            "distance": distance,
            "site": row * 7 % 12,
            "y": np.where(seen, y, np.nan),
            "events": row * row % 7,
            "n": 6 + row % 5,
        }
    )


def linear(data=None):
    return js.glm("y ~ arm * age", patients() if data is None else data).compare("arm", 0, 1)


def selection():
    return js.selection("y ~ arm", "~ distance", patients(), delta=0.3).compare("arm", 0, 1)


def counts():
    fit = js.glm("events ~ arm + age", patients(), "binomial", trials="n")
    return fit.compare("arm", 0, 1, scale="ratio")


def no_events():
    return js.two_binomial((0, 3), (20, 20))


def rate(stream=1):
    def simulate(key, p, y):
        return jax.random.exponential(jax.random.fold_in(key, stream), y.shape) / p["rate"]

    def loglik(p, y):
        return jnp.log(p["rate"]) - p["rate"] * y

    times = 200.0 * np.arange(1, 51)
    fit = js.fit(loglik, {"rate": 1e-3}, times, constraints={"rate": "positive"}, simulate=simulate)
    return fit.contrast("rate")


def own_counts():
    def row(p):
        from numpyro.distributions import NegativeBinomial2

        return NegativeBinomial2(jnp.exp(p["log_mean"]), 3.0)

    return js.custom(row, "events", patients(), predictors={"log_mean": "~ age"}).contrast(
        "log_mean:age"
    )


# By the name of the file.
RUNS = {
    "1_resampled": (linear, {"resample": "subjects"}),
    "1_clustered_selection": (selection, {"cluster": "site"}),
    "1_trials": (counts, {}),
    "1_clustered_trials": (counts, {"cluster": "site"}),
    "1_parameters": (linear, {"parameters": True, "kind": "studentised"}),
    "1_no_events": (no_events, {}),
    "1_own": (rate, {}),
    "2_parameters": (linear, {"parameters": True, "kind": "studentised"}),
    "2_own": (rate, {}),
}
