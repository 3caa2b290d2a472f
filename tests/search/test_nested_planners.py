"""Functions of a planner also accept a model that combinators have built from one."""

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, search
from jaxplan.search.emulator import surrogate as emulators
from jaxplan.search.emulator import training

PLANNER = search.planner()


def omit_params(params, *names):
    return {name: value for name, value in params.items() if name not in names}


def is_in_odd_column(position, square):
    return square % 9 % 2


@pytest.fixture(scope="module")
def positions(moves):
    """Returns 40 moves in two conditions."""
    selected = moves[:40].replace(columns={"session": np.arange(40) % 2})
    return selected.with_condition("session", levels=[0, 1])


@pytest.mark.slow
def test_measures_after_fix_and_tie_equal_those_of_the_planner(start, positions, key):
    model = jaxplan.tie(jaxplan.fix(PLANNER, center=1.5), "connected_two", "unconnected_two")
    params = omit_params(start, "center", "unconnected_two") | {"three": np.array([2.0, 5.0])}
    expanded_params = params | {"center": 1.5, "unconnected_two": start["connected_two"]}
    np.testing.assert_array_equal(
        search.planning_depth(model, params, positions, key=key),
        search.planning_depth(PLANNER, expanded_params, positions, key=key),
    )
    outcomes = np.arange(40) % 3 - 1
    np.testing.assert_allclose(
        search.heuristic_quality(model, params, positions, outcomes),
        search.heuristic_quality(PLANNER, expanded_params, positions, outcomes),
        rtol=1e-5,
    )


def test_planning_depth_after_vary_uses_each_condition(start, moves, positions, key):
    model = jaxplan.vary(PLANNER, "stopping_probability", conditions=2)
    values = np.array([1.0, 0.02])
    per_move_params = start | {"stopping_probability": values[positions.observation.condition]}
    expected = search.summarize(
        PLANNER, per_move_params, positions, key=key, samples=10
    ).depth.mean()
    params = start | {"stopping_probability": values}
    assert search.planning_depth(model, params, positions, key=key) == expected
    stacked_params = start | {"stopping_probability": np.array([values, [1.0, 1.0]])}
    depths = search.planning_depth(model, stacked_params, positions, key=key)
    assert depths[0] == expected > depths[1]
    with pytest.raises(InputError, match="with_condition"):
        search.planning_depth(model, params, moves, key=key)


def test_planning_depth_rejects_a_mixture(positions, key):
    model = jaxplan.mix(deep=PLANNER, shallow=search.planner(lesion="tree"))
    with pytest.raises(InputError, match="For a mixture"):
        search.planning_depth(model, model.init(key), positions, key=key)


@pytest.fixture
def capture_setting(monkeypatch, positions, key):
    """Returns a function that gives the network's inputs in `train_emulator`, without training."""

    def capture_network_setting(model):
        emulator_specs = []
        monkeypatch.setattr(
            training,
            "_fine_tune_weights",
            lambda model, emulator_spec, *_: emulator_specs.append(emulator_spec),
        )
        jaxplan.train_emulator(model, key=key)
        position = jax.tree.map(lambda leaf: leaf[0], positions.observation)
        return emulator_specs[0].build_setting(model.init(key), position)

    return capture_network_setting


def test_emulator_receives_the_nested_budget_lesions_and_mechanisms(capture_setting):
    planner = search.planner("fixed", lesion="noise", extension=is_in_odd_column)
    fixed_model = jaxplan.fix(planner, center=1.5, lapse_rate=0.25, is_in_odd_column=2)
    model = jaxplan.tie(fixed_model, "three", "connected_two")
    for is_mixed in (False, True):
        setting = capture_setting(jaxplan.mix(a=model, b=PLANNER) if is_mixed else model)
        assert setting.is_fixed == 1
        assert setting.values["noise_scale"] == 0
        assert setting.values["center"] == 1.5
        assert setting.values["connected_two"] == setting.values["three"]
        assert setting.values["lapse_rate"] == (0 if is_mixed else 0.25)
        np.testing.assert_array_equal(setting.bonus, 2 * (np.arange(36) % 9 % 2))


def test_emulator_accepts_a_log_scale_parameter_fixed_at_zero(capture_setting):
    setting = capture_setting(jaxplan.fix(PLANNER, passive_scale=0, pruning_threshold=0))
    assert 0 < setting.values["passive_scale"] < 0.05
    assert 0 < setting.values["pruning_threshold"] < 0.05


def test_emulator_file_without_the_nested_planner_is_rejected(monkeypatch, key, tmp_path):
    model = jaxplan.fix(search.planner("fixed"), center=1.0)
    signature = {"bounds": {}, "moves": [0]}
    monkeypatch.setattr(training, "_compute_signature", lambda model: signature)
    with (tmp_path / "old.npz").open("wb") as file:
        emulators.save_emulator(file, {}, signature)
    with pytest.raises(InputError, match=r"omitted the budget.*another path"):
        jaxplan.train_emulator(model, key=key, path=tmp_path / "old.npz")
