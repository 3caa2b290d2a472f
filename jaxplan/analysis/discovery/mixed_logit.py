"""A conditional logit with shared and per-participant weights, on top of a model's predictions.

Selection runs in this model, because one expansion of its likelihood values every change of its
structure. The expansion is Gaussian, so the weights of the participants integrate out exactly.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxplan.inference.hierarchical.linear_model import Sites

# The prior standard deviation of a shared weight, for a feature whose typical magnitude is 1.
PRIOR_STD = 3.0
_MAX_CHUNK_ELEMENTS = 8192
_MIN_LOGIT = -25
_MAX_ITERATIONS = 30
_TOLERANCE = 0.5


class Choices(NamedTuple):
    """The trials that a conditional logit explains, sorted by participant.

    Attributes:
        log_probs: The log probabilities before any feature is added.
        action: The recorded action.
        participant: The participant's index, which is below `participant_count`.
        participant_count: The number of rows of weights.
    """

    log_probs: Float[np.ndarray, "actions trials"]
    action: Int[np.ndarray, " trials"]
    participant: Int[np.ndarray, " trials"]
    participant_count: int

    def iterate_chunks(self) -> Iterator[tuple[int, slice]]:
        """Yields a participant and a range of that participant's trials, which fits in a cache."""
        size = _MAX_CHUNK_ELEMENTS // len(self.log_probs)
        starts = np.searchsorted(self.participant, np.arange(self.participant_count + 1))
        for participant in range(self.participant_count):
            for start in range(starts[participant], starts[participant + 1], size):
                yield participant, slice(start, min(start + size, starts[participant + 1]))


class Chunk(NamedTuple):
    """Some trials of one participant, under that participant's weights.

    Attributes:
        log_probs: The log probability of each action.
        probabilities: Its exponential.
        features: The features, less their expectations.
    """

    log_probs: Float[np.ndarray, "actions trials"]
    probabilities: Float[np.ndarray, "actions trials"]
    features: Float[np.ndarray, "features actions trials"]


def stack_features(
    features: Sequence[np.ndarray], rows: slice
) -> Float[np.ndarray, "features ... trials"]:
    """Returns a range of trials of all `features`, in one array."""
    return np.stack([feature[..., rows] for feature in features], dtype=np.float32)


def center_features(
    features: Float[np.ndarray, "features actions trials"],
    probabilities: Float[np.ndarray, "actions trials"],
) -> Float[np.ndarray, "features actions trials"]:
    """Subtracts each feature's expectation on each trial, in place, and returns `features`."""
    features -= np.einsum("fat,at->ft", features, probabilities)[:, None]
    return features


def evaluate_chunk(
    choices: Choices,
    features: Sequence[np.ndarray],
    weights: Float[np.ndarray, " features"],
    rows: slice,
) -> Chunk:
    """Returns the predictions for the trials `rows`, all under the same `weights`."""
    values = stack_features(features, rows)
    logits = choices.log_probs[:, rows] + np.tensordot(weights.astype(np.float32), values, 1)
    logits -= logits.max(axis=0)
    # The floor keeps subnormal numbers, which are slow, out of all products.
    unnormalized = np.exp(np.maximum(logits, _MIN_LOGIT))
    totals = unnormalized.sum(axis=0)
    probabilities = unnormalized / totals
    return Chunk(logits - np.log(totals), probabilities, center_features(values, probabilities))


def compute_log_probs(
    choices: Choices,
    features: Sequence[np.ndarray],
    weights: Float[np.ndarray, "participants features"],
) -> Float[np.ndarray, "actions trials"]:
    """Returns the log probability of each action."""
    return np.hstack(
        [
            evaluate_chunk(choices, features, weights[participant], rows).log_probs
            for participant, rows in choices.iterate_chunks()
        ]
    )


def expand_likelihood(
    choices: Choices,
    features: Sequence[np.ndarray],
    weights: Float[np.ndarray, "participants features"],
) -> tuple[float, Sites]:
    """Returns the log likelihood, and each participant's second-order expansion at `weights`."""
    log_likelihood = 0.0
    gradient = np.zeros_like(weights)
    precision = np.zeros((*weights.shape, len(features)))
    for participant, rows in choices.iterate_chunks():
        chunk = evaluate_chunk(choices, features, weights[participant], rows)
        actions = choices.action[rows]
        chosen = actions, np.arange(len(actions))
        log_likelihood += chunk.log_probs[chosen].sum(dtype=float)
        gradient[participant] += chunk.features[:, *chosen].sum(axis=1, dtype=float)
        factors = (chunk.features * np.sqrt(chunk.probabilities)).reshape(len(features), -1)
        precision[participant] += factors @ factors.T
    return log_likelihood, Sites(precision, gradient + np.matvec(precision, weights))


