"""The searches for tasks other than choosing among all moves. Each is a `SearchFunction`."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxplan.board import Position
from jaxplan.core.errors import InputError
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs
from jaxplan.search.algorithms.interface import Algorithm, Candidates, Summary, Tree
from jaxplan.search.backends import dispatch
from jaxplan.search.heuristic.evaluation import ILLEGAL_GAIN
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT
from jaxplan.search.model import SearchConfig, search_position


@functools.cache
def _disable_root_pruning(algorithm: Algorithm) -> Algorithm:
    """Returns `algorithm` with every legal move as a child of the root."""

    def select_children(inputs: SearchInputs, candidates: Candidates) -> Bool[Array, " 48"]:
        return algorithm.select_children(inputs, candidates) | (candidates.ply == 0)

    return dataclasses.replace(algorithm, select_children=select_children)


def choose_between_options(
    config: SearchConfig, params: PyTree, key: Array, position: Position, options: Int[Array, " 2"]
) -> Int[Any, ""]:
    """Returns the move of a search whose root has exactly the squares `options` as children."""
    inputs = config.sample_inputs(params, key, position)
    is_option = (jnp.arange(SIMD_LANE_COUNT)[:, None] == options).any(axis=1)
    bonus = 0.0 if inputs.root_bonus is None else inputs.root_bonus
    # At the root, the other squares get the gain of an occupied one. This also holds in a lapse.
    inputs = inputs._replace(root_bonus=jnp.where(is_option, bonus, ILLEGAL_GAIN))
    algorithm = _disable_root_pruning(config.algorithm)
    return dispatch.run_search(
        algorithm, config.capacity, config.slot_count, defers_longest=False, inputs=inputs
    ).move


@functools.cache
def _report_root_value(algorithm: Algorithm) -> Algorithm:
    """Returns `algorithm` with the bits of the root's value in place of `Summary.depth`.

    A further field of `Summary` would add a table to every search of every backend.
    """

    def summarize_search(tree: Tree, context: SearchContext, state: Any) -> Summary:
        if not hasattr(state, "root_value"):
            raise InputError(
                "An evaluation needs a search whose state has a `root_value`, as that of "
                f"best-first search does. {type(state).__name__} has none."
            )
        summary = algorithm.summarize_search(tree, context, state)
        return summary._replace(depth=lax.bitcast_convert_type(state.root_value, jnp.int32))

    return dataclasses.replace(algorithm, summarize_search=summarize_search)


def compute_root_value(
    config: SearchConfig, params: PyTree, key: Array, position: Position, _: None
) -> Float[Array, ""]:
    """Returns the backed-up value of `position` for the player to move, or 0 for a lapse."""
    config = config._replace(algorithm=_report_root_value(config.algorithm))
    summary = search_position(config, params, key, position)
    return jnp.where(summary.lapsed, 0, lax.bitcast_convert_type(summary.depth, jnp.float32))
