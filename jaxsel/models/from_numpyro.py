"""A numpyro model as a log-likelihood with a simulator."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Unit, biject_to, constraints

from jaxsel.errors import DataError
from jaxsel.models.constraints import unconstrain
from jaxsel.models.model import Model
from jaxsel.models.user import user_model
from jaxsel.numerics.jets import Array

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


def _depends(function: Callable[[Any], Any], values: Any) -> bool:
    """Whether any output of `function` is computed from `values`."""
    program = jax.make_jaxpr(function)(values).jaxpr
    reached = {id(variable) for variable in program.invars}
    for equation in program.eqns:
        if any(id(variable) in reached for variable in equation.invars):
            reached.update(map(id, equation.outvars))
    return any(id(variable) in reached for variable in program.outvars)


def numpyro_model(model: Callable[..., Any], inputs: tuple[Any, Any]) -> Model:
    def run(values: dict[str, Array], inputs: Any, fill: Any = _start) -> dict[str, Site]:
        given = handlers.substitute(
            handlers.seed(model, 0),
            substitute_fn=lambda site: (
                values[site["name"]] if site["name"] in values else fill(site)
            ),
        )
        return handlers.trace(given).get_trace(*inputs[0], **inputs[1])

    sites = run({}, inputs)
    init = {name: site["value"] for name, site in sites.items() if _is_parameter(site)}
    observed = {
        name: np.asarray(site["value"])
        for name, site in sites.items()
        if _is_observed(site) and not isinstance(site["fn"], Unit)
    }
    if not any(map(_is_observed, sites.values())):
        raise DataError("The model has no observed site. Pass the outcome to it, as `obs`.")
    for name in init:
        if _depends(
            lambda p, n=name: (
                jax.tree.leaves(run(p, inputs)[n]["fn"]) if sites[n]["type"] == "sample" else []
            ),
            init,
        ):
            raise DataError(
                f"The prior of {name!r} depends on another parameter, so it is a random effect. "
                "Maximum likelihood needs it integrated out: write that likelihood for js.fit."
            )

    def loglik(parameters: dict[str, Array], data: Any) -> Array:
        by_plate: dict[Any, Array] = defaultdict(float)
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
    outcomes = {
        i: leaf for i, leaf in enumerate(leaves) if any(leaf is sites[n]["value"] for n in observed)
    }

    def with_outcomes(values: dict[int, Array]) -> Array:
        changed = structure.unflatten([values.get(i, leaf) for i, leaf in enumerate(leaves)])
        return loglik(init, {"inputs": changed, "observed": observed})

    is_generative = not _depends(with_outcomes, outcomes) and all(
        name in observed and site["scale"] is None
        for name, site in sites.items()
        if _is_observed(site)
    )
    return user_model(
        loglik,
        unconstrain(init, {name: _support(sites[name]) for name in init}, {}),
        {"inputs": inputs, "observed": observed},
        simulate if is_generative else None,
        "The model cannot be simulated: it has a factor or a scale, or reads an outcome from its "
        'arguments and not from what numpyro.sample returns. Use resample="subjects".',
    )
