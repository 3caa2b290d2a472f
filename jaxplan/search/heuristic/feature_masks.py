"""Feature drop: the random subset of features that one search takes into account.

A feature mask is a set of one line's features. Bit `code` is set if the feature with that pattern
code is included.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, UInt32

from jaxplan.board import LINES
from jaxplan.runtime import noise
from jaxplan.search.heuristic.features import PATTERN_CODES, select_by_orientation
from jaxplan.search.heuristic.layout import LANE_HAS_LINE, LINE_BY_LANE, SIMD_LANE_COUNT

# The feature mask of each class: one bit for each of its patterns.
CLASS_MASKS = [sum(1 << code for code in codes) for codes in PATTERN_CODES.values()]
# The feature masks with nothing dropped. The padding lanes have no features.
FULL_FEATURE_MASKS = np.where(LANE_HAS_LINE, sum(CLASS_MASKS), 0).astype(np.int32)


def sample_feature_masks(
    seed: UInt32[Array, " 2"], drop_rates: Mapping[str, ArrayLike]
) -> Int[Array, " 48"]:
    """Draws the feature mask of each line.

    Args:
        seed: The seed of the search. This uses its negative counters, and the noise on the gains
            uses the others.
        drop_rates: The planner's parameters whose names end in `_drop`.
    """
    default_rate = drop_rates["feature_drop"]
    if "vertical_drop" in drop_rates or "diagonal_drop" in drop_rates:
        default_rate = select_by_orientation(
            LINE_BY_LANE,
            horizontal=default_rate,
            vertical=drop_rates.get("vertical_drop", default_rate),
            diagonal=drop_rates.get("diagonal_drop", default_rate),
        )
    masks = jnp.zeros(SIMD_LANE_COUNT, jnp.int32)
    for name, codes in PATTERN_CODES.items():
        for code in codes:
            counters = jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32) - code * SIMD_LANE_COUNT
            uniform = noise.bits_to_uniform(noise.generate_bits(seed, counters))
            is_included = uniform >= drop_rates.get(f"{name}_drop", default_rate)
            # Set bit `code` in the masks of the lines that include this feature.
            masks |= jnp.where(is_included, np.int32(1 << code), 0)
    if "square_drop" in drop_rates:
        # No pattern has the code 1, so its counters are available for the squares.
        for squares in LINES[LINE_BY_LANE].T:
            uniform = noise.bits_to_uniform(noise.generate_bits(seed, squares - SIMD_LANE_COUNT))
            masks = jnp.where(uniform >= drop_rates["square_drop"], masks, 0)
    # The AND clears the padding lanes.
    return masks & FULL_FEATURE_MASKS
