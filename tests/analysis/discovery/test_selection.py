"""The mixed logit, its score tests, and the selection of planted terms."""

import numpy as np
import pytest
from scipy import optimize, special

from jaxplan import search
from jaxplan.analysis import Grammar, build_grammar
from jaxplan.analysis.discovery import mixed_logit
from jaxplan.analysis.discovery.families.moves import MoveFamily
from jaxplan.analysis.discovery.screening import Screen
from jaxplan.analysis.discovery.selection import Limits, TermSelector
from jaxplan.search.features import BoardView, Pattern, Pieces


def sample_actions(generator, logits):
    return np.argmax(logits + generator.gumbel(size=logits.shape), axis=0)


@pytest.fixture
def study():
    """Choices by 4 participants among 3 actions, with three correlated features and a gate."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(3, 3, 2000)) + generator.normal(size=(3, 2000))
    gate = generator.random(2000)
    offsets = special.log_softmax(generator.normal(size=(3, 2000)), axis=0)
    actions = sample_actions(generator, offsets + 0.5 * features[0] + 0.2 * features[1] * gate)
    choices = mixed_logit.Choices(np.float32(offsets), actions, np.arange(4).repeat(500), 4)
    return choices, list(features), gate


def fit_columns(choices, columns, stds):
    start = mixed_logit.Weights(np.zeros(0), np.zeros((4, 0))).pad(len(columns))
    weights = mixed_logit.fit_weights(choices, columns, np.array(stds, float), start).total
    return weights, mixed_logit.expand_likelihood(choices, columns, weights)[0]


def test_weights_are_the_posterior_mode(study):
    choices, features, _ = study

    def compute_cost(x):
        logits = choices.log_probs + x[0] * features[0] + (x[1] + x[2:].repeat(500)) * features[1]
        log_probs = special.log_softmax(logits, axis=0)[choices.action, np.arange(2000)]
        return -log_probs.sum() + (x[:2] @ x[:2] / 3**2 + x[2:] @ x[2:] / 0.1**2) / 2

    mode = optimize.minimize(compute_cost, np.zeros(6)).x
    weights, _ = fit_columns(choices, features[:2], [0, 0.1])
    np.testing.assert_allclose(weights, np.c_[np.full(4, mode[0]), mode[1] + mode[2:]], atol=0.005)


def test_screened_gains_match_those_of_refitting(study):
    choices, features, gate = study
    weights, log_likelihood = fit_columns(choices, features[:1], [0])
    gates = [np.ones(2000), gate]
    screen = Screen(choices, features[1:], gates, np.ones((2, 2)), np.eye(3)[:, choices.action])
    gains = screen.estimate_gains(features[:1], weights)
    expected = [
        [fit_columns(choices, [features[0], feature * gate], [0, 0])[1] for gate in gates]
        for feature in features[1:]
    ]
    assert gains.shared.max() > 5
    np.testing.assert_allclose(gains.shared, np.subtract(expected, log_likelihood), 0.05, 0.1)
    np.testing.assert_allclose(gains.reference, gains.shared, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["absent", "shared", "individual"])
def test_selection_finds_exactly_the_planted_pattern(kind, moves):
    generator = np.random.default_rng(0)
    planner = search.planner()
    full_grammar = build_grammar(planner, moves)
    patterns = [factor for factor in full_grammar.features if isinstance(factor, Pattern)]
    grammar = Grammar(tuple(patterns), full_grammar.gates)
    assert len(grammar) > 5000
    participant = moves.game % 10
    weights = {"absent": 0, "shared": 1.0, "individual": participant % 2 * 2.0 - 1}[kind]
    pattern, gate = Pattern("x?/*o", "rotated"), Pieces(6, 15)
    view = BoardView(moves.observation)
    baseline = special.log_softmax(np.where(moves.observation.board.T == 0, 0, -1e9), axis=0)
    logits = baseline + weights * pattern.compute(view) * gate.compute(view)
    trials = moves.replace(
        action=sample_actions(generator, logits),
        participant=participant,
        labels=type(moves.labels)(moves.labels | {"participant": tuple(range(10))}),
    )
    selector = TermSelector(MoveFamily(planner), grammar, trials, level=0.01)
    terms = selector.select_terms(baseline.T, None, [], Limits(7, 38))
    if kind == "absent":
        assert terms == []
        return
    (term,) = terms
    assert (term.product.feature.images, term.product.gates) == (pattern.images, (gate,))
    assert term.individual == (kind == "individual")
    assert term.weight == pytest.approx(np.mean(weights), abs=0.3)
