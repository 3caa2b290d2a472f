"""Deriving independent random keys from the key that a caller passes."""

import enum
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, Key

from jaxplan.core.errors import InputError

_MIN_PADDED_COUNT = 2**13


class KeyStream(enum.IntEnum):
    """The purposes that get independent keys, so that no draw scores the data that it generated."""

    SIMULATE = 1
    LIKELIHOOD = 2
    ROLLOUT = 3
    SPLIT = 4
    TRAIN = 5
    FIT = 6
    RECOVER = 7
    EMULATE = 8
    POSTERIOR = 9


def as_key(key: Array | None) -> Key[Array, ""]:
    """Returns `key` as a typed key, or raises `InputError` if it is not a single JAX key."""
    if isinstance(key, jax.Array):
        if key.dtype == jnp.uint32 and key.shape == (2,):
            return jax.random.wrap_key_data(key)
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return key
    raise InputError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}.")


def derive_stream_key(key: Array | None, stream: KeyStream) -> Key[Array, ""]:
    """Returns the key that `stream` uses, derived from the caller's `key`."""
    return jax.random.fold_in(as_key(key), stream.value)


def derive_draw_key(
    key: Key[Array, ""], row_index: Int[Array, ""], draw_index: Int[Array, ""] | int
) -> Key[Array, ""]:
    """Returns the key of one draw for one row, which does not depend on how draws are batched."""
    return jax.random.fold_in(jax.random.fold_in(key, row_index), draw_index)


def sample_permutation(key: Key[Array, ""], count: int) -> Int[np.ndarray, " count"]:
    """Returns `jax.random.permutation(key, count)`, without compiling a sort for each `count`."""
    # Sorting by 32 random bits is repeated until ties are improbable.
    round_count = math.ceil(3 * math.log(max(count, 1)) / math.log(2**32 - 1))
    # Random bits do not depend on how many follow them, so a few padded sizes serve all counts.
    padded_count = max(1 << count.bit_length(), _MIN_PADDED_COUNT)
    permutation = np.arange(count)
    for _ in range(round_count):
        key, round_key = jax.random.split(key)
        sort_keys = np.asarray(jax.random.bits(round_key, (padded_count,), np.uint32))[:count]
        permutation = permutation[np.argsort(sort_keys, kind="stable")]
    return permutation


def make_numpy_generator(key: Array) -> np.random.Generator:
    """Returns a NumPy generator that is seeded by `key`, for draws on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
