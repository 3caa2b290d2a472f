"""Visiting a node's moves in order of decreasing gain, without sorting them.

A move's key is an `int32` that is ordered as the gains are. Its low 7 bits hold the square and one
flag, so the keys of a node are distinct, and the next move has the highest key below the last one.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxplan.search.algorithms import packing
from jaxplan.search.heuristic.evaluation import to_sortable_bits
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT
from jaxplan.search.kernel import INT32_MIN, Reduction, reduce_together

# The key of a square that is not a child. It is below every other key.
NO_MOVE = INT32_MIN
# A key above those of all moves.
BEFORE_FIRST_MOVE = np.int32(2**31 - 1)


def pack_move_keys(
    gaps: Float[Array, " 48"], is_child: Bool[Array, " 48"], flags: Bool[Array, " 48"]
) -> Int[Array, " 48"]:
    """Returns each move's key. `gaps` are the gains minus their maximum, which round least."""
    # The flag takes the lowest bit of the tag, and the square the other six.
    tags = jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32) << 1 | flags.astype(jnp.int32)
    return jnp.where(is_child, packing.pack_value(gaps, tags), NO_MOVE)


def get_square(key: Int[Array, " *shape"]) -> Int[Array, " *shape"]:
    """Returns the square of a move's `key`, which is the tag without its lowest bit."""
    return packing.get_tag(key) >> 1


def get_flag(key: Int[Array, " *shape"]) -> Bool[Array, " *shape"]:
    """Returns the flag of a move's `key`, which is its lowest bit."""
    return key & 1 == 1


def find_max(values: Int[Array, " 48"]) -> Int[Array, ""]:
    """Returns the maximum of `values`."""
    # XLA vectorizes only a loop with several reductions, so this reduces both halves together.
    halves = [Reduction(jnp.maximum, INT32_MIN, half) for half in jnp.split(values, 2)]
    return jnp.maximum(*reduce_together(*halves))


def sum_counts(counts: Float[Array, " 48"]) -> Float[Array, ""]:
    """Returns the sum of `counts`, which are whole numbers, in the manner of `find_max`."""
    halves = [Reduction(jnp.add, np.float32(0), half) for half in jnp.split(counts, 2)]
    return jnp.add(*reduce_together(*halves))


def find_next_key(keys: Int[Array, " 48"], previous_key: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the highest of `keys` below `previous_key`, or `NO_MOVE` if there is none."""
    return find_max(jnp.where(keys < previous_key, keys, NO_MOVE))


def encode_floats(values: Float[Array, " *shape"]) -> Int[Array, " *shape"]:
    """Returns integers that are ordered as `values` are. Their maximum is cheaper to compute."""
    return to_sortable_bits(lax.bitcast_convert_type(values, jnp.int32))


def decode_floats(bits: Int[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Inverts `encode_floats`."""
    return lax.bitcast_convert_type(to_sortable_bits(bits), jnp.float32)
