"""The emulator's accuracy, the models that it supports, and training a new one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Param, search
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.methods import FitOptions, choose_method
from jaxplan.search.emulator.surrogate import BASE_WEIGHTS_PATH

PLANNER = search.planner()


def estimate_kl_divergence(model, params, positions, key, sample_count=400):
    """Estimates each position's KL divergence from `model` to its surrogate, by simulation."""
    samples = jaxplan.simulate(model, params, positions, key=key, samples=sample_count)
    frequencies = (samples[..., None] == np.arange(36)).mean(axis=1)
    surrogate_log_probs = jaxplan.log_probs(model.surrogate, params, positions)
    divergence = (frequencies * (np.log(frequencies + 1e-30) - surrogate_log_probs)).sum(axis=1)
    miller_madow_correction = ((frequencies > 0).sum(axis=1) - 1) / (2 * sample_count)
    return divergence - miller_madow_correction


def sample_prior_params(model, sample_count):
    """Samples parameters from the prior, with `stopping_probability` clipped for short searches."""
    transform = BoundedTransform(model.spec)
    params = transform.to_params(transform.sample(np.random.default_rng(0), sample_count))
    params["stopping_probability"] = params["stopping_probability"].clip(0.005)
    return params


@pytest.mark.parametrize("budget", ["geometric", "fixed"])
@pytest.mark.slow
def test_bundled_emulator_matches_planner_with_each_lesion(budget, moves, key):
    lesions = [None, *search.LESIONS]
    move_indices = np.arange(0, 1500, 61)
    positions = moves[np.tile(move_indices, len(lesions))]
    lesion_indices = np.arange(len(positions)) // len(move_indices)
    params = sample_prior_params(PLANNER, len(positions)) | {"noise_scale": 1.0}
    for lesion_index, lesion in enumerate(lesions):
        for name, value in search.LESIONS.get(lesion, {}).items():
            params[name] = np.where(lesion_indices == lesion_index, value, params[name])

    divergences = estimate_kl_divergence(search.planner(budget), params, positions, key)
    mean_divergences = divergences.reshape(len(lesions), -1).mean(axis=1).round(3)
    divergence_by_lesion = dict(zip(lesions, mean_divergences, strict=True))
    assert divergence_by_lesion.pop("noise") < 0.15
    assert max(divergence_by_lesion.values()) < 0.03, divergence_by_lesion


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fixed_branching", "fixed_depth", "mcts"])
def test_bundled_emulator_matches_its_algorithm(algorithm, moves, key):
    planner = search.planner(algorithm=algorithm)
    params = {name: param.init for name, param in planner.spec.items()}
    divergences = estimate_kl_divergence(planner, params, moves[:1500:37], key, sample_count=200)
    print(f"{algorithm}: KL divergence {divergences.mean():.3f}")
    assert divergences.mean() < 0.08


def test_other_algorithms_have_no_bundled_emulator_with_mechanisms():
    assert search.planner(algorithm="mcts", extension="last_move").surrogate is None


def test_bundled_weights_are_smaller_than_5_mb():
    assert sum(path.stat().st_size for path in BASE_WEIGHTS_PATH.parent.glob("*.npz")) < 5e6


def is_odd_column(position, square):
    return square % 9 % 2


@pytest.mark.slow
def test_extended_emulator_matches_reweightings_and_user_defined_mechanism(moves, key):
    extensions = ["attack_weights", "overlap", "defensive", "phantom", "last_move", is_odd_column]
    model = search.planner(extension=extensions)
    positions = moves[::20]
    params = sample_prior_params(model, len(positions))
    assert estimate_kl_divergence(model, params, positions, key).mean() < 0.03
    assert choose_method(model, FitOptions()) == "surrogate"


def test_user_defined_lookahead_mechanism_falls_back_to_bads():
    model = search.planner(extension=search.mechanism(looks_ahead=True)(is_odd_column))
    with pytest.warns(match="not trained with 'is_odd_column'"):
        assert choose_method(model, FitOptions()) == "bads"


