"""The recurrent network whose options share their weights."""

import dataclasses

import numpy as np
import pytest

import jaxplan
from jaxplan import nets, rl


def test_relabelling_the_options_permutes_the_predictions(key):
    generator = np.random.default_rng(0)
    stimuli, actions, rewards = generator.integers(3, size=(3, 40))
    network = nets.build_option_network(3, 3, units=4)
    params = network.init(key)
    params["layers"]["readout"]["bias"] += generator.normal(size=4)
    table, permuted_table = (
        jaxplan.log_probs(network, params, jaxplan.make_trials(rl.Cue(stimuli), codes, rewards))
        for codes in (actions, (actions + 1) % 3)
    )
    assert np.ptp(table) > 0.1
    np.testing.assert_allclose(np.roll(table, 1, axis=1), permuted_table, atol=1e-5)


@pytest.mark.slow
def test_embeddings_learn_a_bias_and_reload_from_a_checkpoint(key, tmp_path):
    participant, offset = np.divmod(np.arange(1600), 400)
    actions = (np.random.default_rng(0).random(1600) < 0.1 + 0.8 * (participant % 2)).astype(int)
    trials = jaxplan.make_trials(
        rl.Cue(0 * actions), actions, 0.0 * actions, participant=participant, block=offset // 4
    )
    recipe = dataclasses.replace(nets.OPTION_RECIPE, epochs=5)
    network = nets.build_option_network(units=4, participants=trials, recipe=recipe)
    jaxplan.train(network, trials, key=key, checkpoint=tmp_path)
    trained = jaxplan.load_trained(tmp_path)
    # On a block's first trial, only the embedding can tell the participants apart.
    probabilities = np.exp(jaxplan.log_probs(trained.model, trained.params, trials[::400]))
    np.testing.assert_allclose(probabilities[:, 1], [0.1, 0.9, 0.1, 0.9], atol=0.1)
