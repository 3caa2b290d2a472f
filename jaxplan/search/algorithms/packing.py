"""The packed integers in which best-first search stores its edges and identifies its leaves.

An edge is two `int32` values, from the perspective of the player to move at the parent. They are
packed so that one `max` over a row both finds the best child and identifies it. From the most
significant bit:

    value     the child's value (25 bits), its tag (7)
    bounds    the upper bound on the outcome (16 bits), the lower bound (9), the tag (7)

The tag of an unexpanded child is its square. The tag of an expanded child is `MAX_TAG - rank`,
where `rank` counts the siblings that were expanded before it. Siblings are expanded in order of
decreasing gain, so a tie between values goes to the higher gain.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

_TAG_BITS = 7
_BOUND_BITS = 16
_SQUARE_BITS = 6
# Each of these has that many low bits set, so a bitwise AND with it extracts the field.
MAX_TAG = (1 << _TAG_BITS) - 1
_LOW_HALF_MASK = (1 << _BOUND_BITS) - 1
_SQUARE_MASK = (1 << _SQUARE_BITS) - 1

# A JAX array in the search, and a NumPy array when a finished tree is inspected.
_Packed = Int[Any, " ..."]


def pack_leaf_id(node_index: Int[ArrayLike, ""], square: Int[ArrayLike, ""]) -> Int[Array, ""]:
    """Returns the identifier of the child of node `node_index` at `square`."""
    # The square takes the low 6 bits, and the parent's row the rest.
    return jnp.asarray(node_index, jnp.int32) << _SQUARE_BITS | square


def unpack_leaf_id(leaf_id: _Packed) -> tuple[_Packed, _Packed]:
    """Inverts `pack_leaf_id`: the high bits are the parent's row, and the low bits the square."""
    return leaf_id >> _SQUARE_BITS, leaf_id & _SQUARE_MASK


def get_tag(packed: _Packed) -> _Packed:
    """Returns the tag of a packed value or of packed bounds, which is its low 7 bits."""
    return packed & MAX_TAG


def pack_value(value: Float[ArrayLike, " *shape"], tag: Int[ArrayLike, " ..."]) -> _Packed:
    """Returns integers that are ordered as the floats `value` are, with `tag` in the low bits."""
    float_bits = lax.bitcast_convert_type(jnp.asarray(value, jnp.float32), jnp.int32)
    # Without the sign bit, the bits of floats are ordered as their magnitudes are.
    magnitude = float_bits & 0x7FFFFFFF
    # Adding half of the tag's range before clearing the tag bits rounds to nearest.
    magnitude = (magnitude + (1 << _TAG_BITS - 1)) & ~MAX_TAG
    # Convert sign and magnitude to two's complement. Negation leaves the tag bits zero.
    return jnp.where(float_bits < 0, -magnitude, magnitude) | tag


def unpack_value(packed_value: _Packed) -> Float[Array, " ..."]:
    """Inverts `pack_value`, up to rounding."""
    # Clearing the tag bits first makes the absolute value exactly the float's magnitude bits.
    magnitude = lax.bitcast_convert_type(jnp.abs(packed_value & ~MAX_TAG), jnp.float32)
    return jnp.where(packed_value < 0, -magnitude, magnitude)


def negate_value(packed_value: _Packed, tag: _Packed) -> _Packed:
    """Returns `packed_value` from the other player's perspective, with a new `tag`."""
    # With the old tag cleared, negating the integer negates the float that it represents.
    return -(packed_value & ~MAX_TAG) | tag


def pack_bounds(lower: Int[Any, " ..."], upper: Int[Any, " ..."], tag: Int[Any, " ..."]) -> _Packed:
    """Returns the bounds on a child's outcome and its `tag` as one integer."""
    # The mask removes the sign extension of a negative `lower`, which would overwrite `upper`.
    return upper << _BOUND_BITS | (lower << _TAG_BITS) & _LOW_HALF_MASK | tag


def get_upper_bound(packed_bounds: _Packed) -> _Packed:
    """Returns the high 16 bits of `packed_bounds`. The arithmetic shift preserves the sign."""
    return packed_bounds >> _BOUND_BITS


def to_lower_bound_key(packed_bounds: _Packed) -> _Packed:
    """Shifts out the upper bound, so that the results are ordered by the lower bound."""
    return packed_bounds << _BOUND_BITS


def from_lower_bound_key(lower_bound_key: _Packed) -> _Packed:
    """Returns the lower bound, the high 9 bits of the key. The arithmetic shift keeps the sign."""
    return lower_bound_key >> _BOUND_BITS + _TAG_BITS


def get_lower_bound(packed_bounds: _Packed) -> _Packed:
    """Returns the lower bound in `packed_bounds`."""
    return from_lower_bound_key(to_lower_bound_key(packed_bounds))


# The bounds of a pruned move. They are below every outcome, so they never win a `max`. They are
# also equal, so the move counts as solved and is never selected.
PRUNED_BOUNDS = np.int32(pack_bounds(-128, -128, 0))
