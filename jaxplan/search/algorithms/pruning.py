"""The default pruning rule, and the constraints that apply to every pruning rule."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool

from jaxplan.core.errors import InputError
from jaxplan.search.algorithms.inputs import SearchInputs
from jaxplan.search.algorithms.interface import Candidates, PruningRule
from jaxplan.search.kernel import Reduction, reduce_together


def select_within_threshold(inputs: SearchInputs, candidates: Candidates) -> Bool[Array, " 48"]:
    """Selects the moves whose gain is less than `pruning_threshold` below the maximum."""
    return candidates.max_gain - candidates.gains < inputs.pruning_threshold


def is_decided_by_children(inputs: SearchInputs, is_child: Bool[Array, " 48"]) -> Bool[Array, ""]:
    """Returns whether `is_child` has only one move, or no move in `inputs.target_mask`."""
    assert inputs.target_mask is not None
    child_count, target_child_count = reduce_together(
        Reduction(jnp.add, np.int32(0), is_child.astype(jnp.int32)),
        Reduction(jnp.add, np.int32(0), (is_child & inputs.target_mask).astype(jnp.int32)),
    )
    return (child_count == 1) | (target_child_count == 0)


def apply_pruning_rule(
    rule: PruningRule, inputs: SearchInputs, candidates: Candidates
) -> Bool[Array, " 48"]:
    """Returns the legal moves that `rule` selects, plus the best move. A lapse has only that."""
    is_selected = jnp.asarray(rule(inputs, candidates))
    if is_selected.shape != candidates.gains.shape or is_selected.dtype != bool:
        raise InputError(
            "Algorithm.select_children must return a boolean array with the shape of "
            f"candidates.gains, {candidates.gains.shape}, not {is_selected.dtype} with shape "
            f"{is_selected.shape}."
        )
    # The default rule needs no mask, since `pruning_threshold` is finite, and 0 in a lapse.
    if rule is not select_within_threshold:
        is_selected &= candidates.is_legal & ~inputs.is_lapse
    return is_selected | (candidates.gains == candidates.max_gain)
