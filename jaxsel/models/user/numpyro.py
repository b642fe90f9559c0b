"""A numpyro model as a log-likelihood with a simulator."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Unit, biject_to, constraints

from jaxsel.errors import DataError
from jaxsel.models.model import Model
from jaxsel.models.user.constraints import unconstrain
from jaxsel.models.user.function import numeric_leaves, user_model, with_lists_as_arrays
from jaxsel.models.user.tracing import inputs_used, pure_jax
from jaxsel.numerics.types import Array

Site = dict[str, Any]


def _is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"]


def _is_parameter(site: Site) -> bool:
    return site["type"] == "param" or (site["type"] == "sample" and not site["is_observed"])


def _support(site: Site) -> Any:
    if site["type"] == "param":
        return site["kwargs"].get("constraint", constraints.real)
    return site["fn"].support


def _start(site: Site) -> Array | None:
    """The middle of a parameter's support, which is all that its prior is asked for."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    if site["fn"].support.is_discrete:
        raise DataError(
            f"The site {site['name']!r} is discrete and not observed. Sum it out in the model."
        )
    transform = biject_to(site["fn"].support)
    shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    return transform(jnp.zeros(transform.inverse_shape(shape)))


def numpyro_model(model: Callable[..., Any], inputs: tuple[Any, Any]) -> Model:
    def run(values: dict[str, Array], inputs: Any, fill: Any = _start) -> dict[str, Site]:
        given = handlers.substitute(
            handlers.seed(model, 0),
            substitute_fn=lambda site: (
                values[site["name"]] if site["name"] in values else fill(site)
            ),
        )
        return handlers.trace(given).get_trace(*inputs[0], **inputs[1])

    inputs = with_lists_as_arrays(inputs)
    sites = run({}, inputs)
    init = {name: site["value"] for name, site in sites.items() if _is_parameter(site)}
    observed = {
        name: np.asarray(site["value"])
        for name, site in sites.items()
        if _is_observed(site) and not isinstance(site["fn"], Unit)
    }
    if not any(map(_is_observed, sites.values())):
        raise DataError("The model has no observed site. Pass the outcome to it, as `obs`.")
    for name, site in sites.items():
        if site["type"] == "plate" and len(site["value"]) < site["args"][0]:
            raise DataError(f"The plate {name!r} subsamples the data. Remove its subsample_size.")

    def prior(name: str, parameters: dict[str, Array]) -> Any:
        return jax.tree.leaves(run(parameters, inputs)[name]["fn"])

    for name in init:
        with pure_jax("model"):
            is_random = sites[name]["type"] == "sample" and inputs_used(partial(prior, name), init)
        if is_random:
            raise DataError(
                f"The prior of {name!r} depends on another parameter, so it is a random effect. "
                "Maximum likelihood needs it integrated out: write that likelihood for js.fit."
            )

    def loglik(parameters: dict[str, Array], data: Any) -> Array:
        by_plate: dict[Any, Any] = defaultdict(float)
        for name, site in run({**parameters, **data["observed"]}, data["inputs"]).items():
            if _is_observed(site):
                values = site["fn"].log_prob(site["value"])
                values = values if site["scale"] is None else values * site["scale"]
                plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)
                units = values.reshape(len(values) if values.ndim else 1, -1).sum(1)
                by_plate[("plate", plates[0].name) if plates else name] += units
        units = jnp.concatenate(list(by_plate.values()))
        return units if len(units) > 1 else units[0]

    def simulate(key: Array, parameters: dict[str, Array], data: Any) -> Any:
        keys = dict(zip(observed, jax.random.split(key, len(observed)), strict=True))

        def draw(site: Site) -> Array | None:
            if site["name"] not in keys:
                return None
            shape = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - site["fn"].event_dim]
            return site["fn"].expand(shape).sample(keys[site["name"]])

        drawn = run(parameters, data["inputs"], draw)
        return data | {"observed": {name: drawn[name]["value"] for name in observed}}

    leaves, structure = jax.tree.flatten(inputs)
    arrays = numeric_leaves(leaves)

    def inputs_with(values: dict[int, Array]) -> Any:
        return jax.tree.unflatten(structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)])

    def outcomes(values: dict[int, Array]) -> list[Array]:
        found = run(init, inputs_with(values))
        return [found[name]["value"] for name in observed]

    def given_outcomes(values: dict[int, Array]) -> Array:
        return loglik(init, {"inputs": inputs_with(values), "observed": observed})

    # An argument that gives an outcome and is also read directly would keep its old values.
    with pure_jax("model"):
        is_reread = inputs_used(outcomes, arrays) & inputs_used(given_outcomes, arrays)
    is_generative = not is_reread and all(
        name in observed and site["scale"] is None
        for name, site in sites.items()
        if _is_observed(site)
    )
    return user_model(
        loglik,
        unconstrain(init, {name: _support(sites[name]) for name in init}, {}),
        {"inputs": inputs, "observed": observed},
        simulate if is_generative else None,
        "The model cannot be simulated: it has a factor or a scale, or it reads an argument that "
        "holds an outcome. Pass each outcome as its own argument, use only what numpyro.sample "
        'returns for it, or bootstrap with resample="subjects".',
    )
