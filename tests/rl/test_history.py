"""Features of a learner's history, against their definitions as sums over the past."""

import math

import numpy as np
import pytest
from scipy import special

import jaxplan
from jaxplan import InputError, Term, rl
from jaxplan.analysis.discovery.families.choices import ChoiceFamily
from jaxplan.rl import history as h


def make_trials(seed):
    """Returns interleaved blocks of unequal length, with missed trials."""
    generator = np.random.default_rng(seed)
    actions = generator.choice([-1, 0, 1, 2], 120, p=[0.1, 0.5, 0.3, 0.1])
    rewards = np.where(actions < 0, np.nan, generator.integers(-1, 3, 120))
    return jaxplan.make_trials(
        rl.Cue(generator.integers(2, size=120)),
        actions,
        rewards,
        participant=generator.integers(2, size=120),
        block=generator.choice(2, 120, p=[0.8, 0.2]),
    )


def count_trailing(flags):
    return next((index for index, flag in enumerate(reversed(flags)) if not flag), len(flags))


def compute_prediction_errors(past):
    return [
        reward - np.mean([r for s, a, r in past[:index] if (s, a) == (stimulus, action)] or [0])
        for index, (stimulus, action, reward) in enumerate(past)
    ]


def sum_discounted(values, rate):
    return sum(rate * (1 - rate) ** age * value for age, value in enumerate(reversed(values)))


# Each function takes the block's earlier (stimulus, action, reward), the stimulus and an option.
DEFINITIONS = {
    h.Option(2): lambda past, s, o: o == 2,
    h.Trace(h.reward, 0.3): lambda past, s, o: sum_discounted(
        [r * (a == o) for _, a, r in past], 0.3
    ),
    h.Average(h.no_reward, 0.4, by_stimulus=True): lambda past, s, o: sum_discounted(
        [r <= 0 for cue, a, r in past if (cue, a) == (s, o)], 0.4
    ),
    h.Average(h.prediction_error, 0.5): lambda past, s, o: sum_discounted(
        [e for e, (_, a, _) in zip(compute_prediction_errors(past), past, strict=True) if a == o],
        0.5,
    ),
    h.Lag(h.switch, 2): lambda past, s, o: len(past) > 2 and past[-3][1] != past[-2][1] == o,
    h.Count(h.loss): lambda past, s, o: math.log1p(sum(a == o and r < 0 for _, a, r in past)),
    h.Streak(h.reward): lambda past, s, o: math.log1p(
        count_trailing([r != 0 for _, a, r in past if a == o])
    ),
    h.Absence(h.choice): lambda past, s, o: math.log1p(
        count_trailing([a != o for _, a, _ in past])
    ),
}


def compute_expected(trials, definition):
    rows = list(zip(trials.observation.stimulus, trials.action, trials.outcome, strict=True))
    table = []
    for index, (stimulus, _, _) in enumerate(rows):
        is_past = (trials.block[:index] == trials.block[index]) & trials.teach[:index]
        past = [rows[row] for row in np.flatnonzero(is_past)]
        table.append([definition(past, stimulus, option) for option in range(3)])
    return np.array(table, float)


@pytest.mark.parametrize("seed", range(3))
def test_screened_values_match_their_definitions(seed):
    trials = make_trials(seed)
    family = ChoiceFamily(rl.q_learning(3, 2), trials)
    trace = h.Trace(h.reward, 0.3)
    *features, total, at_last = family.evaluate_factors(
        [*DEFINITIONS, h.Total(trace), h.AtLastChoice(trace)], trials
    )
    for actual, definition in zip(features, DEFINITIONS.values(), strict=True):
        np.testing.assert_allclose(actual.T, compute_expected(trials, definition), atol=1e-5)
    expected_trace = compute_expected(trials, DEFINITIONS[trace])
    is_last = compute_expected(trials, lambda past, s, o: bool(past) and past[-1][1] == o)
    np.testing.assert_allclose(total, expected_trace.sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(at_last, (expected_trace * is_last).sum(axis=1), atol=1e-5)


def test_terms_add_their_weighted_values_to_the_log_probabilities():
    trials = make_trials(0)
    baseline = rl.q_learning(3, 2)
    params = {"alpha": 0.3, "beta": 2.0}
    gate = h.Trace(h.reward, 0.3)
    terms = {f"w{index}": Term(factor * h.Total(gate)) for index, factor in enumerate(DEFINITIONS)}
    weights = dict(zip(terms, np.linspace(-1, 1, len(terms)), strict=True))
    gates = compute_expected(trials, DEFINITIONS[gate]).sum(axis=1, keepdims=True)
    logits = jaxplan.log_probs(baseline, params, trials)
    for weight, definition in zip(weights.values(), DEFINITIONS.values(), strict=True):
        logits = logits + weight * gates * compute_expected(trials, definition)
    actual = jaxplan.log_probs(h.add_terms(baseline, terms, 3, 2), params | weights, trials)
    np.testing.assert_allclose(actual, special.log_softmax(logits, axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Term(h.Total(h.Count(h.choice))), "one feature of the actions"),
        (lambda: h.Option(0) * h.Option(1), "one feature of the actions"),
        (lambda: h.Trace(h.reward, 1.5), "rate must be between"),
        (lambda: h.add_terms(rl.q_learning(), {"beta": Term(h.Option(0))}), "already has"),
        (lambda: Term(h.Option(0), scale=0), "positive scale"),
    ],
)
def test_invalid_expression_raises(build, message):
    with pytest.raises(InputError, match=message):
        build()
