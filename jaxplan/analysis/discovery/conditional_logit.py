"""Conditional logit models, which add weighted features to a model's log probabilities."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxplan.inference.optimizers import newton
from jaxplan.inference.optimizers.objective import Quadratic, build_normal_cost

FOLD_COUNT = 5
_CHUNK_SIZE = 512
_TOLERANCE = 0.01
# Added to a probability so that its logarithm is finite.
_MIN_PROBABILITY = np.float32(1e-30)
# Keeps `exp` from overflowing in float32 when the optimizer tries a very large step.
_MAX_LOGIT_SHIFT = 40


class LogitFit(NamedTuple):
    """The weights that were fitted without each fold, and the probabilities that they give."""

    weights: Float[np.ndarray, "folds features"]
    probabilities: Float[np.ndarray, "folds moves 36"]


def _reweight_probabilities(
    probabilities: Float[np.ndarray, "moves 36"],
    features: Float[np.ndarray, "features moves 36"],
    weights: Float[np.ndarray, " features"],
) -> Float[np.ndarray, "moves 36"]:
    """Multiplies `probabilities` by `exp(weights @ features)`, and normalizes each row."""
    logit_shifts = np.tensordot(weights.astype(np.float32), features, 1)
    unnormalized = probabilities * np.exp(logit_shifts.clip(-_MAX_LOGIT_SHIFT, _MAX_LOGIT_SHIFT))
    return unnormalized / np.einsum("ns->n", unnormalized)[:, None]


@dataclasses.dataclass(frozen=True)
class ConditionalLogit:
    """A cross-validated conditional logit model of a set of moves.

    Probabilities have a leading axis of `FOLD_COUNT`, since the weights that are fitted without
    each fold give different probabilities. Features and probabilities are float32.

    Attributes:
        action: The square that was played on each move.
        fold: The fold of each move, from 0.
    """

    action: Int[np.ndarray, " moves"]
    fold: Int[np.ndarray, " moves"]

    def _compute_nll(
        self,
        base_probabilities: Float[np.ndarray, "folds moves 36"],
        features: Float[np.ndarray, "features moves 36"],
        active_rows: Int[np.ndarray, " active_moves"],
        weights: Float[np.ndarray, "points features"],
        held_out_folds: Int[np.ndarray, " points"],
    ) -> Quadratic:
        """Returns the summed training NLL, with its gradient and Hessian, at rows of `weights`.

        Args:
            base_probabilities: The probabilities before reweighting.
            features: The value of each feature for each square.
            active_rows: The indices of the moves with a nonzero feature. The NLL of the other
                moves does not depend on `weights`.
            weights: The points at which to evaluate the NLL.
            held_out_folds: The fold that each point excludes from its training moves.
        """
        total = Quadratic.zeros(*weights.shape)
        for rows in np.array_split(active_rows, len(active_rows) // _CHUNK_SIZE + 1):
            chunk_features = features.take(rows, axis=1)
            flat_features = chunk_features.reshape(len(chunk_features), -1)
            played_index = (np.arange(len(rows)), self.action[rows])
            observed_features = chunk_features[:, *played_index]
            for point_index, fold in enumerate(held_out_folds):
                is_training = self.fold[rows] != fold
                probabilities = _reweight_probabilities(
                    base_probabilities[fold, rows], chunk_features, weights[point_index]
                )
                played_probabilities = probabilities[played_index][is_training] + _MIN_PROBABILITY
                total.value[point_index] -= np.log(played_probabilities, dtype=float).sum()

                # The gradient is E[f] - f(played), and the Hessian is E[f f'] - E[f] E[f]'.
                weighted_features = chunk_features * (probabilities * is_training[:, None])
                expected_features = np.einsum("kns->kn", weighted_features)
                residuals = expected_features - observed_features * is_training
                second_moment = weighted_features.reshape(flat_features.shape) @ flat_features.T
                total.gradient[point_index] += residuals.sum(axis=1)
                total.hessian[point_index] += second_moment
                total.hessian[point_index] -= expected_features @ expected_features.T
        return total

    def fit_weights(
        self,
        base_probabilities: Float[np.ndarray, "folds moves 36"],
        features: Float[np.ndarray, "features moves 36"],
        prior_stds: Float[np.ndarray, " features"],
    ) -> LogitFit:
        """Fits the weights of `features` without each fold, under zero-mean normal priors."""
        active_rows = np.flatnonzero(features.any(axis=(0, 2)))
        objective = functools.partial(self._compute_nll, base_probabilities, features, active_rows)
        prior = build_normal_cost(np.zeros(len(prior_stds)), prior_stds)
        initial_weights = np.zeros((FOLD_COUNT, len(prior_stds)))
        folds = np.arange(FOLD_COUNT)
        bounds: Any = (-np.inf, np.inf)
        weights = newton.minimize(objective, prior, initial_weights, folds, bounds, _TOLERANCE).x
        probabilities = [
            _reweight_probabilities(base_probabilities[fold], features, weights[fold])
            for fold in folds
        ]
        return LogitFit(weights, np.stack(probabilities))

    def compute_gains(
        self,
        base_probabilities: Float[np.ndarray, "folds moves 36"],
        new_probabilities: Float[np.ndarray, "folds moves 36"],
    ) -> Float[np.ndarray, " moves"]:
        """Returns each move's increase in log probability, under the fit that held it out."""
        held_out_index = (self.fold, np.arange(len(self.fold)), self.action)
        numerator = new_probabilities[held_out_index] + _MIN_PROBABILITY
        denominator = base_probabilities[held_out_index] + _MIN_PROBABILITY
        return np.log(numerator / denominator, dtype=float)
