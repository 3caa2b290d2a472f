"""Reducing the simulation noise in held-out scores, and estimating the noise that remains."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplan.inference.likelihood.scoring import Likelihood
from jaxplan.inference.results import CrossValidation

# A comparison scores each model at most this many times.
_MAX_REPLICATE_COUNT = 8


class HeldOutScores(NamedTuple):
    """The held-out log likelihoods of several models.

    Attributes:
        likelihoods: Each model's mean over its replicates, by the model's name.
        covariance: The covariance of the simulation noise in those means, with the models in the
            order of `likelihoods`.
    """

    likelihoods: dict[str, Likelihood]
    covariance: Float[np.ndarray, "trials models models"]


def _average_likelihoods(replicates: list[Likelihood]) -> Likelihood:
    """Returns the mean of independent `replicates`, with the variance of that mean."""
    mean = np.mean([replicate.value for replicate in replicates], axis=0)
    variance = np.mean([replicate.variance for replicate in replicates], axis=0) / len(replicates)
    return Likelihood(mean, variance, np.asarray(replicates[0].scored))


def _average_replicates(replicates_by_model: Mapping[str, list[Likelihood]]) -> HeldOutScores:
    """Returns each model's mean likelihood, and the covariance of the noise in those means."""
    likelihoods = {
        name: _average_likelihoods(replicates) for name, replicates in replicates_by_model.items()
    }
    variances = np.transpose([likelihood.variance for likelihood in likelihoods.values()])
    covariance = variances[:, :, None] * np.eye(len(likelihoods))
    replicate_count = max(map(len, replicates_by_model.values()))
    if replicate_count == 1:
        return HeldOutScores(likelihoods, covariance)

    # Models that were scored with one key have correlated noise, which only replicates can measure.
    values_by_model_index = {
        model_index: [replicate.value for replicate in replicates]
        for model_index, replicates in enumerate(replicates_by_model.values())
        if len(replicates) == replicate_count
    }
    model_indices = np.array(list(values_by_model_index))
    values = np.array(list(values_by_model_index.values()))
    deviations = np.moveaxis(values - values.mean(axis=1, keepdims=True), -1, 0)
    sample_covariance = deviations @ deviations.mT / (replicate_count * (replicate_count - 1))
    covariance[:, model_indices[:, None], model_indices] = sample_covariance
    return HeldOutScores(likelihoods, covariance)


def iterate_scores(results: Mapping[str, CrossValidation | Likelihood]) -> Iterator[HeldOutScores]:
    """Yields the scores in `results`, and then scores with twice as many replicates each time.

    Only a `CrossValidation` whose likelihood is simulated can be scored again.
    """
    initial_replicates = {
        name: result.sample_likelihoods(1) if isinstance(result, CrossValidation) else [result]
        for name, result in results.items()
    }
    yield _average_replicates(initial_replicates)

    simulated_results = {
        name: result
        for name, result in results.items()
        if isinstance(result, CrossValidation) and np.any(initial_replicates[name][0].variance)
    }
    replicate_count = 2
    while simulated_results and replicate_count <= _MAX_REPLICATE_COUNT:
        new_replicates = {
            name: result.sample_likelihoods(replicate_count)
            for name, result in simulated_results.items()
        }
        yield _average_replicates(initial_replicates | new_replicates)
        replicate_count *= 2
