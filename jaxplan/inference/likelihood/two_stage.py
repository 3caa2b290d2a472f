"""Inverse binomial sampling in two stages, for a simulator with a `screen`.

A draw is a candidate if its cheap first stage does not rule out the recorded action. The log
likelihood is log P(candidate) + log P(match | candidate), and each term has an unbiased estimate by
inverse binomial sampling. Only the second needs complete draws, so the first gets more repeats.

A pilot sample of first stages predicts the variance and the cost of each term on each trial, and
the repeats are allocated in proportion to the square root of their ratio. The estimates do not
reuse the pilot, so a poor prediction costs precision, but biases neither them nor their variances.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy.special import spence

from jaxplan.core.components import ScreenedDraw
from jaxplan.core.model import NO_ACTION
from jaxplan.inference.likelihood import ibs
from jaxplan.inference.simulation.sampling import DrawRequests, Sampler
from jaxplan.runtime.pytrees import take_rows

_PILOT_DRAW_COUNT = 24
# The weight, in draws, of the prior that keeps the pilot's proportions away from 0.
_PILOT_PRIOR_WEIGHT = 0.3
# The assumed probability that a draw which needs its second stage matches.
_UNDECIDED_MATCH_PROBABILITY = 0.35
# Repeats are allocated within consecutive blocks of this many trials, whether scored or not, so
# that a trial's estimate does not depend on how the scored trials are divided among jobs.
_ALLOCATION_BLOCK_SIZE = 2048
# A trial gets at least this fraction of the nominal repeats, which limits its variance.
_MIN_REPEAT_FRACTION = 0.25
# The allocation aims at this fraction of the nominal variance, to allow for its own errors.
_VARIANCE_FRACTION = 0.85
# With fewer repeats in all, compiling the first stage takes longer than it saves. With fewer per
# trial, they cannot be reallocated.
_MIN_TOTAL_REPEATS = 8000
_MIN_REPEATS = 3


class _Allocation(NamedTuple):
    """For each trial, the matches to draw, and the candidates to draw beyond those among them."""

    match_count: Int[np.ndarray, " trials"]
    extra_candidate_count: Int[np.ndarray, " trials"]


def is_worthwhile(trial_count: int, repeats: int) -> bool:
    """Returns whether two stages are faster than one, for `trial_count` trials."""
    return repeats >= _MIN_REPEATS and trial_count * repeats >= _MIN_TOTAL_REPEATS


def _screen_requests(sampler: Sampler, requests: DrawRequests) -> ScreenedDraw:
    """Returns the action and the cost from the first stage of each of `requests`."""
    return sampler.screen(np.size(requests.trial), functools.partial(take_rows, requests))


def _classify_first_stages(sampler: Sampler, requests: DrawRequests) -> ibs.DrawOutcomes:
    """Runs only the first stage of `requests`, and counts each candidate as a match."""
    actions, _ = _screen_requests(sampler, requests)
    is_candidate = (actions == requests.target) | (actions == NO_ACTION)
    return ibs.DrawOutcomes(is_candidate, is_candidate)


def _classify_both_stages(sampler: Sampler, requests: DrawRequests) -> ibs.DrawOutcomes:
    """Runs the first stage of `requests`, and completes the draws that it leaves undecided."""
    actions, _ = _screen_requests(sampler, requests)
    is_undecided = actions == NO_ACTION
    if is_undecided.any():
        get_requests = functools.partial(take_rows, take_rows(requests, is_undecided))
        actions[is_undecided] = sampler.draw(int(is_undecided.sum()), get_requests)
    is_match = actions == requests.target
    return ibs.DrawOutcomes(is_match, is_match | is_undecided)


def _allocate_repeats(
    pilot: Sampler,
    trial_indices: Int[np.ndarray, " trials"],
    actions: Int[np.ndarray, " trials"],
    repeats: int,
) -> _Allocation:
    """Returns the cheapest allocation with the total variance of `repeats` separate estimates."""
    row, draw_index = np.divmod(np.arange(len(actions) * _PILOT_DRAW_COUNT), _PILOT_DRAW_COUNT)
    requests = DrawRequests(trial_indices[row], draw_index, actions[row])
    pilot_actions, pilot_costs = _screen_requests(pilot, requests)

    def estimate_proportion(is_event: Bool[np.ndarray, " draws"]) -> Float[np.ndarray, " trials"]:
        event_count = np.bincount(row, is_event) + _PILOT_PRIOR_WEIGHT / 3
        return event_count / (_PILOT_DRAW_COUNT + _PILOT_PRIOR_WEIGHT)

    p_undecided = estimate_proportion(pilot_actions == NO_ACTION)
    p_certain = estimate_proportion(pilot_actions == requests.target)
    p_candidate = p_certain + p_undecided
    p_match = p_certain + _UNDECIDED_MATCH_PROBABILITY * p_undecided
    second_stage_cost = np.bincount(row, pilot_costs) / _PILOT_DRAW_COUNT

    # Row 0 is per candidate and row 1 per match. A cost is in units of one first stage.
    variances = np.stack([1 - p_candidate, 1 - p_match / p_candidate])
    costs = np.stack([1 / p_candidate, (1 + p_undecided * second_stage_cost) / p_match])
    # The variance of a separate estimate with one match is the dilogarithm of 1 - p.
    target_variance = _VARIANCE_FRACTION * spence(p_match).sum() / repeats
    counts = np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() / target_variance
    match_count = np.maximum(counts[1], max(_MIN_REPEAT_FRACTION * repeats, 1)).round()
    extra_count = np.maximum(counts[0] - match_count * p_candidate / p_match, 0).round()
    return _Allocation(match_count.astype(np.int64), extra_count.astype(np.int64))


def estimate_log_likelihood(
    sampler: Sampler,
    actions: Int[np.ndarray, " trials"],
    is_scored: Bool[np.ndarray, " trials"],
    repeats: int,
    max_draws: int,
) -> ibs.Estimate:
    """Returns an unbiased estimate of each trial's log likelihood.

    Args:
        sampler: The draws of a model with a `screen`.
        actions: The recorded actions.
        is_scored: The trials to estimate. The result for the others is 0.
        repeats: The number of separate repeats per trial whose total variance is aimed at.
        max_draws: The number of consecutive draws without a match at which to abort.

    Raises:
        EstimateAbortedError: If `max_draws` is reached.
    """
    pilot, matching, extending = (
        dataclasses.replace(sampler, key=key) for key in jax.random.split(sampler.key, 3)
    )
    allocation = _Allocation(*np.zeros((2, len(actions)), np.int64))
    scored_indices = np.flatnonzero(is_scored)
    for block_index in np.unique(scored_indices // _ALLOCATION_BLOCK_SIZE):
        start = int(block_index) * _ALLOCATION_BLOCK_SIZE
        block = np.arange(start, min(start + _ALLOCATION_BLOCK_SIZE, len(actions)))
        block_allocation = _allocate_repeats(pilot, block, actions[block], repeats)
        for counts, block_counts in zip(allocation, block_allocation, strict=True):
            counts[block] = block_counts

    estimate = ibs.Estimate(*np.zeros((2, len(actions))))
    for start in range(0, len(scored_indices), ibs.MAX_TRIALS_PER_CHUNK):
        chunk = scored_indices[start : start + ibs.MAX_TRIALS_PER_CHUNK]
        match_count, extra_count = take_rows(allocation, chunk)
        complete = ibs.sample_until_matched(
            matching, _classify_both_stages, chunk, actions[chunk], match_count, max_draws
        )
        extra = ibs.sample_until_matched(
            extending, _classify_first_stages, chunk, actions[chunk], extra_count, max_draws
        )
        # The gaps between candidates are independent of which ones match, so both terms use them.
        first_term = ibs.estimate_from_counts(
            complete.candidate_count + extra_count, complete.last_match_end + extra.last_match_end
        )
        second_term = ibs.estimate_from_counts(match_count, complete.candidate_count)
        estimate.value[chunk] = first_term.value + second_term.value
        estimate.variance[chunk] = first_term.variance + second_term.variance
    return estimate
