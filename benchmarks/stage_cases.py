"""The models of `stages`, each with its data. The rows of a model differ in size, or in δ."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxsel as js
from benchmarks.survival_designs import timed_trial
from benchmarks.workload import (
    OUTCOME,
    RESPONSE,
    VISITS_OUTCOME,
    clinics,
    design,
    family_trial,
    tied_trial,
    visits,
)

DELTA = -0.2
ROWS, SUBJECTS, CLINICS = (300, 10_000), (80, 1_000), (12, 150)
# For models whose rows have an integral; and for copulas that are searched for several maxima too.
FEWER_ROWS, FEWEST_ROWS = (300, 3_000), (250, 1_000)
WEAK_ROWS = 80
LONG = {"subject": "id", "visit": "week"}


class Case(NamedTuple):
    """`contrast` fits the frame that `data(size, seed)` gives.

    Attributes:
        departure: The arguments of `tipping_point`, or None if the model has no δ.
        is_regular: Whether the three intervals should nearly agree.
    """

    variant: str
    data: Callable[[int, int], pd.DataFrame]
    contrast: Callable[[pd.DataFrame], Any]
    size: int
    unit: str = "rows"
    departure: tuple[Any, ...] | None = None
    is_regular: bool = True


def sized(sizes: tuple[int, ...], variant: str, *case: Any, **options: Any) -> list[Case]:
    return [Case(variant, *case, size=size, **options) for size in sizes]


def effect(call: Callable[..., Any], *formulas: str, of: Any = None, **options: Any) -> Any:
    chosen = {} if of is None else {"of": of}
    return lambda frame: call(*formulas, frame, **options).compare("arm", 0, 1, **chosen)


def glm(family: str) -> list[Case]:
    return sized(ROWS, "", partial(family_trial, family), effect(js.glm, OUTCOME, family=family))


def departing(
    call: Callable[..., Any], data: Any, name: str, sizes: tuple[int, ...], **options: Any
) -> list[Case]:
    """With the parameter `name` fixed, estimated with an instrument, and estimated without one.

    A grid holds the parameter, so it is the same for all of them.
    """
    symbol = {"delta": "δ", "rho": "ρ", "tau": "τ"}[name]
    first = "arm " if call is js.endogenous_treatment else ""
    second = first + (RESPONSE.replace("arm + ", "") if first else RESPONSE)
    fixed = effect(call, OUTCOME, second, **options, **{name: DELTA})
    estimated = effect(call, OUTCOME, second, **options)
    weak = effect(call, "y ~ arm + x0", f"{first}~ x0", **options)
    return [
        *sized(sizes, f"{symbol} fixed", data, fixed, departure=()),
        Case(f"{symbol} estimated", data, estimated, sizes[-1]),
        Case(f"{symbol} estimated, no instrument", data, weak, WEAK_ROWS, is_regular=False),
    ]


def selection(family: str, sizes: tuple[int, ...] = ROWS) -> list[Case]:
    data = partial(family_trial, family, delta=DELTA)
    return departing(js.selection, data, "delta", sizes, family=family)


def heckman(family: str, copula: str, sizes: tuple[int, ...] = ROWS) -> list[Case]:
    data, name = partial(tied_trial, family), "rho" if copula == "gaussian" else "tau"
    return departing(js.heckman, data, name, sizes, family=family, copula=copula)


def jump_to_reference(frame: pd.DataFrame) -> Any:
    fit = js.mmrm(VISITS_OUTCOME, frame, **LONG)
    return fit.impute("jump_to_reference", arm="arm", reference=0).compare(0, 1, adjust="~ base")


def binary_visits(subjects: int, seed: int) -> pd.DataFrame:
    frame = visits(subjects, seed)
    return frame.assign(y=(frame["y"] > 0).astype(float).where(frame["y"].notna()))


def dropout(formula: str, data: Any, sizes: tuple[int, ...], **options: Any) -> list[Case]:
    analysis = partial(effect, js.diggle_kenward, formula, "~ arm", **LONG, **options)
    shared = {"unit": "subjects", "departure": ()}
    return [
        *sized(sizes, "δ fixed", data, analysis(delta=DELTA), **shared),
        Case("δ estimated", data, analysis(), sizes[0], "subjects", is_regular=False),
    ]


def survival(family: str, of: Any, variant: str = "", **options: Any) -> list[Case]:
    is_informative = "dropout" in options
    contrast = effect(
        js.survival, "months ~ arm + x", of=of, family=family, event="event", **options
    )
    return sized(
        FEWER_ROWS if is_informative else ROWS,
        variant,
        lambda rows, seed: timed_trial(rows + seed, is_informative),
        contrast,
        departure=() if is_informative else None,
    )


def custom_selection(
    outcome: str, response: str, frame: pd.DataFrame, delta: float | None = None
) -> js.Fit:
    import numpyro.distributions as dist  # late, so that only its own rows pay for it

    def row(p: Any) -> js.Selected:
        return js.Selected(dist.Normal(p["mu"], p["sigma"]), lambda y: p["stay"] + p["delta"] * y)

    return js.custom(
        row,
        "y",
        frame,
        predictors={"mu": outcome.removeprefix("y "), "stay": response},
        init={"sigma": 1.0, "delta": 0.0},
        constraints={"sigma": "positive"},
        fixed=None if delta is None else {"delta": delta},
        departure="delta",
    )


def own_logistic(frame: pd.DataFrame) -> js.Contrast:
    def loglik(params: Any, data: Any) -> jax.Array:
        eta = data["x"] @ params["beta"]
        return data["y"] * eta - jnp.logaddexp(0.0, eta)

    def simulate(key: jax.Array, params: Any, data: Any) -> Any:
        risks = jax.nn.sigmoid(data["x"] @ params["beta"])
        return data | {"y": jax.random.bernoulli(key, risks).astype(float)}

    data = {"x": design(frame, OUTCOME), "y": frame["y"].to_numpy(float)}
    init = {"beta": np.zeros(data["x"].shape[1])}
    return js.fit(loglik, init, data, simulate=simulate).contrast("beta[1]")


def numpyro_logistic(frame: pd.DataFrame) -> js.Contrast:
    import numpyro
    import numpyro.distributions as dist

    def model(x: jax.Array, y: jax.Array) -> None:
        beta = numpyro.sample("beta", dist.Normal().expand([x.shape[1]]).to_event(1))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)

    fit = js.from_numpyro(model, design(frame, OUTCOME), frame["y"].to_numpy(float))
    return fit.contrast("beta[1]")


by_subject = partial(sized, SUBJECTS, "", unit="subjects")
binary_trial = partial(family_trial, "binomial")

MODELS: dict[str, list[Case]] = {
    "glm, normal": glm("gaussian"),
    "glm, logistic": glm("binomial"),
    "glm, negative binomial": glm("negative_binomial"),
    "glm, ordinal": glm("ordinal"),
    "selection, normal": selection("gaussian"),
    "selection, binary": selection("binomial"),
    "selection, gamma": selection("gamma", FEWER_ROWS),
    "heckman, normal": heckman("gaussian", "gaussian"),
    "heckman, lognormal, Frank": heckman("lognormal", "frank"),
    "heckman, binary, Clayton": heckman("binomial", "clayton", FEWEST_ROWS),
    "heckman, gamma, Gumbel": heckman("gamma", "gumbel", FEWEST_ROWS),
    "endogenous_treatment": departing(
        js.endogenous_treatment, partial(tied_trial, "gaussian", is_treatment=True), "rho", ROWS
    ),
    "mmrm": by_subject(visits, effect(js.mmrm, VISITS_OUTCOME, **LONG)),
    "impute, jump to reference": by_subject(visits, jump_to_reference, departure=(1,)),
    "diggle_kenward": dropout(VISITS_OUTCOME, visits, SUBJECTS),
    "random slope, normal": by_subject(visits, effect(js.glm, "y ~ arm * week + (1 + week | id)")),
    "random intercept, binary": sized(
        CLINICS,
        "",
        clinics,
        effect(js.glm, "y ~ arm + x + (1 | clinic)", family="binomial"),
        unit="clinics",
    ),
    "random intercept, binary, dropout": dropout(
        "y ~ arm * week + (1 | id)", binary_visits, (80, 300), family="binomial"
    ),
    "survival, Weibull, restricted mean": survival("weibull", js.restricted_mean(24)),
    "survival, spline, risk": survival("spline", js.at_most(24)),
    "survival, informative censoring": [
        *survival("weibull", js.at_most(24), "ρ fixed", dropout="lost ~ arm + z", rho=0.5),
        survival("weibull", js.at_most(24), "ρ estimated", dropout="lost ~ arm + z", rho=None)[
            -1
        ]._replace(departure=None),
    ],
    "js.custom, normal selection": departing(
        custom_selection, partial(family_trial, "gaussian", delta=DELTA), "delta", FEWER_ROWS
    ),
    "js.fit, logistic": sized(ROWS, "", binary_trial, own_logistic),
    "js.from_numpyro, logistic": sized(ROWS, "", binary_trial, numpyro_logistic),
}
