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


def test_a_callback_is_never_taken_for_another_but_has_a_fingerprint_for_workers():
    def take(factor):
        def function(x):
            return jax.pure_callback(lambda z: factor * z, jax.ShapeDtypeStruct((), float), x)

        return Snapshot(function, np.zeros(()), what="f")

    assert take(1) != take(2)
    assert take(1).fingerprint == take(1).fingerprint
    assert not take(1).fingerprint.is_complete


def test_programs_that_differ_in_any_detail_differ():
    variants = [
        lambda x: x[0] - x[1],
        lambda x: x[1] - x[0],
        lambda x: x[0] - jax.lax.stop_gradient(x[1]),
        lambda x: x[0] - x[1] + 0.0,
        lambda x: x[0] - x[1] + 1e-300,
        lambda x: x[0] ** 2,
        lambda x: x[0] ** 3,
        lambda x: jax.numpy.cumsum(x),
        lambda x: jax.lax.cumsum(x, reverse=True),
        lambda x: jax.lax.cumsum(x),
        lambda x: jax.numpy.std(x),
        lambda x: jax.numpy.std(x, ddof=1),
    ]
    first, again = ([Snapshot(f, np.zeros(2), what="f") for f in variants] for _ in range(2))
    assert first == again
    assert len({each.fingerprint for each in first}) == len(variants)
