"""An algorithm's steps, combined with the rules that hold for all algorithms and backends."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxplan.core.errors import InputError
from jaxplan.core.model import NO_ACTION
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs, evaluate_root
from jaxplan.search.algorithms.interface import Algorithm, SearchState, Summary, Tree
from jaxplan.search.algorithms.pruning import apply_pruning_rule


def get_summary_shapes(*batch_shape: int) -> PyTree:
    """Returns a `Summary` of `jax.ShapeDtypeStruct`, each with the shape `batch_shape`."""
    dtypes = Summary._make([jnp.int32, bool, jnp.int32, bool, jnp.int32])
    return jax.tree.map(lambda dtype: jax.ShapeDtypeStruct(batch_shape, dtype), dtypes)


def get_row_count(tree: Tree) -> int:
    """Returns the number of rows in each table of `tree`."""
    return jax.tree.leaves(tree)[0].shape[0]


def start_search(
    algorithm: Algorithm, tree: Tree, inputs: SearchInputs
) -> tuple[Tree, tuple[SearchContext, SearchState]]:
    """Expands the root. If that decides the move, the returned context has a budget of 1."""
    context, gains = evaluate_root(inputs)
    select_children = functools.partial(apply_pruning_rule, algorithm.select_children)
    tree, state = algorithm.expand_root(tree, context, gains, select_children)
    # Without a `target_mask`, the caller needs the statistics of the complete search.
    if inputs.target_mask is not None and algorithm.is_decided_at_root is not None:
        is_decided = algorithm.is_decided_at_root(tree, context, state)
        budget = jnp.where(is_decided, 1, inputs.budget)
        context = context._replace(inputs=context.inputs._replace(budget=budget))
    return tree, (context, state)


def expand_leaf(
    algorithm: Algorithm, tree: Tree, context: SearchContext, state: SearchState
) -> tuple[Tree, SearchState]:
    """Runs `algorithm.expand_leaf` with the algorithm's pruning rule."""
    select_children = functools.partial(apply_pruning_rule, algorithm.select_children)
    return algorithm.expand_leaf(tree, context, state, select_children)


def should_expand(
    algorithm: Algorithm, inputs: SearchInputs, state: SearchState, max_node_count: Int[Array, ""]
) -> Bool[Array, ""]:
    """Returns whether a search whose backup has reached the root runs another iteration."""
    should_continue = jnp.asarray(algorithm.should_continue(inputs, state))
    if should_continue.shape != () or should_continue.dtype != bool:
        raise InputError(
            "Algorithm.should_continue must return a boolean scalar, not "
            f"{should_continue.dtype} with shape {should_continue.shape}."
        )
    return (state.node_count < max_node_count) & ~state.is_solved & should_continue


def finish_search(
    algorithm: Algorithm, tree: Tree, context: SearchContext, state: SearchState
) -> Summary:
    """Summarizes a search that has stopped. The move is `NO_ACTION` if it exceeded the capacity."""
    inputs = context.inputs
    summary = algorithm.summarize_search(tree, context, state)
    is_truncated = should_expand(algorithm, inputs, state, inputs.budget)
    return summary._replace(
        move=jnp.where(is_truncated, NO_ACTION, summary.move),
        lapsed=inputs.is_lapse,
        expansions=jnp.where(inputs.is_lapse, 0, summary.expansions),
        solved=summary.solved & ~inputs.is_lapse,
    )
