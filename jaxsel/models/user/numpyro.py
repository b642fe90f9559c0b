"""A numpyro model as a log-likelihood with a simulator."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import MaskedDistribution, Unit, constraints

from jaxsel.errors import DataError
from jaxsel.models.user.constraints import bijection
from jaxsel.models.user.function import (
    UserFunction,
    is_discrete,
    numeric_leaves,
    with_lists_as_arrays,
)
from jaxsel.models.user.latent import LatentGroups, Program, non_centred
from jaxsel.models.user.tied import is_sphere
from jaxsel.models.user.tracing import dependencies, pure_jax, run_what_is_needed
from jaxsel.numerics.types import Array

Site = dict[str, Any]


def _is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"]


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _masks(distribution: Any) -> list[Array]:
    """Those of a distribution and of any that it wraps, each with the whole one's batch shape."""
    masks: list[Array] = []
    layer = distribution
    while layer is not None:
        if isinstance(layer, MaskedDistribution):
            mask = jnp.broadcast_to(layer._mask, layer.batch_shape)
            # `to_event` turns the last batch axes into those of one outcome.
            joined = range(layer.event_dim - distribution.event_dim, 0)
            masks.append(mask.any(tuple(joined)))
        layer = getattr(layer, "base_dist", None)
    return masks


def _is_imputed(site: Site) -> bool:
    """Whether it is the site that `obs_mask` adds for the outcomes that are missing."""
    return _is_latent(site) and site["name"].endswith("_unobserved") and bool(_masks(site["fn"]))


def _is_parameter(site: Site) -> bool:
    return site["type"] == "param" or (_is_latent(site) and not _is_imputed(site))


def _log_probability(site: Site) -> Array:
    values = site["fn"].log_prob(site["value"])
    return values if site["scale"] is None else values * site["scale"]


def _is_counted(site: Site) -> Array:
    counted = jnp.ones(jnp.shape(_log_probability(site)))
    for mask in (*_masks(site["fn"]), site["scale"] is None or site["scale"] != 0):
        counted *= mask
    return counted


def _by_unit(sites: dict[str, Site], term: Callable[[Site], Array]) -> Array:
    """The sum of `term` over each unit's observed elements."""
    by_plate: dict[Any, Any] = defaultdict(float)
    for name, site in sites.items():
        if _is_observed(site):
            values = term(site)
            plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)
            units = values.reshape(len(values) if values.ndim else 1, -1).sum(1)
            by_plate[("plate", plates[0].name) if plates else name] += units
    return jnp.concatenate(list(by_plate.values()))


def _by_element(term: Callable[[Site], Array], sites: dict[str, Site]) -> Array:
    return jnp.concatenate([jnp.ravel(term(site)) for site in sites.values() if _is_observed(site)])


def _is_discrete(sites: dict[str, Site]) -> bool | None:
    """Of the outcomes. None if they are of both kinds, or a factor leaves it unknown."""
    kinds = {
        None if isinstance(site["fn"], Unit) else is_discrete(site["fn"])
        for site in sites.values()
        if _is_observed(site)
    }
    return kinds.pop() if len(kinds) == 1 else None


def _support(site: Site) -> Any:
    if site["type"] == "param":
        return site["kwargs"].get("constraint", constraints.real)
    return site["fn"].support


def _start(site: Site) -> Array | None:
    """The middle of a parameter's support, which is all that its prior is asked for."""
    if not _is_latent(site):
        return None
    support, shape = site["fn"].support, site["fn"].shape(site["kwargs"]["sample_shape"])
    if _is_imputed(site) or is_sphere(support):
        return support.feasible_like(jnp.zeros(shape, int if support.is_discrete else float))
    if support.is_discrete:
        raise DataError(
            f"The site {site['name']!r} is discrete and not observed. Sum it out in the model or, "
            "if it is the outcome, pass its values to js.from_numpyro."
        )
    transform = bijection(site["name"], support)
    return transform(jnp.zeros(transform.inverse_shape(shape)))


class _Outline(NamedTuple):
    """What one run of the model at its start shows. By site, where it is a dict."""

    init: dict[str, Array]
    supports: dict[str, Any]
    observed: dict[str, Array]
    imputed: dict[str, Array]
    counted: Array | None  # for each unit; None where nothing can leave one out


def _outline(sites: dict[str, Site]) -> _Outline:
    def values(is_wanted: Callable[[Site], bool]) -> dict[str, Array]:
        return {name: site["value"] for name, site in sites.items() if is_wanted(site)}

    init, outcomes = values(_is_parameter), [each for each in sites.values() if _is_observed(each)]
    if not outcomes:
        raise DataError("The model has no observed site. Pass the outcome to it, as `obs`.")
    for name, site in sites.items():
        if site["type"] == "plate" and len(site["value"]) < site["args"][0]:
            raise DataError(f"The plate {name!r} subsamples the data. Remove its subsample_size.")
    may_drop = any(_masks(site["fn"]) or site["scale"] is not None for site in outcomes)
    return _Outline(
        init,
        {name: _support(sites[name]) for name in init},
        values(lambda site: _is_observed(site) and not isinstance(site["fn"], Unit)),
        values(_is_imputed),
        _by_unit(sites, _is_counted) > 0 if may_drop else None,
    )