def compute_removal_losses(
    choices: Choices,
    features: Sequence[np.ndarray],
    weights: Float[np.ndarray, "participants features"],
) -> Float[np.ndarray, " features"]:
    """Returns the exact loss in log likelihood if each weight alone is set to 0."""
    losses = np.zeros(len(features))
    for participant, rows in choices.iterate_chunks():
        chunk = evaluate_chunk(choices, features, weights[participant], rows)
        shifts = weights[participant, :, None, None].astype(np.float32) * chunk.features
        ratios = np.exp(np.clip(-shifts, _MIN_LOGIT, -_MIN_LOGIT))
        actions = choices.action[rows]
        losses += shifts[:, actions, np.arange(len(actions))].sum(axis=1)
        losses += np.log(np.einsum("fat,at->ft", ratios, chunk.probabilities)).sum(axis=1)
    return losses


def integrate_weight(sites: Sites, index: int, std: float) -> Sites:
    """Returns `sites` with each participant's deviation in one weight integrated out."""
    column = sites.precision[:, index]
    gain = column / (std**-2 + column[:, [index]])
    return Sites(
        sites.precision - gain[:, :, None] * column[:, None, :],
        sites.shift - gain * sites.shift[:, [index]],
    )


def integrate_weights(sites: Sites, stds: Float[np.ndarray, " features"]) -> Sites:
    """Returns `sites` with all deviations integrated out. A shared weight's `stds` entry is 0."""
    for index in np.flatnonzero(stds).tolist():
        sites = integrate_weight(sites, index, stds[index])
    return sites


def sum_sites(sites: Sites) -> tuple[Float[np.ndarray, "size size"], Float[np.ndarray, " size"]]:
    """Returns the posterior precision and shift of the shared weights, given integrated `sites`."""
    prior_precision = np.eye(sites.shift.shape[1]) / PRIOR_STD**2
    return sites.precision.sum(axis=0) + prior_precision, sites.shift.sum(axis=0)


class Weights(NamedTuple):
    """The shared part of each weight, and each participant's `deviations` from it."""

    shared: Float[np.ndarray, " features"]
    deviations: Float[np.ndarray, "participants features"]

    @property
    def total(self) -> Float[np.ndarray, "participants features"]:
        """Each participant's weights."""
        return self.shared + self.deviations

    def pad(self, count: int) -> Weights:
        """Returns these weights, followed by `count` that are 0."""
        return Weights(
            np.pad(self.shared, (0, count)), np.pad(self.deviations, [(0, 0), (0, count)])
        )


def solve_weights(sites: Sites, stds: Float[np.ndarray, " features"]) -> Weights:
    """Returns the posterior mode under Gaussian `sites`."""
    integrated = integrate_weights(sites, stds)
    shared = np.linalg.solve(*sum_sites(integrated))
    return Weights(shared, stds**2 * (integrated.shift - integrated.precision @ shared))


def fit_weights(
    choices: Choices,
    features: Sequence[np.ndarray],
    stds: Float[np.ndarray, " features"],
    start: Weights,
) -> Weights:
    """Returns the posterior mode, by Newton's method with step halving.

    Args:
        choices: The trials.
        features: The values of each feature, for each action and trial.
        stds: The standard deviation of each weight across participants, or 0 for a shared one.
        start: The weights at which to start.
    """
    precisions = np.divide(1, stds**2, out=np.zeros_like(stds), where=stds > 0)
    candidate = start._replace(deviations=start.deviations * (stds > 0))
    # A `start` that is worse than no weights at all is halved until it is better.
    best = Weights._make(map(np.zeros_like, start))
    best_objective = choices.log_probs[choices.action, np.arange(len(choices.action))].sum(
        dtype=float
    )
    best_objective -= 2 * _TOLERANCE
    for _ in range(_MAX_ITERATIONS):
        log_likelihood, sites = expand_likelihood(choices, features, candidate.total)
        penalty = (candidate.shared**2).sum() / PRIOR_STD**2
        penalty += (precisions * candidate.deviations**2).sum()
        improvement = log_likelihood - penalty / 2 - best_objective
        if abs(improvement) < _TOLERANCE:
            return candidate
        if improvement > 0:
            best = candidate
            best_objective = log_likelihood - penalty / 2
            candidate = solve_weights(sites, stds)
        else:
            candidate = Weights._make(
                (old + new) / 2 for old, new in zip(best, candidate, strict=True)
            )
    return best
