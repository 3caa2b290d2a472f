"""The line network: its pretrained weights, participant embeddings and argument checks."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Param, board, nets

# From -1 in the left column to 1 in the right column.
HORIZONTAL_OFFSET = (np.arange(36) % 9 - 4) / 4
SIDE_BIAS_MODEL = jaxplan.Model(
    spec={"side_bias": Param(0.0)},
    log_probs=lambda params, position, state=None: jaxplan.masked_log_softmax(
        params["side_bias"] * HORIZONTAL_OFFSET, board.legal(position.board)
    ),
)
PARTICIPANT_SIDE_BIASES = np.array([-4, -4, -1, -1, -3, 1, -4])
MISSING_EMBEDDING_WARNING = "no embedding for any of these participants"


def compute_excess_nll(model, params, trials):
    """Returns the NLL of `model` minus that of the side-bias model that generated `trials`."""
    true_params = {"side_bias": PARTICIPANT_SIDE_BIASES[trials.participant]}
    true_nll = jaxplan.log_likelihood(SIDE_BIAS_MODEL, true_params, trials).nll
    return jaxplan.log_likelihood(model, params, trials).nll - true_nll


@pytest.mark.slow
def test_pretrained_weights_predict_planner_moves(moves, start, key):
    network = nets.line_net()
    moves = moves[:1000]
    planner = jaxplan.search.planner()
    planner_nll = jaxplan.log_likelihood(planner, start, moves, key=key, repeats=4).nll
    assert jaxplan.log_likelihood(network, network.init(key), moves).nll < planner_nll + 0.15


@pytest.mark.slow
def test_network_is_mirror_equivariant_without_positional_embedding(moves, key):
    network = nets.line_net()
    moves = moves[:1000]
    params = network.init(key)
    params["members"]["places"] *= 0
    expected = jaxplan.log_probs(network, params, moves)
    mirror_batch = jax.vmap(board.mirror, (0, 0, None))
    for mirror_index in (1, 2):
        mirrored_positions, _ = mirror_batch(moves.observation, moves.action, mirror_index)
        mirrored_moves = moves.replace(observation=jax.device_get(mirrored_positions))
        log_probs = jaxplan.log_probs(network, params, mirrored_moves)
        np.testing.assert_allclose(log_probs[:, board.MIRRORS[mirror_index]], expected, atol=1e-3)


@pytest.mark.slow
def test_embeddings_learn_side_bias_of_trained_and_new_participants(key, tmp_path):
    moves = jaxplan.rollout(
        SIDE_BIAS_MODEL,
        {"side_bias": PARTICIPANT_SIDE_BIASES},
        jaxplan.FOUR_IN_A_ROW,
        key=key,
        participants=7,
        blocks=60,
    )
    is_new = moves.participant == 6
    game_index = moves.block % 60
    is_held_out = game_index >= 45
    recipe = dataclasses.replace(nets.LINE_RECIPE, learning_rate=0.02, epochs=5)
    network = nets.line_net(moves[~is_new], width=8, rounds=1, members=2, recipe=recipe)
    trained = jaxplan.train(network, moves[~is_new & ~is_held_out], key=key, checkpoint=tmp_path)
    test_moves = moves[~is_new & is_held_out]
    assert compute_excess_nll(network, trained.params, test_moves) < 0.05

    # An unknown participant gets the population's bias to the left.
    unknown_move = jaxplan.make_moves([0] * 36, participant=["unknown"])
    with pytest.warns(UserWarning, match=MISSING_EMBEDDING_WARNING):
        log_probs = jaxplan.log_probs(network, trained.params, unknown_move)
    assert np.exp(log_probs) @ HORIZONTAL_OFFSET < -0.2

    # The loaded network matches participants by label when their integer codes differ.
    reversed_moves = test_moves[::-1]
    recoded_moves = jaxplan.make_trials(
        reversed_moves.observation, reversed_moves.action, participant=reversed_moves.participant
    )
    loaded = jaxplan.load_trained(tmp_path)
    np.testing.assert_allclose(
        jaxplan.log_probs(loaded.model, loaded.params, recoded_moves),
        jaxplan.log_probs(network, trained.params, reversed_moves),
    )

    # An embedding that is fitted to three games predicts a new participant's later games.
    embedding_model = nets.new_person(network, trained.params)
    fitted = jaxplan.fit(embedding_model, moves[is_new & (game_index < 3)], key=key)
    later_moves = moves[is_new & is_held_out]
    baseline_excess = compute_excess_nll(network, trained.params, later_moves)
    assert compute_excess_nll(embedding_model, fitted.params, later_moves) < baseline_excess - 0.04


@pytest.fixture(scope="module")
def two_participant_moves():
    return jaxplan.make_moves([[0] * 36] * 2, [0, 1], participant=["0", "1"])


def test_participants_are_matched_by_label(two_participant_moves):
    network = nets.line_net(["1", "0"], members=1)
    assert network.prepare(two_participant_moves).observation.known_as.tolist() == [1, 0]


def test_integer_label_does_not_match_string_label():
    network = nets.line_net(["0", "1"], members=1)
    with pytest.warns(UserWarning, match=MISSING_EMBEDDING_WARNING):
        prepared_moves = network.prepare(jaxplan.make_moves([0] * 36))
    assert prepared_moves.observation.known_as.tolist() == [-1]


def test_mixture_rejects_networks_with_different_participant_order(two_participant_moves, key):
    mixture = jaxplan.mix(
        first=nets.line_net(["0", "1"], members=1), second=nets.line_net(["1", "0"], members=1)
    )
    with pytest.raises(InputError, match="same list of participants"):
        jaxplan.log_likelihood(mixture, mixture.init(key), two_participant_moves)


@pytest.mark.parametrize(
    "build_model, message",
    [
        (lambda: nets.line_net(width=8, pretrained=True), "pretrained weights require"),
        (lambda: nets.line_net(recipe=nets.Recipe()), "no mirrors"),
        (lambda: nets.line_net("p1"), "list of participant labels"),
        (lambda: nets.new_person(nets.line_net(), {}), "two or more"),
    ],
)
def test_invalid_arguments_raise(build_model, message):
    with pytest.raises(InputError, match=message):
        build_model()