@pytest.mark.slow
def test_surrogate_fit_recovers_parameters_and_is_scored_by_simulation(start, key):
    true_params = {**start, "center": np.array([0.1, 1.6]), "three": np.array([5.0, 2.5])}
    moves = jaxplan.rollout(
        PLANNER, true_params, jaxplan.FOUR_IN_A_ROW, key=key, participants=2, blocks=60
    )
    fitted = jaxplan.fit(PLANNER, moves, by="participant", key=key, repeats=2)
    assert fitted.method == "surrogate"
    assert (fitted.table.mc_se > 0.01).all()
    np.testing.assert_allclose(fitted.params["center"], true_params["center"], atol=0.3)
    np.testing.assert_allclose(fitted.params["three"], true_params["three"], rtol=0.35)
    per_move_params = jax.tree.map(lambda leaf: np.resize(leaf, 2)[moves.participant], true_params)
    expected = jaxplan.log_likelihood(PLANNER, per_move_params, moves, key=key, repeats=2)
    assert fitted.likelihood.nll == pytest.approx(expected.nll, abs=0.08)


def override_spec(**overrides):
    return dataclasses.replace(PLANNER, spec={**PLANNER.spec, **overrides})


@pytest.mark.parametrize(
    "model",
    [
        search.planner("fixed", bounds="lab"),
        search.planner(lesion=["noise", "pruning", "tree"]),
        jaxplan.fix(PLANNER, passive_scale=1, pruning_threshold=np.inf),
        jaxplan.tie(PLANNER, "connected_two", "unconnected_two"),
        jaxplan.vary(PLANNER, "three", conditions=2),
        jaxplan.with_prior(PLANNER, center=None),
        jaxplan.mix(deep=PLANNER, shallow=search.planner(lesion="tree")),
    ],
)
def test_combinators_preserve_emulator(model):
    assert choose_method(model, FitOptions()) == "surrogate"


@pytest.mark.parametrize(
    "model, message",
    [
        (search.planner(extension="opponent_scale"), "not trained with 'opponent_scale'"),
        (jaxplan.fix(PLANNER, stability_threshold=5), "not trained with 'stability_threshold'"),
        (jaxplan.fix(PLANNER, four=500), "'four' from -10 to 30, not for 500"),
        (jaxplan.fix(PLANNER, noise_scale=0.5), "'noise_scale'"),
        (jaxplan.tie(PLANNER, "four", "three"), "'three' from -10 to 10"),
        (override_spec(center=Param(1.0, (0, 20))), "'center' from -10 to 10"),
        (override_spec(pruning_threshold=Param(1.0, (1, np.inf))), "'pruning_threshold'"),
    ],
)
def test_emulator_is_rejected_outside_trained_range(model, message):
    with pytest.warns(UserWarning, match=message):
        assert choose_method(model, FitOptions()) == "bads"
    with pytest.raises(InputError, match=message):
        choose_method(model, FitOptions(method="surrogate"))


def test_replacing_sampler_removes_emulator_and_probe(start, moves, key):
    def select_first_empty_square(params, key, position, state):
        return (position.board == 0).argmax()

    model = dataclasses.replace(PLANNER, sample=select_first_empty_square)
    assert model.surrogate is None
    actions = jaxplan.simulate(model, start, moves, key=key)[:, 0]
    np.testing.assert_array_equal(actions, (moves.observation.board == 0).argmax(axis=1))


@pytest.mark.slow
def test_train_emulator_fits_modified_planner_and_validates_cache(start, key, tmp_path):
    def sample_corner_or_search(params, key, position, state=None):
        habit_key, search_key = jax.random.split(key)
        is_habit = (jax.random.uniform(habit_key) < params["habit"]) & (position.board[0] == 0)
        return jnp.where(is_habit, 0, PLANNER.sample(start, search_key, position))

    def sample_with_half_habit(params, key, position, state=None):
        return sample_corner_or_search({"habit": params["habit"] / 2}, key, position)

    model = jaxplan.Model(spec={"habit": Param(0.2, (0, 0.6))}, sample=sample_corner_or_search)
    path = tmp_path / "habit.npz"
    emulated_model = jaxplan.train_emulator(model, key=key, examples=12_000, path=path)
    moves = jaxplan.self_play(model, {"habit": 0.4}, key=key, games=150)
    fitted = jaxplan.fit(emulated_model, moves, key=key, repeats=0)
    assert fitted.method == "surrogate"
    assert fitted.params["habit"] == pytest.approx(0.4, abs=0.1)

    original_bytes = path.read_bytes()
    assert jaxplan.train_emulator(model, key=jax.random.key(1), path=path).surrogate
    different_model = dataclasses.replace(model, sample=sample_with_half_habit)
    with pytest.raises(InputError, match="emulator of another model"):
        jaxplan.train_emulator(different_model, key=key, path=path)
    assert path.read_bytes() == original_bytes
