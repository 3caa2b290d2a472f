"""Score tests of every product of a feature and a gate, in one pass over the trials.

A product's statistics are sums over trials of a term of the feature times a term of the gate, so
matrix products give them all without forming any product.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplan.analysis.discovery.mixed_logit import (
    PRIOR_STD,
    Choices,
    center_features,
    evaluate_chunk,
    stack_features,
)

# The standard deviations across participants that are tried, for a feature of magnitude 1.
STD_GRID = 0.05 * 2 ** np.arange(0, 6.5, 0.5)


class Gains(NamedTuple):
    """Each candidate's approximate gain in log likelihood, if it is added to the current model.

    Attributes:
        shared: The gain with one weight for all participants.
        individual: The further gain in marginal likelihood with a weight for each.
        reference: The value of `shared` if the data had the reference's probabilities.
    """

    shared: Float[np.ndarray, "features gates"]
    individual: Float[np.ndarray, "features gates"]
    reference: Float[np.ndarray, "features gates"]


def compute_variance_gains(
    scores: Float[np.ndarray, "participants ..."],
    information: Float[np.ndarray, "participants ..."],
) -> Float[np.ndarray, "stds ..."]:
    """Returns the log Bayes factor of each of `STD_GRID` against 0, for Gaussian likelihoods."""
    return np.array(
        [
            (scores**2 / (std**-2 + information) - np.log1p(std**2 * information)).sum(axis=0) / 2
            for std in STD_GRID.tolist()
        ]
    )


class Screen(NamedTuple):
    """The trials on which candidates are screened.

    Attributes:
        choices: The trials.
        features: Each feature's values, for each action and trial.
        gates: Each gate's values. The first is 1 on every trial.
        scales: The typical magnitude of each product.
        reference: The probabilities of a better model, or `None`.
    """

    choices: Choices
    features: Sequence[np.ndarray]
    gates: Sequence[np.ndarray]
    scales: Float[np.ndarray, "features gates"]
    reference: Float[np.ndarray, "actions trials"] | None

    def estimate_gains(
        self, selected: Sequence[np.ndarray], weights: Float[np.ndarray, "participants selected"]
    ) -> Gains:
        """Returns the gains over the model that has the features `selected`, with `weights`."""
        shape = self.scales.shape
        participants, participant_rank = np.unique(self.choices.participant, return_inverse=True)
        scores = np.zeros((len(participants), *shape), np.float32)
        information = np.zeros_like(scores)
        reference_scores = np.zeros(shape)
        cross_information = np.zeros((*shape, len(selected)))
        selected_information = np.eye(len(selected)) / PRIOR_STD**2
        for participant, rows in self.choices.iterate_chunks():
            chunk = evaluate_chunk(self.choices, selected, weights[participant], rows)
            features = center_features(stack_features(self.features, rows), chunk.probabilities)
            gates = stack_features(self.gates, rows)
            actions = self.choices.action[rows]
            rank = participant_rank[rows.start]
            scores[rank] += features[:, actions, np.arange(len(actions))] @ gates.T
            variances = np.einsum("fat,fat,at->ft", features, features, chunk.probabilities)
            information[rank] += variances @ (gates**2).T
            if self.reference is not None:
                means = np.einsum("fat,at->ft", features, self.reference[:, rows])
                reference_scores += means @ gates.T

            weighted = chunk.features * chunk.probabilities
            selected_information += np.tensordot(weighted, chunk.features, ([1, 2], [1, 2]))
            gated = gates[:, None, None] * weighted
            cross_information += np.tensordot(features, gated, ([1, 2], [2, 3]))

        scores /= self.scales
        information /= self.scales**2
        cross_information /= self.scales[..., None]
        total_information = information.sum(axis=0, dtype=float) + PRIOR_STD**-2
        # The selected weights would adapt to a candidate, which absorbs part of its information.
        absorbed = np.vecdot(
            cross_information, cross_information @ np.linalg.inv(selected_information)
        )
        efficient_information = np.maximum(total_information - absorbed, 0.01 * total_information)
        total_scores = scores.sum(axis=0, dtype=float)
        residual_scores = scores - information * np.float32(total_scores / total_information)
        return Gains(
            shared=total_scores**2 / (2 * efficient_information),
            individual=compute_variance_gains(residual_scores, information).max(axis=0),
            reference=(reference_scores / self.scales) ** 2 / (2 * efficient_information),
        )
