"""The layout of many fits' trials as runs, and sums over the runs of each fit.

A run is one block of trials as used by one fit. For a model that does not learn, it is one trial.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.dtypes import canonicalize_dtype
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxplan.core.components import Learning
from jaxplan.core.model import Model, get_differentiable_model, get_initial_state
from jaxplan.core.trials import Trials
from jaxplan.inference.blocks import PaddedBlocks, pad_blocks
from jaxplan.inference.partitions import rank_within_runs
from jaxplan.inference.simulation.replay import TrialRecord, compute_block_nll, get_trial_records
from jaxplan.inference.unconstrained import decode_coordinates
from jaxplan.runtime.batching import BATCH_SIZE
from jaxplan.runtime.pytrees import take_rows

# A batch of this size keeps the intermediate values of an expensive model in the CPU cache.
SMALL_BATCH_SIZE = 64
# A cheap model gets larger batches, so that a call does enough work to amortize its dispatch.
_TARGET_FLOPS_PER_CALL = 2**20
# This bounds memory use, as the number of array elements in one batch of Hessians or states.
_MAX_BATCH_ELEMENTS = 2**22
# Without Hessians, the backward pass stores far fewer intermediate values for each state element.
_MAX_NODE_BATCH_ELEMENTS = 2**25
# With more nodes per run than this, a batch has fewer runs.
_NODES_PER_RUN = 32


class RunInputs(NamedTuple):
    """The coordinates and the trials of one run or, with a leading axis, of several."""

    x: Float[ArrayLike, "... entries"]
    records: TrialRecord
    is_scored: Bool[ArrayLike, "*batch length"]


# A function from the indices of pairs of a point and a run to their inputs.
type RunLoader = Callable[[np.ndarray], RunInputs]
# A function `(get_inputs, pair_count)` that returns arrays with a row for each pair.
type RunEvaluator = Callable[[RunLoader, int], Sequence[np.ndarray]]


def compute_run_nll(
    model: Model,
    x: Float[Array, " entries"],
    records: TrialRecord,
    is_scored: Bool[Array, " length"],
) -> Float[Array, ""]:
    """Returns the summed NLL of one run at the coordinates `x`."""
    model, params = decode_coordinates(model, x)
    return compute_block_nll(get_differentiable_model(model), params, records, is_scored)


@functools.lru_cache(maxsize=512)
def _count_state_elements(model: Model) -> int:
    """Returns the number of elements in the model's state, plus one for the running NLL."""
    state = jax.eval_shape(lambda: get_initial_state(model, model.init(jax.random.key(0))))
    return 1 + sum(leaf.size for leaf in jax.tree.leaves(state))


@functools.lru_cache(maxsize=512)
def _compute_max_batch_size(model: Model, treedef: Any, *leaf_types: Any) -> int:
    """Returns the maximum number of runs per call, from the flattened types of one `RunInputs`."""
    if model.supports(Learning):
        return SMALL_BATCH_SIZE
    run = jax.tree.unflatten(treedef, leaf_types)
    lowered = jax.jit(compute_run_nll, static_argnums=0).lower(model, *run)
    flops = (lowered.cost_analysis() or {}).get("flops", math.inf)
    return int(np.clip(_TARGET_FLOPS_PER_CALL // max(flops, 1), SMALL_BATCH_SIZE, BATCH_SIZE))


def choose_batch_size(model: Model, run: RunInputs, node_count: int | None = None) -> int:
    """Returns the number of runs per call, for runs with the shapes of `run`.

    Args:
        model: The model that is evaluated.
        run: One run, at one point.
        node_count: The number of points at which each run is evaluated. The default is one point
            with its Hessian.
    """
    leaves, treedef = jax.tree.flatten(run)
    max_batch_size = _compute_max_batch_size(model, treedef, *map(jax.typeof, leaves))
    # The backward pass stores each trial's state, for each node or each row of the Hessian.
    elements_per_copy = _count_state_elements(model) * np.size(run.is_scored)
    if node_count is None:
        batch_size = _MAX_BATCH_ELEMENTS // (elements_per_copy * np.size(run.x))
    else:
        batch_size = _MAX_NODE_BATCH_ELEMENTS // (elements_per_copy * node_count)
        batch_size = min(batch_size, max_batch_size * _NODES_PER_RUN // node_count)
    return int(np.clip(batch_size, 1, max_batch_size))


def _load_pairs(
    blocks: PaddedBlocks,
    records: TrialRecord,
    x: Float[np.ndarray, "points ... entries"],
    point_index: Int[np.ndarray, " pairs"],
    run_index: Int[np.ndarray, " pairs"],
    pair_index: Int[np.ndarray, " selected"],
) -> RunInputs:
    runs = run_index[pair_index]
    run_records = take_rows(records, blocks.block_index[runs])
    return RunInputs(x[point_index[pair_index]], run_records, blocks.is_scored[runs])


class RunTable:
    """The runs of several fits.

    Args:
        model: The model that is to be evaluated.
        trials: The trials of all fits.
        fit_index: The fit of each pair of a fit and one of its training trials, sorted.
        trial_index: The trial of each such pair.
    """

    def __init__(
        self,
        model: Model,
        trials: Trials,
        fit_index: Int[np.ndarray, " pairs"],
        trial_index: Int[np.ndarray, " pairs"],
    ) -> None:
        all_records = jax.tree.map(
            lambda leaf: leaf.astype(canonicalize_dtype(leaf.dtype)), get_trial_records(trials)
        )
        self._buckets = pad_blocks(model, trials, fit_index, trial_index)
        self._records = [take_rows(all_records, blocks.trial_index) for blocks in self._buckets]

    def accumulate_terms(
        self,
        totals: Sequence[np.ndarray],
        evaluate_pairs: RunEvaluator,
        x: Float[np.ndarray, "points ... entries"],
        fit_indices: Int[np.ndarray, " points"],
    ) -> None:
        """Adds to each point's row of `totals` the terms of all runs of that point's fit."""
        chunk_size = _MAX_BATCH_ELEMENTS // max(math.prod(total.shape[1:]) for total in totals) + 1
        for blocks, records in zip(self._buckets, self._records, strict=True):
            # Each point is paired with every run of its fit.
            first_run, end_run = np.searchsorted(blocks.fit_index, [fit_indices, fit_indices + 1])
            point_index = np.repeat(np.arange(len(x)), end_run - first_run)
            run_index = first_run[point_index] + rank_within_runs(point_index)
            for start in range(0, len(run_index), chunk_size):
                points = point_index[start : start + chunk_size]
                runs = run_index[start : start + chunk_size]
                get_inputs = functools.partial(_load_pairs, blocks, records, x, points, runs)
                terms = evaluate_pairs(get_inputs, len(runs))
                unique_points, offsets = np.unique(points, return_index=True)
                for total, term in zip(totals, terms, strict=True):
                    total[unique_points] += np.add.reduceat(term, offsets, dtype=float)
                del terms, term  # This frees the chunk before the next one is allocated.
