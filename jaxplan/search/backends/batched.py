"""The accelerator backend: many searches advance in lockstep under `vmap`.

Each running search occupies a search slot (the planner's `lanes` argument counts these). A tick is
one expansion and a fixed number of backup steps in every slot. After a round of several ticks, the
slots whose searches have ended take the next searches from a queue.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxplan.runtime.pytrees import PyTree, take_rows
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs
from jaxplan.search.algorithms.interface import Algorithm, Backup, SearchState, Summary, Tree
from jaxplan.search.backends import pool as pools
from jaxplan.search.backends import steps
from jaxplan.search.backends.pool import NO_ROW, PendingWrites, TreeLocation
from jaxplan.search.kernel import allocate_scratch, trace_for_accelerator

# With more slots, a table would exceed 2**31 entries.
MAX_SLOT_COUNT = 2**17
# The pool has this many rows per slot, but no more than the second number per search.
_ROWS_PER_SLOT = 256
_MAX_ROWS_PER_SEARCH = 2048
_MEMORY_FRACTION = 1 / 3
# The memory limit in bytes that is assumed if the device reports none.
_DEFAULT_MEMORY_LIMIT = 12e9
# A deeper backup continues in the next tick, and its slot skips that tick's expansion.
_BACKUP_STEPS_PER_TICK = 6
_TICKS_PER_ROUND = 8
# Idle slots take time too, so the last searches move to this many times fewer slots, repeatedly.
_SLOT_REDUCTION_FACTOR = 8
_MIN_SLOT_COUNT = 1024
# One search in this many may be deferred. Of 2**20 geometric budgets, the largest is 14 times the
# mean, and the largest that remains is 7 times. The deferred ones are 0.8% of the expansions.
_SEARCHES_PER_DEFERRAL = 1024


class _Queue(NamedTuple):
    """All searches of the batch, after the expansion of their roots.

    Attributes:
        contexts: The context of each search.
        initial_states: The state of each search.
        row_counts: The number of rows that each search may need besides its root.
        order: The indices of the searches, by decreasing `row_counts`.
        length: The number of searches that continue past the root. They come first in `order`.
    """

    contexts: SearchContext
    initial_states: SearchState
    row_counts: Int[Array, " searches"]
    order: Int[Array, " searches"]
    length: Int[Array, ""]


class _Slots(NamedTuple):
    """The tree location and the state of the search in each slot."""

    locations: TreeLocation
    states: SearchState

    @property
    def is_busy(self) -> Bool[Array, " _"]:
        """Whether each slot holds a running search."""
        return self.locations.start_row != NO_ROW

    @property
    def is_at_root(self) -> Bool[Array, " _"]:
        """Whether each slot holds a running search that is between two iterations."""
        return self.is_busy & (self.states.backup.node_index == 0)


class _TickCarry(NamedTuple):
    """The state of the loop over the ticks of a round."""

    pool: Tree
    states: SearchState


class _RoundCarry(NamedTuple):
    """The state of the loop over rounds. `admitted_count` searches have left the queue."""

    pool: Tree
    slots: _Slots
    admitted_count: Int[Array, ""]
    summaries: Summary


def _choose_slot_count(algorithm: Algorithm) -> int:
    """Returns the largest multiple of 1024 slots whose trees fit in `_MEMORY_FRACTION`."""
    memory_stats = jax.local_devices()[0].memory_stats() or {}
    memory_limit = memory_stats.get("bytes_limit", _DEFAULT_MEMORY_LIMIT)
    tables = algorithm.get_tree_shapes(_ROWS_PER_SLOT)
    bytes_per_slot = sum(table.size * table.dtype.itemsize for table in tables)
    slot_count = int(_MEMORY_FRACTION * memory_limit / bytes_per_slot)
    return min(max(slot_count // 1024, 1) * 1024, MAX_SLOT_COUNT)


def _select_rows(condition: Bool[Array, " slots"], if_true: PyTree, if_false: PyTree) -> PyTree:
    """Returns each slot's values from `if_true` where `condition` holds, else from `if_false`."""

    def select_leaf(true_leaf: Array, false_leaf: Array) -> Array:
        trailing_axes = tuple(range(1, true_leaf.ndim))
        return jnp.where(jnp.expand_dims(condition, trailing_axes), true_leaf, false_leaf)

    return jax.tree.map(select_leaf, if_true, if_false)


def _should_expand(
    algorithm: Algorithm,
    contexts: SearchContext,
    states: SearchState,
    max_node_counts: Int[Array, " searches"],
) -> Bool[Array, " searches"]:
    """Maps `steps.should_expand` over searches."""
    should_expand = functools.partial(steps.should_expand, algorithm)
    return jax.vmap(should_expand)(contexts.inputs, states, max_node_counts)


