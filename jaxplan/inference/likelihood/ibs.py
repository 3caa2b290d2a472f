"""Inverse binomial sampling (van Opheusden, Acerbi and Ma, 2020).

Each trial has its own sequence of draws, so the result does not depend on how many draws are made
at a time. If the r-th draw that matches the recorded action is draw number N, then
digamma(r) - digamma(N) is the unbiased estimate of log p with the least variance. That variance is
about (1 - p) / r, against up to 1.64 / r for the mean of r separate estimates with one match each.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy.special import digamma, polygamma

from jaxplan.core.errors import InputError
from jaxplan.inference.partitions import rank_within_runs
from jaxplan.inference.simulation.sampling import DrawRequests, Sampler
from jaxplan.runtime.batching import get_min_accelerator_row_count
from jaxplan.runtime.devices import count_fallback_devices, has_accelerator
from jaxplan.runtime.pytrees import take_rows

MAX_TRIALS_PER_CHUNK = 2**15
_MAX_DRAWS_PER_ROUND = 2**15
# A smaller round would cost less than its own overhead.
_MIN_DRAWS_PER_ROUND = 100
# A round makes this fraction of a trial's expected remaining draws. More would often be wasted.
_DRAW_FRACTION = 0.25
# On an accelerator a round lasts as long as its longest draw, so this fraction of a batch is free.
_FREE_BATCH_FRACTION = 1 / 8


class EstimateAbortedError(InputError):
    """An estimate was aborted, because the parameters make the recorded actions too improbable."""


class Estimate(NamedTuple):
    """The log likelihood of each trial, and an unbiased estimate of its variance."""

    value: Float[np.ndarray, " trials"]
    variance: Float[np.ndarray, " trials"]


class DrawOutcomes(NamedTuple):
    """Which draws match the recorded action, and which are candidates, as every match is."""

    is_match: Bool[np.ndarray, " draws"]
    is_candidate: Bool[np.ndarray, " draws"]


def _classify_complete_draws(sampler: Sampler, requests: DrawRequests) -> DrawOutcomes:
    """Makes the requested draws, all of which count as candidates."""
    actions = sampler.draw(np.size(requests.trial), functools.partial(take_rows, requests))
    return DrawOutcomes(actions == requests.target, np.ones(len(actions), bool))


def estimate_from_counts(
    match_count: Int[np.ndarray, " trials"] | int, draw_count: Int[np.ndarray, " trials"]
) -> Estimate:
    """Returns the estimate for trials whose match number `match_count` is draw `draw_count`."""
    value = digamma(match_count) - digamma(draw_count)
    return Estimate(value, polygamma(1, match_count) - polygamma(1, draw_count))


class SamplingState:
    """The progress of inverse binomial sampling on some trials.

    Attributes:
        repeats: The number of matches that each trial needs.
        draw_count: The number of draws that have been made for each trial.
        match_count: The number of matches among those, up to `repeats`.
        last_match_end: The number of draws up to and including the last of those matches.
        candidate_count: The number of candidates, up to the last match of a finished trial.
        sums: The sums of the separate estimates, one from each gap between matches.
    """

    def __init__(self, repeats: Int[np.ndarray, " trials"]) -> None:
        self.repeats = repeats
        self.draw_count = np.zeros(len(repeats), np.int64)
        self.match_count = np.zeros(len(repeats), np.int64)
        self.last_match_end = np.zeros(len(repeats), np.int64)
        self.candidate_count = np.zeros(len(repeats), np.int64)
        self.sums = Estimate(np.zeros(len(repeats)), np.zeros(len(repeats)))

    @property
    def miss_count(self) -> Int[np.ndarray, " trials"]:
        """The number of draws since each trial's latest match."""
        return self.draw_count - self.last_match_end

    def compute_running_nll(self) -> float:
        """Returns the mean NLL per trial if the next draw of each unfinished trial matched."""
        is_unfinished = self.match_count < self.repeats
        open_nll = is_unfinished * (digamma(self.miss_count + 1) - digamma(1))
        return np.mean((open_nll - self.sums.value) / (self.match_count + is_unfinished))

    def allocate_draws(
        self, pending: Int[np.ndarray, " pending"], min_draws: int, max_draws: int
    ) -> tuple[Int[np.ndarray, " draws"], Int[np.ndarray, " draws"]]:
        """Returns the row and the index of each draw of a round, for a prefix of `pending`."""
        draws_per_match = np.maximum(_DRAW_FRACTION * self.draw_count / (self.match_count + 1), 1)
        missing_matches = self.repeats - self.match_count
        counts = np.minimum(missing_matches * draws_per_match, max_draws).astype(np.int64)
        counts *= max(min_draws // counts.sum(), 1)
        pending = pending[np.cumsum(counts[pending]) <= max_draws]
        row = np.repeat(pending, counts[pending])
        draw_index = self.draw_count[row] + rank_within_runs(row)
        self.draw_count[pending] += counts[pending]
        return row, draw_index

    def record_matches(
        self, row: Int[np.ndarray, " matches"], draw_index: Int[np.ndarray, " matches"]
    ) -> None:
        """Adds the estimates from a round's matches, which are grouped by row and in order."""
        end = draw_index + 1
        rank = rank_within_runs(row)
        gap = end - np.where(rank == 0, self.last_match_end[row], np.roll(end, 1))
        is_used = self.match_count[row] + rank < self.repeats[row]
        estimate = estimate_from_counts(1, gap[is_used])
        np.add.at(self.sums.value, row[is_used], estimate.value)
        np.add.at(self.sums.variance, row[is_used], estimate.variance)
        np.add.at(self.match_count, row[is_used], 1)
        np.maximum.at(self.last_match_end, row[is_used], end[is_used])

    def record_candidates(
        self, row: Int[np.ndarray, " candidates"], draw_index: Int[np.ndarray, " candidates"]
    ) -> None:
        """Counts a round's candidates, after its matches have been recorded."""
        is_used = (self.match_count < self.repeats)[row] | (draw_index < self.last_match_end[row])
        self.candidate_count += np.bincount(row[is_used], minlength=len(self.repeats))


def sample_until_matched(
    sampler: Sampler,
    classify_draws: Callable[[Sampler, DrawRequests], DrawOutcomes],
    trial_indices: Int[np.ndarray, " trials"],
    actions: Int[np.ndarray, " trials"],
    repeats: Int[np.ndarray, " trials"],
    max_draws: int,
    max_nll: float | None = None,
) -> SamplingState:
    """Draws for one chunk of trials until each has `repeats` matches."""
    min_round_size = _MIN_DRAWS_PER_ROUND
    # Where the CPU takes the small rounds, no draws are free.
    if has_accelerator() and not count_fallback_devices():
        min_round_size = int(_FREE_BATCH_FRACTION * sampler.batch_size)
    max_round_size = max(
        _MAX_DRAWS_PER_ROUND, sampler.batch_size, 2 * get_min_accelerator_row_count()
    )
    state = SamplingState(repeats)
    while len(pending := np.flatnonzero(state.match_count < repeats)):
        # The trial with the most misses goes first, so that an impossible action is detected early.
        pending = pending[np.argsort(-state.miss_count[pending], kind="stable")]
        slowest = pending[0]
        if state.miss_count[slowest] >= max_draws:
            raise EstimateAbortedError(
                f"The action {actions[slowest]} on trial {trial_indices[slowest]} was never drawn "
                f"in {max_draws:,} tries, so these parameters give it almost no probability. "
                "A lapse_rate of 0.001 or more makes every legal action possible."
            )
        if max_nll is not None and state.compute_running_nll() > max_nll:
            raise EstimateAbortedError(f"The NLL is above {max_nll:g} per trial.")
        row, draw_index = state.allocate_draws(pending, min_round_size, max_round_size)
        requests = DrawRequests(trial_indices[row], draw_index, actions[row])
        is_match, is_candidate = classify_draws(sampler, requests)
        state.record_matches(row[is_match], draw_index[is_match])
        state.record_candidates(row[is_candidate], draw_index[is_candidate])
    return state


def estimate_log_likelihood(
    sampler: Sampler,
    actions: Int[np.ndarray, " trials"],
    repeats: Int[np.ndarray, " trials"],
    max_draws: int,
    max_nll: float | None = None,
    pools_repeats: bool = True,
) -> Estimate:
    """Returns an unbiased estimate of each trial's log likelihood.

    Args:
        sampler: The model's draws.
        actions: The recorded actions.
        repeats: The number of matches to draw for each trial. With 0, the result is 0.
        max_draws: The number of consecutive draws without a match at which to abort.
        max_nll: The running estimate of the mean NLL per trial above which to abort.
        pools_repeats: Whether to estimate from all matches at once. Otherwise the result is the
            mean of one estimate per match, as in the published method, and has a larger variance.

    Raises:
        EstimateAbortedError: If `max_draws` or `max_nll` is reached.
    """
    value = np.zeros(len(actions))
    variance = np.zeros(len(actions))
    scored_indices = np.flatnonzero(repeats)
    for start in range(0, len(scored_indices), MAX_TRIALS_PER_CHUNK):
        chunk = scored_indices[start : start + MAX_TRIALS_PER_CHUNK]
        counts = repeats[chunk]
        state = sample_until_matched(
            sampler, _classify_complete_draws, chunk, actions[chunk], counts, max_draws, max_nll
        )
        if pools_repeats:
            value[chunk], variance[chunk] = estimate_from_counts(counts, state.last_match_end)
        else:
            value[chunk] = state.sums.value / counts
            variance[chunk] = state.sums.variance / np.square(counts, dtype=float)
    return Estimate(value, variance)