def numpyro_model(
    model: Callable[..., Any], inputs: tuple[Any, Any]
) -> tuple[UserFunction, dict[str, Array], dict[str, Any]]:
    """Its likelihood, and its parameters' starting values and supports."""
    inputs = with_lists_as_arrays(inputs)
    leaves, structure = jax.tree.flatten(inputs)
    arrays = numeric_leaves(leaves)
    # Only their names, kinds and order last beyond the trace.
    sites: dict[str, Site] = {}

    def inputs_with(values: dict[int, Array]) -> Any:
        return jax.tree.unflatten(structure, [values.get(i, leaf) for i, leaf in enumerate(leaves)])

    def run(values: dict[str, Array], inputs: Any, fill: Any = _start) -> dict[str, Site]:
        given = handlers.substitute(
            handlers.seed(model, 0),
            substitute_fn=lambda site: (
                values[site["name"]] if site["name"] in values else fill(site)
            ),
        )
        return handlers.trace(given).get_trace(*inputs[0], **inputs[1])

    def first_run(values: dict[int, Array]) -> _Outline:
        sites.update(run({}, inputs_with(values)))
        return _outline(sites)

    with pure_jax("model"):
        outline, sources = run_what_is_needed(first_run, arrays)
    init = {name: outline.init[name] for name in sites if name in outline.init}
    observed = {k: np.asarray(outline.observed[k]) for k in sites if k in outline.observed}
    priors = [name for name in init if sites[name]["type"] == "sample"]

    def terms(given: dict[tuple[str, Any], Array]) -> dict[str, Any]:
        own, values = (
            {key: value for (kind, key), value in given.items() if kind == wanted}
            for wanted in ("array", "site")
        )
        found = run(values, inputs_with(own))
        return {
            "priors": {name: jax.tree.leaves(found[name]["fn"]) for name in priors},
            "loglik": _by_unit(found, _log_probability),
            "counted": None if outline.counted is None else _by_unit(found, _is_counted),
        }

    given: dict[tuple[str, Any], Array] = {("array", i): array for i, array in arrays.items()}
    given |= {("site", name): value for name, value in (init | observed | outline.imputed).items()}
    with pure_jax("model"):
        reads = dependencies(terms, given)

    def read(keys: Any, by: Any, kind: str = "site") -> list[Any]:
        return [key for key in keys if any((kind, key) in each for each in jax.tree.leaves(by))]

    # Missing outcomes that nothing depends on integrate to one, and so can be left out.
    for name in read(outline.imputed, reads["loglik"]):
        raise DataError(
            f"Other sites depend on the values of {name.removesuffix('_unobserved')!r} that its "
            "obs_mask leaves missing. Maximum likelihood needs them integrated out: write that "
            "likelihood for js.fit."
        )
    counted = np.asarray(True if outline.counted is None else outline.counted)
    if not counted.any():
        raise DataError("Every observed site of the model is masked, so there is nothing to fit.")
    # A mask that follows a parameter or a simulated outcome may let any unit in.
    follows = read(init | observed, reads["counted"])
    keeps_all = counted.all() or follows

    def run_on(values: dict[str, Array], data: Any) -> dict[str, Site]:
        return run({**values, **data["observed"]}, data["inputs"])

    data, latent = {"inputs": inputs, "observed": observed}, None
    program = Program(
        partial(run_on, data=data), partial(_by_element, _log_probability), init, outline.supports
    )
    movable = [name for name in init if not is_sphere(outline.supports[name])]
    random = [name for name in priors if read(init, reads["priors"][name])]
    random += non_centred(program, [k for k in priors if k in movable and k not in random], movable)
    if random:
        latent = LatentGroups.of(program, sites, random, movable)
        is_counted = jax.jit(lambda: _by_element(_is_counted, program.run(init)) > 0)()
        counted = latent.is_unit(np.asarray(is_counted) | bool(follows))
        keeps_all = counted.all()

    def loglik(parameters: dict[str, Array], data: Any) -> Array:
        if latent is not None:
            return latent.loglik(run_on, parameters, data)
        units = _by_unit(run_on(parameters, data), _log_probability)
        return units if len(units) > 1 else units[0]

    def simulate(key: Array, parameters: dict[str, Array], data: Any) -> Any:
        names = [*observed, *random]
        keys = dict(zip(names, jax.random.split(key, len(names)), strict=True))

        def draw(site: Site) -> Array | None:
            if site["name"] not in keys:
                return None
            if site["name"] in random:
                return site["fn"].sample(keys[site["name"]], site["kwargs"]["sample_shape"])
            shape = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - site["fn"].event_dim]
            return site["fn"].expand(shape).sample(keys[site["name"]])

        drawn = run(parameters, data["inputs"], draw)
        return data | {"observed": {name: drawn[name]["value"] for name in observed}}

    # An argument that gives an outcome and is also read directly would keep its old values.
    is_reread = read(frozenset().union(*sources.observed.values()), reads["loglik"], "array")
    is_generative = not is_reread and all(
        name in observed and site["scale"] is None
        for name, site in sites.items()
        if _is_observed(site)
    )
    function = UserFunction(
        loglik,
        data=data,
        simulate=simulate if is_generative else None,
        no_simulator="The model cannot be simulated: it has a factor or a scale, or it reads an "
        "argument that holds an outcome. Pass each outcome as its own argument, use only what "
        'numpyro.sample returns for it, or bootstrap with resample="subjects".',
        counted=None if keeps_all else counted,
        discrete=_is_discrete(sites),
    )
    fixed_effects = [name for name in init if name not in random]
    start, supports = ({k: each[k] for k in fixed_effects} for each in (init, outline.supports))
    return function, start, supports
