"""Dividing a discovery's held-out gain among its terms, by adding them one at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplan.analysis.discovery import mixed_logit
from jaxplan.analysis.discovery.families.interface import Family
from jaxplan.analysis.discovery.selection import (
    TrialFeatures,
    get_temperature_feature,
)
from jaxplan.core.combinators.terms import Term
from jaxplan.core.trials import Trials

# The standard deviation across participants of the weight of the baseline's own predictions.
_TEMPERATURE_STD = 0.1


class PredictedTrials(NamedTuple):
    """Some trials, with the baseline's log probabilities for them."""

    trials: Trials
    log_probs: Float[np.ndarray, "trials actions"]


def build_design(
    family: Family, terms: Sequence[Term], predicted: PredictedTrials
) -> tuple[mixed_logit.Choices, list[np.ndarray], np.ndarray]:
    """Returns the choices, the columns in units of the terms' `scale`, and the trials' indices."""
    features = TrialFeatures(family, predicted.trials)
    choices = features.make_choices(predicted.log_probs)
    products = features.compute_products([term.product for term in terms])
    columns = [term.scale * values for term, values in zip(terms, products, strict=True)]
    return choices, [get_temperature_feature(choices), *columns], features.rows


def get_stds(terms: Sequence[Term]) -> Float[np.ndarray, " columns"]:
    """Returns the standard deviation across participants of each weight of `build_design`."""
    return np.array([_TEMPERATURE_STD, *(term.individual for term in terms)])


def iterate_nested_scores(
    family: Family, terms: Sequence[Term], training: PredictedTrials, test: PredictedTrials
) -> Iterator[Float[np.ndarray, " trials"]]:
    """Yields the test trials' log likelihoods without `terms`, and then after adding each.

    Each model is a mixed logit on top of the baseline's predictions, and is fitted to `training`.
    """
    choices, columns, _ = build_design(family, terms, training)
    test_choices, test_columns, test_rows = build_design(family, terms, test)
    stds = get_stds(terms)
    weights = mixed_logit.Weights(np.zeros(0), np.zeros((choices.participant_count, 0)))
    for count in range(1, len(columns) + 1):
        weights = mixed_logit.fit_weights(choices, columns[:count], stds[:count], weights.pad(1))
        table = mixed_logit.compute_log_probs(test_choices, test_columns[:count], weights.total)
        values = np.zeros(len(test.trials))
        values[test_rows] = table[test_choices.action, np.arange(len(test_rows))]
        yield values