def _admit_searches(queue: _Queue, carry: _RoundCarry) -> _RoundCarry:
    """Assigns the next searches in `queue` to the idle slots, as far as the pool has free rows."""
    search_indices, start_rows = carry.slots.locations
    # The idle slots come last, so this numbers them from 0 and is negative for the busy ones.
    busy_count = carry.slots.is_busy.sum(dtype=jnp.int32)
    idle_indices = jnp.arange(len(search_indices), dtype=jnp.int32) - busy_count
    # The queue is sorted by size, so a block that fits the next search fits any later one.
    block_size = jnp.maximum(queue.row_counts[queue.order[carry.admitted_count]], 1)
    # The pool's first rows are the roots.
    row_range = range(len(queue.order), steps.get_row_count(carry.pool))
    end_rows = start_rows + queue.row_counts[search_indices]
    block_starts = pools.find_free_blocks(start_rows, end_rows, row_range, block_size, idle_indices)

    queue_indices = carry.admitted_count + idle_indices
    is_admitted = (idle_indices >= 0) & (queue_indices < queue.length) & (block_starts != NO_ROW)
    new_search_indices = queue.order[queue_indices]
    new_slots = _Slots(
        TreeLocation(new_search_indices, block_starts),
        take_rows(queue.initial_states, new_search_indices),
    )
    return carry._replace(
        slots=_select_rows(is_admitted, new_slots, carry.slots),
        admitted_count=carry.admitted_count + is_admitted.sum(dtype=jnp.int32),
    )


def _advance_backups(algorithm: Algorithm, pool: Tree, slots: _Slots) -> _TickCarry:
    """Runs `_BACKUP_STEPS_PER_TICK` backup steps in each slot, stopping at the root."""

    def run_backup_step(pool: Tree, backups: Backup) -> tuple[Backup, PendingWrites]:
        is_active = backups.node_index != 0
        writes, advanced_backups = pools.map_step(
            algorithm.backup_step, pool, slots.locations, is_active, backups
        )
        return lax.optimization_barrier(_select_rows(is_active, advanced_backups, backups)), writes

    backups = slots.states.backup
    if algorithm.has_independent_backup_steps:
        # Every step reads the same pool, and all their writes are applied together.
        backups, writes = lax.scan(
            lambda backups, _: run_backup_step(pool, backups),
            backups,
            length=_BACKUP_STEPS_PER_TICK,
            unroll=True,
        )
        return _TickCarry(*pools.commit_writes(pool, writes, slots.states._replace(backup=backups)))
    for _ in range(_BACKUP_STEPS_PER_TICK):
        backups, writes = run_backup_step(pool, backups)
        pool, backups = pools.commit_writes(pool, writes, backups)
    return _TickCarry(pool, slots.states._replace(backup=backups))


def _run_tick(
    algorithm: Algorithm,
    pool: Tree,
    slots: _Slots,
    contexts: SearchContext,
    max_node_counts: Int[Array, " slots"],
) -> _TickCarry:
    """Expands a leaf in each slot that is between iterations, and then advances all backups."""
    locations, states = slots
    is_expanding = slots.is_at_root & _should_expand(algorithm, contexts, states, max_node_counts)
    expand_leaf = functools.partial(steps.expand_leaf, algorithm)
    writes, expanded_states = pools.map_step(
        expand_leaf, pool, locations, is_expanding, contexts, states
    )
    states = _select_rows(is_expanding, expanded_states, states)
    pool, states = pools.commit_writes(pool, writes, states)

    # An algorithm may start a backup at the root, which also completes an iteration.
    is_in_iteration = is_expanding | (states.backup.node_index != 0)
    pool, states = _advance_backups(algorithm, pool, _Slots(locations, states))
    has_reached_root = is_in_iteration & (states.backup.node_index == 0)

    finished_states = pools.map_query(
        algorithm.finish_iteration, pool, locations, has_reached_root, contexts, states
    )
    states = _select_rows(has_reached_root, finished_states, states)
    # The empty commit keeps these reads of the pool before the writes of the next tick.
    no_writes = ((),) * len(pool)
    return _TickCarry(*pools.commit_writes(pool, no_writes, states))


