"""Evaluate a compiled jet at any number of points, with one compilation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.jets import Array, Jet

# XLA's default leaves half of an AVX-512 unit idle. Other processors ignore this.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def require_float64() -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise RuntimeError(
            "jaxsel needs float64, which it turns on at import, and something has turned it off. "
            'Call jax.config.update("jax_enable_x64", True).'
        )


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def map_lanes(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Lanes side by side on an accelerator; one by one on a CPU, where each stays in cache."""
    return jax.vmap(function)(inputs) if on_accelerator() else jax.lax.map(function, inputs)


@partial(jax.jit, static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
def _packed_jets(
    function: Callable[[Array, Any], Jet], stacked: bool, work: Array, data: Any
) -> Array:
    def packed(lane: Array) -> Array:
        own = jax.tree.map(lambda leaf: leaf[lane[0].astype(int)], data) if stacked else data
        return jnp.concatenate([part.ravel() for part in function(lane[1:], own)])

    if on_accelerator():
        return jax.vmap(packed)(work)
    size = work.shape[1] - 1
    blank = jnp.zeros((len(work), 1 + size + size**2))
    count = (work[:, 0] >= 0).sum()
    return jax.lax.fori_loop(0, count, lambda i, out: out.at[i].set(packed(work[i])), blank)


def jets_at(
    function: Callable[[Array, Any], Jet], points: Array, data: Any, samples: Array | None = None
) -> Jet:
    """`function(point, data)` for each point; with `samples`, each on its own slice of `data`.

    `function` is hashable, and compiled once for each shape of `data`.
    """
    require_float64()
    count, size = points.shape
    capacity = max(2, (2**12 if samples is None else 2**14) // (size + 4) ** 2)
    # One array carries each lane's sample, or -1 for an idle lane, and its point.
    work = np.full((-(-count // capacity), capacity, 1 + size), -1.0)
    lanes = work.reshape(-1, 1 + size)
    lanes[:count, 0], lanes[:count, 1:] = 0 if samples is None else samples, points
    parts = [np.asarray(_packed_jets(function, samples is not None, part, data)) for part in work]
    packed = (parts[0] if len(parts) == 1 else np.concatenate(parts))[:count]
    return Jet(packed[:, 0], packed[:, 1 : 1 + size], packed[:, 1 + size :].reshape(-1, size, size))
