"""The CPU backend: searches run one after another in one reused tree, as a single kernel.

A lockstep `vmap` would make every search wait for the longest one.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxplan.search.algorithms.inputs import SearchInputs
from jaxplan.search.algorithms.interface import Algorithm, Backup, SearchState, Summary, Tree
from jaxplan.search.backends import steps
from jaxplan.search.kernel import allocate_scratch, compile_as_one_kernel, read_row, write_row


class _BackupCarry(NamedTuple):
    """The state of the loop over the plies of one backup."""

    tree: Tree
    backup: Backup


class _SearchCarry(NamedTuple):
    """The state of the loop over the iterations of one search."""

    tree: Tree
    state: SearchState


class _BatchCarry(NamedTuple):
    """The state of the loop over the searches of a batch."""

    tree: Tree
    summaries: Summary


def _run_backup(algorithm: Algorithm, tree: Tree, backup: Backup) -> _BackupCarry:
    """Repeats `algorithm.backup_step` until `backup` reaches the root."""
    return lax.while_loop(
        lambda carry: carry.backup.node_index != 0,
        lambda carry: _BackupCarry(*algorithm.backup_step(carry.tree, carry.backup)),
        _BackupCarry(tree, backup),
    )


def run_search(algorithm: Algorithm, tree: Tree, inputs: SearchInputs) -> tuple[Tree, Summary]:
    """Runs one search in the rows of `tree`. The move is `NO_ACTION` if there were too few.

    With an `inputs.target_mask` the search may stop early, so only the summary's move is valid.
    """
    tree, (context, initial_state) = steps.start_search(algorithm, tree, inputs)
    max_node_count = jnp.minimum(context.inputs.budget, steps.get_row_count(tree))

    def should_iterate(carry: _SearchCarry) -> Bool[Array, ""]:
        return steps.should_expand(algorithm, context.inputs, carry.state, max_node_count)

    @compile_as_one_kernel
    def run_iteration(carry: _SearchCarry) -> _SearchCarry:
        tree, state = steps.expand_leaf(algorithm, carry.tree, context, carry.state)
        tree, backup = _run_backup(algorithm, tree, state.backup)
        state = algorithm.finish_iteration(tree, context, state._replace(backup=backup))
        return _SearchCarry(tree, state)

    tree, state = lax.while_loop(should_iterate, run_iteration, _SearchCarry(tree, initial_state))
    return tree, steps.finish_search(algorithm, tree, context, state)


def run_batch(algorithm: Algorithm, capacity: int, inputs: SearchInputs) -> Summary:
    """Runs one search per row of `inputs`, in one tree of `capacity` rows."""

    @compile_as_one_kernel
    def run_next_search(search_index: Int[Array, ""], carry: _BatchCarry) -> _BatchCarry:
        search_inputs = jax.tree.map(lambda table: read_row(table, search_index), inputs)
        tree, summary = run_search(algorithm, carry.tree, search_inputs)
        summaries = jax.tree.map(
            lambda table, value: write_row(table, value, search_index), carry.summaries, summary
        )
        return _BatchCarry(tree, summaries)

    search_count = len(inputs.budget)
    shapes = _BatchCarry(
        algorithm.get_tree_shapes(capacity), steps.get_summary_shapes(search_count)
    )
    run_searches = functools.partial(lax.fori_loop, 0, search_count, run_next_search)
    # The tables are allocated outside the kernel, which XLA would otherwise split up.
    return compile_as_one_kernel(run_searches)(allocate_scratch(shapes)).summaries
