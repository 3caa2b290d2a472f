import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, analysis, search
from tests.analysis.center_model import CENTER_MODEL, compute_center_log_probs


@pytest.fixture(scope="module")
def fitted(moves, key):
    return jaxplan.fit(CENTER_MODEL, moves[:600], key=key)


def test_held_out_probabilities_match_cross_validated_likelihood(moves, key):
    subset = moves[:600]
    result = jaxplan.cross_validate(CENTER_MODEL, subset, key=key)
    prediction = analysis.held_out("central", result)
    played_log_probs = prediction.log_probs[np.arange(600), subset.action]
    np.testing.assert_allclose(played_log_probs, result.likelihood.value, atol=1e-5)


def test_held_out_predicts_new_moves_from_fit(fitted, moves):
    assert len(analysis.held_out("central", fitted, moves[600:700]).moves) == 100


def test_held_out_rejects_fitted_moves(fitted, moves):
    with pytest.raises(InputError, match="10 of these moves were fitted"):
        analysis.held_out("central", fitted, moves[590:700])


def test_held_out_rejects_fit_without_moves(fitted):
    with pytest.raises(InputError, match="and some other moves"):
        analysis.held_out("central", fitted)


def test_held_out_replays_full_history_of_learner(moves, key):
    def compute_log_probs(params, position, trial_count):
        return compute_center_log_probs({"center_weight": trial_count / 10}, position)

    learner = jaxplan.Model(
        spec={},
        log_probs=compute_log_probs,
        start=lambda params: jnp.zeros(()),
        update=lambda params, trial_count, *trial: trial_count + 1,
    )
    result = jaxplan.cross_validate(learner, moves[:60], key=key, split="forward", folds=2)
    prediction = analysis.held_out("learner", result)
    played_log_probs = prediction.log_probs[np.arange(40), prediction.moves.action]
    np.testing.assert_allclose(played_log_probs, prediction.likelihood.value, atol=1e-5)


def test_predict_adds_planner_lapses_analytically(moves, start, key):
    planner = search.planner()
    params = {**start, "lapse_rate": 0.2}
    subset = moves[:6]
    prediction = analysis.predict("planner", planner, params, subset, key=key, samples=3000)
    draws = jaxplan.simulate(planner, params, subset, key=key, samples=3000)
    np.testing.assert_allclose(prediction.probabilities, np.eye(36)[draws].mean(axis=1), atol=0.03)
    is_empty = subset.observation.board == 0
    assert (prediction.probabilities >= 0.2 * is_empty / 36).all()
    assert not prediction.probabilities[~is_empty].any()
