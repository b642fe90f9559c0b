"""Random keys whose bits come from SplitMix64 (Steele, Lea and Flood 2014).

A rejection sampler splits its key and draws a dozen times for each value. With a key for each row,
JAX's own hash is then most of the work, and of the code to compile.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from jaxsel.numerics.types import Array

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Keys that are split off, keys that are folded in and bits each take their own part of a stream.
_SPLIT_FROM, _FOLD_FROM = np.uint64(2**62), np.uint64(2**63)


def _mixed(state: Array) -> Array:
    state = (state ^ state >> 30) * _MULTIPLIERS[0]
    state = (state ^ state >> 27) * _MULTIPLIERS[1]
    return state ^ state >> 31


def _joined(words: Array) -> Array:
    return words[0].astype(np.uint64) << 32 | words[1].astype(np.uint64)


def _words(state: Array) -> jax.Array:
    return jnp.stack([state >> 32, state], -1).astype(np.uint32)


def _stream(words: Array, places: Array) -> jax.Array:
    return jnp.asarray(_mixed(_joined(words) + (places + np.uint64(1)) * _STEP))


def _places(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=np.uint64).reshape(shape)


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _words(seed.astype(np.uint64)),
    split=lambda words, shape: _words(_stream(words, _SPLIT_FROM + _places(shape))),
    fold_in=lambda words, data: _words(_stream(words, _FOLD_FROM + jnp.uint64(data))),
    random_bits=lambda words, width, shape: _stream(words, _places(shape)).astype(f"uint{width}"),
    name="jaxsel_splitmix64",
    tag="smx",
)


def splitmix_key(key: Array) -> Array:
    """The stream that one of JAX's keys starts."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_SPLITMIX)
