"""A network's examples, shuffled into windows of one size, from memory or from a stream."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxplan.core.binding import prepare_trials
from jaxplan.core.components import Learning, Observation, Response
from jaxplan.core.model import Model
from jaxplan.core.streams import TrialStream
from jaxplan.core.trials import Trials
from jaxplan.inference.blocks import pad_blocks
from jaxplan.inference.simulation.replay import TrialRecord, get_trial_records
from jaxplan.runtime.prefetch import prefetch_map
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import concatenate_rows, take_rows

# The maximum number of examples that are shuffled together.
MAX_WINDOW_SIZE = 2**21


class TrialExamples(NamedTuple):
    """The examples of a model that does not learn: its scored trials."""

    observation: Observation
    response: Response


class BlockExamples(NamedTuple):
    """The examples of a learner: its blocks, padded to one length."""

    records: TrialRecord
    is_scored: Bool[Any, "*blocks length"]


type Examples = TrialExamples | BlockExamples


def count_examples(examples: Examples) -> int:
    """Returns the length of the leading axis of `examples`."""
    return len(jax.tree.leaves(examples)[0])


def extract_examples(model: Model, trials: Trials) -> Examples:
    """Returns the examples on which `model` is trained or validated."""
    trials = prepare_trials(model, trials)
    if not model.supports(Learning):
        examples = TrialExamples(trials.observation, trials.response)
        return examples if trials.scored.all() else take_rows(examples, trials.scored)
    scored_indices = np.flatnonzero(trials.scored)
    fit_indices = np.zeros_like(scored_indices)
    (blocks,) = pad_blocks(model, trials, fit_indices, scored_indices, np.inf)
    records = take_rows(get_trial_records(trials), blocks.trial_index[blocks.block_index])
    return BlockExamples(records, blocks.is_scored)


class Windows:
    """Each epoch as windows that depend only on a key, so that a run can resume at any of them.

    Attributes:
        count: The number of windows in an epoch.
        size: The number of examples in each. An epoch omits the remainder of that division.
    """

    def __init__(self, model: Model, source: Trials | TrialStream, key: Array) -> None:
        self._model = model
        self._key = key
        self._source: TrialStream | Examples
        if isinstance(source, TrialStream):
            self._source = source
            example_count = len(source)
        else:
            self._source = extract_examples(model, source)
            example_count = count_examples(self._source)
        self.count = -(-example_count // MAX_WINDOW_SIZE)
        self.size = example_count // self.count
        self._get_order = functools.lru_cache(1)(self._compute_order)

    def _compute_order(self, epoch: int) -> Int[np.ndarray, " items"]:
        """Returns an epoch's order of a stream's chunks, or of the examples in memory."""
        source = self._source
        count = len(source.sizes) if isinstance(source, TrialStream) else count_examples(source)
        return make_numpy_generator(jax.random.fold_in(self._key, epoch)).permutation(count)

    def _load_window(self, window_index: int) -> Examples:
        epoch, index_in_epoch = divmod(window_index, self.count)
        start = index_in_epoch * self.size
        stop = start + self.size
        if not isinstance(self._source, TrialStream):
            if self.count == 1:
                return self._source
            return take_rows(self._source, np.sort(self._get_order(epoch)[start:stop]))

        parts = []
        chunk_start = 0
        for chunk_index in self._get_order(epoch):
            chunk_stop = chunk_start + self._source.sizes[chunk_index]
            if max(chunk_start, start) < min(chunk_stop, stop):
                examples = extract_examples(self._model, self._source.read(chunk_index))
                rows = slice(max(start - chunk_start, 0), stop - chunk_start)
                parts.append(take_rows(examples, rows))
            chunk_start = chunk_stop
        return concatenate_rows(parts)

    def iterate_range(self, start: int, stop: int) -> Iterator[Examples]:
        """Yields the windows from `start` to `stop`, counted across epochs, with prefetching."""
        return prefetch_map(self._load_window, range(start, stop))
