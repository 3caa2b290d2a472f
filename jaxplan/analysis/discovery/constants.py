"""Fitting the constants of selected terms, such as their rates, by the Gauss-Newton method."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxplan.analysis.discovery import mixed_logit
from jaxplan.analysis.discovery.attribution import PredictedTrials, build_design, get_stds
from jaxplan.analysis.discovery.families.interface import Family
from jaxplan.core.combinators.terms import Factor, Term

_MAX_ITERATIONS = 4
_FINITE_DIFFERENCE_STEP = 0.25
_MAX_STEP = 0.5


def _shift_term(family: Family, term: Term, steps: Mapping[Factor, float]) -> Term:
    feature, *gates = (family.shift_constants(factor, steps) for factor in term.product.factors)
    return dataclasses.replace(term, expression=math.prod(gates, start=feature))


def fit_constants(family: Family, terms: Sequence[Term], training: PredictedTrials) -> list[Term]:
    """Returns `terms` with the constants and the weights that best improve on some predictions."""
    best_terms = terms = list(terms)
    best_log_likelihood = -np.inf
    stds = get_stds(terms)
    shared_weights = np.array([0, *(term.weight / term.scale for term in terms)])
    participant_count = len(training.trials.labels["participant"])
    weights = mixed_logit.Weights(shared_weights, np.zeros((participant_count, len(stds))))
    for _ in range(_MAX_ITERATIONS):
        constants = family.list_constants([f for term in terms for f in term.product.factors])
        if not constants:
            break
        # Each of these has one constant of one term shifted.
        shifted_terms = {
            (constant, index): _shift_term(family, term, {constant: _FINITE_DIFFERENCE_STEP})
            for index, term in enumerate(terms, start=1)
            for constant in family.list_constants(term.product.factors)
        }
        choices, all_columns, _ = build_design(family, [*terms, *shifted_terms.values()], training)
        columns = all_columns[: len(stds)]
        weights = mixed_logit.fit_weights(choices, columns, stds, weights)

        derivatives = {constant: np.zeros_like(columns[0]) for constant in constants}
        for (constant, index), shifted in zip(shifted_terms, all_columns[len(stds) :], strict=True):
            trial_weights = weights.total[choices.participant, index] / _FINITE_DIFFERENCE_STEP
            derivatives[constant] += trial_weights * (shifted - columns[index])
        log_likelihood, sites = mixed_logit.expand_likelihood(
            choices, [*columns, *derivatives.values()], weights.pad(len(constants)).total
        )
        if log_likelihood < best_log_likelihood:
            break
        best_log_likelihood = log_likelihood
        best_terms = [
            dataclasses.replace(term, weight=float(f"{weight * term.scale:.2g}"))
            for term, weight in zip(terms, weights.shared[1:], strict=True)
        ]
        solution = mixed_logit.solve_weights(sites, np.pad(stds, (0, len(constants))))
        steps = solution.shared[len(stds) :].clip(-_MAX_STEP, _MAX_STEP)
        terms = [
            _shift_term(family, term, dict(zip(constants, steps, strict=True))) for term in terms
        ]
    return best_terms
