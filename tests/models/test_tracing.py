"""A snapshot keeps the values that it saw, wherever the function holds them."""

import jax
import numpy as np
import pytest

from jaxsel.models.user.tracing import Snapshot

WRAPPERS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "loop": lambda f: lambda x: jax.lax.fori_loop(0, 1, lambda _, z: f(z), x),
    "branch": lambda f: lambda x: jax.lax.cond(x > 0, jax.jit(f), lambda z: z, x),
    "checkpoint": lambda f: jax.checkpoint(jax.jit(f)),
}


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_later_change_reaches_only_later_snapshots(wrapper, size):
    held = [np.ones(size)]
    function = WRAPPERS[wrapper](lambda x: (x * held[0]).sum())

    def take():
        return Snapshot(function, np.zeros(()), what="f")

    first, again = take(), take()
    held[0] += 1
    second = take()
    held[0] = held[0] + 1
    snapshots = first, second, take()
    assert first == again
    assert len(set(snapshots)) == 3
    for factor, snapshot in enumerate(snapshots, 1):
        assert jax.jit(jax.value_and_grad(snapshot))(np.float64(1)) == (factor * size,) * 2
