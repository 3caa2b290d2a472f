"""The network ceiling of a discovery: an ensemble whose members validate on different trials."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.analysis.discovery.holdout import sample_heldout_trials, select_trials
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import Likelihood, log_probs, score_table
from jaxplan.inference.training.loop import train

_VALIDATION_FOLD_COUNT = 12
_MIN_PROBABILITY = 1e-30


class Ceiling(NamedTuple):
    """The predictions of an ensemble of networks.

    Attributes:
        probabilities: The predictions for the training trials.
        validation: The likelihood of the training trials on which a member was validated, each
            under that member.
        likelihood: The likelihood of the test trials.
        individual_count: The size of a participant's embeddings.
        shared_count: The number of the other weights.
    """

    probabilities: Float[np.ndarray, "trials actions"]
    validation: Likelihood
    likelihood: Likelihood
    individual_count: int
    shared_count: int

    def get_reference(self, model_likelihood: Likelihood) -> np.ndarray | None:
        """Returns `probabilities` if the network predicts better than a model, or else `None`."""
        is_validated = self.validation.scored
        is_better = self.validation.nll < -model_likelihood.value[is_validated].mean()
        return self.probabilities if is_better else None


def train_ceiling(
    network: Model, member_count: int, training: Trials, test: Trials, key: Array
) -> Ceiling:
    """Trains `network` on `training` several times, and averages its predictions."""
    validation_values = np.zeros(len(training))
    is_validated = np.zeros(len(training), bool)
    training_tables = []
    test_tables = []
    for member_key in jax.random.split(key, member_count):
        mask = sample_heldout_trials(network, training, _VALIDATION_FOLD_COUNT, member_key)
        subsets = select_trials(training, ~mask), select_trials(training, mask)
        params = train(network, *subsets, key=member_key).params
        table = log_probs(network, params, training)
        validation_values[mask] = score_table(table, training).value[mask]
        is_validated |= mask & training.scored
        training_tables.append(np.exp(table))
        test_tables.append(np.exp(log_probs(network, params, test)))

    shapes = dict(get_parameter_shapes(network))
    _, embedding_size = shapes.pop("people", (0, 0))
    return Ceiling(
        probabilities=np.mean(training_tables, axis=0),
        validation=Likelihood(validation_values, np.zeros(len(training)), is_validated),
        likelihood=score_table(np.log(np.mean(test_tables, axis=0) + _MIN_PROBABILITY), test),
        individual_count=member_count * embedding_size,
        shared_count=member_count * sum(int(np.prod(shape)) for shape in shapes.values()),
    )
