import dataclasses

import numpy as np
import pytest

import jaxplan
from jaxplan import analysis, board
from jaxplan.board.geometry import CENTRALITY
from jaxplan.core.model import masked_log_softmax


def build_center_model(weight):
    def compute_log_probs(params, position, state=None):
        return masked_log_softmax(weight * CENTRALITY, board.legal_moves(position))

    return jaxplan.Model(spec={}, log_probs=compute_log_probs, legal=board.legal_moves)


EXACT = build_center_model(6.0)
SIMULATOR = dataclasses.replace(EXACT, log_probs=None)


@pytest.mark.parametrize("surrogate_weight, is_used", [(6.05, True), (4.0, False)])
def test_surrogate_replaces_draws_only_if_it_is_more_accurate(
    moves, key, surrogate_weight, is_used
):
    moves = moves[:1500]
    moves = moves.replace(action=jaxplan.simulate(EXACT, {}, moves, key=key)[:, 0])
    surrogate = build_center_model(surrogate_weight)
    model = dataclasses.replace(SIMULATOR, surrogate=surrogate)
    prediction = analysis.predict("model", model, {}, moves, key=key, samples=100)
    surrogate_probabilities = np.exp(jaxplan.log_probs(surrogate, {}, moves))
    assert np.allclose(prediction.probabilities, surrogate_probabilities) == is_used
    expected = np.exp(jaxplan.log_probs(EXACT, {}, moves))
    draw_variance = np.mean(expected * (1 - expected)) / 100
    assert np.mean((prediction.probabilities - expected) ** 2) < 1.1 * draw_variance
