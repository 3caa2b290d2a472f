"""Training a network with each recipe, and resuming from checkpoints."""

import dataclasses
import json

import chex
import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import nets
from jaxplan.inference.training import checkpoints, steps

RECIPE = nets.Recipe(epochs=6, batch_size=64)
NETWORK = nets.residual_mlp(2, 16, recipe=RECIPE)


@pytest.fixture(scope="module")
def splits(moves, key):
    """The training moves and the validation moves."""
    return jaxplan.split_games(moves, key=key, shares=(0.8, 0.2))


@pytest.fixture(scope="module")
def reference_run(splits, key):
    """The result of training `NETWORK` without interruption."""
    return jaxplan.train(NETWORK, *splits, key=key)


def assert_runs_equal(actual, expected):
    chex.assert_trees_all_equal(actual.params, expected.params, strict=True)
    assert actual.history.drop(columns="seconds").equals(expected.history.drop(columns="seconds"))


def test_different_move_count_reuses_compiled_steps(splits, reference_run, key, caplog):
    train_moves, validation_moves = splits
    with jax.log_compiles():
        jaxplan.train(NETWORK, train_moves[:-200], validation_moves[:-7], key=key)
        jax.jit(lambda: 0)()
    assert "Compiling" in caplog.text  # The lambda shows that compilations are logged.
    assert steps._train_on_chunk.__name__ not in caplog.text
    assert steps._sum_chunk_nll.__name__ not in caplog.text


def test_batches_per_call_do_not_change_results(splits, reference_run, key, monkeypatch):
    train_moves, validation_moves = splits
    monkeypatch.setattr(steps, "_MAX_BATCHES_PER_CALL", 3)
    trained = jaxplan.train(NETWORK, train_moves, validation_moves, key=key)
    chex.assert_trees_all_close(trained.params, reference_run.params, atol=1e-5)
    expected = jaxplan.log_likelihood(NETWORK, trained.params, validation_moves).nll
    assert trained.history.validation_nll.min() == pytest.approx(expected, abs=1e-5)


def test_training_learns_known_policy(key):
    def compute_log_probs(params, position, state=None):
        logits = -np.abs(np.arange(36) % 9 - 4.0)
        return jaxplan.masked_log_softmax(logits, jaxplan.board.legal(position.board))

    policy = jaxplan.Model(spec={}, log_probs=compute_log_probs)
    moves = jaxplan.self_play(policy, {}, key=key, games=600)
    train_moves, validation_moves, test_moves = jaxplan.split_games(moves, key=key)
    trained = jaxplan.train(NETWORK, train_moves, validation_moves, key=key)
    # The policy's entropy is the lowest expected NLL of any model.
    entropy = jaxplan.log_likelihood(policy, {}, test_moves).nll
    assert jaxplan.log_likelihood(NETWORK, NETWORK.init(key), test_moves).nll > entropy + 0.4
    assert jaxplan.log_likelihood(NETWORK, trained.params, test_moves).nll < entropy + 0.03


def test_paper_recipe_reduces_rate_on_plateau_and_keeps_best_weights(splits, key):
    train_moves, validation_moves = splits
    # This learning rate overfits quickly, so it is reduced and the last epoch is not the best.
    recipe = dataclasses.replace(nets.PAPER_RECIPE, learning_rate=1.0, epochs=25)
    model = nets.residual_mlp(1, 100, recipe=recipe)
    trained = jaxplan.train(model, train_moves, validation_moves, key=key)
    validation_nll = trained.history.validation_nll
    is_plateau = validation_nll >= validation_nll.cummin().shift()
    plateau_count = is_plateau.cumsum().shift(fill_value=0)
    np.testing.assert_allclose(trained.history.step_scale, 0.1**plateau_count)
    assert plateau_count.max() > 0
    final_nll = jaxplan.log_likelihood(model, trained.params, validation_moves).nll
    assert final_nll == pytest.approx(validation_nll.min())


def test_resumed_run_equals_uninterrupted_run(splits, reference_run, key, tmp_path, monkeypatch):
    save_checkpoint = checkpoints.save_checkpoint

    def save_or_interrupt(directory, epoch, checkpoint):
        if epoch == 4:
            raise KeyboardInterrupt
        save_checkpoint(directory, epoch, checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save_checkpoint", save_or_interrupt)
        jaxplan.train(NETWORK, *splits, key=key, checkpoint=tmp_path, save_every=0)
    partial_history = jaxplan.load_trained(tmp_path).history
    assert len(partial_history) == 3

    resumed_run = jaxplan.train(NETWORK, *splits, key=key, checkpoint=tmp_path)
    assert resumed_run.history[:3].equals(partial_history)
    assert_runs_equal(resumed_run, reference_run)
    assert_runs_equal(jaxplan.load_trained(tmp_path), reference_run)
    repeated_run = jaxplan.train(NETWORK, *splits, key=key, checkpoint=tmp_path)
    assert repeated_run.history.equals(resumed_run.history)


def test_incompatible_or_corrupt_checkpoint_is_rejected(splits, key, tmp_path):
    train_moves, validation_moves = splits
    jaxplan.train(NETWORK, *splits, key=key, checkpoint=tmp_path)
    for changed_setting, model, run_splits, run_key in [
        ("units", nets.residual_mlp(2, 8, recipe=RECIPE), splits, key),
        ("data", NETWORK, (train_moves[1:], validation_moves), key),
        ("key", NETWORK, splits, jax.random.key(1)),
    ]:
        with pytest.raises(ValueError, match=f"differs in: {changed_setting}"):
            jaxplan.train(model, *run_splits, key=run_key, checkpoint=tmp_path)

    (metadata_path,) = tmp_path.glob("epoch_*/notes/metadata")
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps({**metadata, "format_version": 99}))
    with pytest.raises(ValueError, match="format 99"):
        jaxplan.load_trained(tmp_path)
    metadata_path.write_text("{")
    with pytest.raises(ValueError, match="damaged"):
        jaxplan.load_trained(tmp_path)


def test_training_reduces_loss_in_float64(splits, key):
    with jax.enable_x64():
        history = jaxplan.train(NETWORK, *splits, key=key).history
    assert history.validation_nll.iloc[-1] < history.validation_nll[0]


def test_training_stops_early_after_overfitting(splits, key):
    train_moves, validation_moves = splits
    model = nets.residual_mlp(1, 100, recipe=nets.Recipe(dropout=0, mirrors=False, weight_decay=0))
    history = jaxplan.train(model, train_moves[:1000], validation_moves, key=key).history
    assert len(history) == history.validation_nll.idxmin() + 11 < 30


def test_training_raises_on_divergence(splits, key):
    model = nets.residual_mlp(2, 16, recipe=nets.Recipe("sgd", learning_rate=1e6, batch_size=64))
    with pytest.raises(ValueError, match="diverged"):
        jaxplan.train(model, *splits, key=key)