def _run_round(algorithm: Algorithm, queue: _Queue, carry: _RoundCarry) -> _RoundCarry:
    """Fills the idle slots, runs `_TICKS_PER_ROUND` ticks, and records the searches that ended."""
    pool, slots, admitted_count, summaries = _admit_searches(queue, carry)
    search_indices, start_rows = slots.locations
    contexts, max_node_counts = take_rows((queue.contexts, queue.row_counts + 1), search_indices)

    def run_tick(_: Int[Array, ""], tick_carry: _TickCarry) -> _TickCarry:
        current_slots = slots._replace(states=tick_carry.states)
        return _run_tick(algorithm, tick_carry.pool, current_slots, contexts, max_node_counts)

    pool, states = lax.fori_loop(0, _TICKS_PER_ROUND, run_tick, _TickCarry(pool, slots.states))
    slots = slots._replace(states=states)
    has_ended = slots.is_at_root & ~_should_expand(algorithm, contexts, states, max_node_counts)
    finish_search = functools.partial(steps.finish_search, algorithm)
    slot_summaries = pools.map_query(
        finish_search, pool, slots.locations, has_ended, contexts, states
    )
    summary_indices = jnp.where(has_ended, search_indices, NO_ROW)
    summaries = jax.tree.map(
        lambda table, values: table.at[summary_indices].set(values, mode="drop"),
        summaries,
        slot_summaries,
    )
    start_rows = jnp.where(has_ended, NO_ROW, start_rows)
    slots = _Slots(TreeLocation(search_indices, start_rows), states)
    # Sorting orders the trees by row and moves the idle slots last, as `_admit_searches` requires.
    return _RoundCarry(pool, take_rows(slots, jnp.argsort(start_rows)), admitted_count, summaries)


def _has_more_searches_than(count: int, queue: _Queue, carry: _RoundCarry) -> Bool[Array, ""]:
    """Returns whether more than `count` searches are running or queued."""
    return carry.slots.is_busy.sum() + queue.length - carry.admitted_count > count


def _expand_roots(
    algorithm: Algorithm, capacity: int, defers_longest: bool, pool: Tree, inputs: SearchInputs
) -> tuple[_Queue, _RoundCarry]:
    """Expands all roots at once, and queues the other searches. Many end at the root."""
    search_count = len(inputs.budget)
    is_active = jnp.ones(search_count, bool)
    locations = TreeLocation(
        root_row=jnp.arange(search_count, dtype=jnp.int32),
        start_row=jnp.full(search_count, NO_ROW),
    )
    start_search = functools.partial(steps.start_search, algorithm)
    writes, results = pools.map_step(start_search, pool, locations, is_active, inputs)
    pool, (contexts, states) = pools.commit_writes(pool, writes, results)
    finish_search = functools.partial(steps.finish_search, algorithm)
    summaries = pools.map_query(finish_search, pool, locations, is_active, contexts, states)

    max_node_counts = jnp.minimum(contexts.inputs.budget, capacity)
    is_unfinished = _should_expand(algorithm, contexts, states, max_node_counts)
    row_counts = jnp.where(is_unfinished, max_node_counts - 1, 0)
    order = jnp.argsort(-row_counts).astype(jnp.int32)
    deferred_count = jnp.int32(0)
    if defers_longest:
        # The searches that the queue skips keep the summary of a truncated search.
        max_row_count = row_counts[order[search_count // _SEARCHES_PER_DEFERRAL]]
        deferred_count = jnp.sum(row_counts > max_row_count, dtype=jnp.int32)
    queue = _Queue(
        contexts=contexts,
        initial_states=states,
        row_counts=row_counts,
        order=order,
        length=jnp.sum(row_counts > 0, dtype=jnp.int32),
    )
    return queue, _RoundCarry(pool, _Slots(locations, states), deferred_count, summaries)


@trace_for_accelerator
def run_batch(
    algorithm: Algorithm,
    capacity: int,
    slot_count: int | None,
    defers_longest: bool,
    inputs: SearchInputs,
) -> Summary:
    """Runs one search per row of `inputs`.

    Args:
        algorithm: The search algorithm.
        capacity: The maximum number of rows of one tree. A search waits until the pool has as many
            free rows as its budget or this limit, so other searches never truncate it.
        slot_count: The number of search slots, or `None` to derive it from the device's memory.
        defers_longest: Whether to leave the few longest searches with the move `NO_ACTION`.
        inputs: The inputs of the searches, with one leading axis.
    """
    search_count = len(inputs.budget)
    slot_count = slot_count or _choose_slot_count(algorithm)
    max_useful_row_count = search_count * min(capacity, _MAX_ROWS_PER_SEARCH)
    shared_row_count = max(min(slot_count * _ROWS_PER_SLOT, max_useful_row_count), capacity)
    pool = allocate_scratch(algorithm.get_tree_shapes(search_count + shared_row_count))
    queue, carry = _expand_roots(algorithm, capacity, defers_longest, pool, inputs)

    slot_counts = [min(slot_count, search_count)]
    while slot_counts[-1] // _SLOT_REDUCTION_FACTOR >= _MIN_SLOT_COUNT:
        slot_counts.append(slot_counts[-1] // _SLOT_REDUCTION_FACTOR)
    # Each phase runs until the remaining searches fit in the slots of the next one.
    for current_count, next_count in zip(slot_counts, [*slot_counts[1:], 0], strict=True):
        carry = lax.while_loop(
            functools.partial(_has_more_searches_than, next_count, queue),
            functools.partial(_run_round, algorithm, queue),
            carry._replace(slots=take_rows(carry.slots, slice(current_count))),
        )
    return carry.summaries
