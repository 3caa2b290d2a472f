"""Extracts the randomness of one jaxplan search, so that the reference search can replay it."""

import jax.numpy as jnp
import numpy as np

from jaxplan import Position, board
from jaxplan.runtime import noise
from jaxplan.search.algorithms.inputs import sample_search_inputs
from jaxplan.search.heuristic.feature_masks import sample_feature_masks
from jaxplan.search.heuristic.layout import LANE_BY_LINE, SIMD_LANE_COUNT
from tests.support import reference_search

_MAX_EXPANSION_COUNT = 1000


def _encode_pattern(pattern):
    """Returns the code of `pattern`. Its first square is the least significant bit."""
    return int(pattern[::-1].replace("x", "1").replace(".", "0"), 2)


def extract_random_draws(planner, params, key, cells):
    """Returns the budget, the included features and the noise that `planner` draws from `key`."""
    inputs = sample_search_inputs(planner.budget, params, key, Position(cells))
    masks = np.asarray(sample_feature_masks(inputs.seed, inputs.drop_rates))[LANE_BY_LINE]
    features = {
        (tuple(line), pattern)
        for line, mask in zip(board.LINES.tolist(), masks, strict=True)
        for pattern in reference_search.CLASS_BY_PATTERN
        # A mask has the bit of each included pattern's code set.
        if mask >> _encode_pattern(pattern) & 1
    }
    counters = jnp.arange(_MAX_EXPANSION_COUNT * SIMD_LANE_COUNT).reshape(-1, SIMD_LANE_COUNT)
    normals = np.asarray(noise.generate_normals(inputs.seed, counters))
    return reference_search.RandomDraws(int(inputs.budget), features, normals)
