"""The planner as a model: its transformations, its compiled code and its input checks."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import board, search
from jaxplan.runtime.devices import has_accelerator

PLANNER = search.planner()


def test_sample_under_jit_and_nested_vmap_equals_single_calls(start, moves, key):
    keys = jax.random.split(key, 4)
    positions = moves[:3].observation
    sample_per_key = jax.vmap(PLANNER.sample, (None, 0, None))
    move_table = jax.jit(jax.vmap(sample_per_key, (None, None, 0)))(start, keys, positions)
    sample_move = jax.jit(PLANNER.sample)
    for (position_index, key_index), move in np.ndenumerate(move_table):
        cells = positions.board[position_index]
        assert move == sample_move(start, keys[key_index], jaxplan.Position(cells))
        assert move == search.inspect(PLANNER, start, cells, key=keys[key_index]).move


def test_simulate_accepts_per_trial_parameters(start, moves, key):
    def simulate_with_center(center):
        return jaxplan.simulate(PLANNER, {**start, "center": center}, moves, key=key, samples=3)

    centers = np.where(np.arange(len(moves)) % 2, 5.0, -5.0)
    per_trial_draws = simulate_with_center(centers)
    for center in (5, -5):
        shared_draws = simulate_with_center(center)
        is_match = centers == center
        np.testing.assert_array_equal(per_trial_draws[is_match], shared_draws[is_match])
        assert (per_trial_draws[~is_match] != shared_draws[~is_match]).mean() > 0.3


def test_new_values_and_sizes_do_not_recompile(start, moves, key, caplog):
    jaxplan.simulate(PLANNER, start, moves, key=key)
    with jax.log_compiles():
        params = {**PLANNER.init(key), "stopping_probability": 0.004, "four": 3}
        caplog.clear()
        jaxplan.simulate(search.planner(), params, moves[:77], key=key, samples=5)
        jaxplan.log_likelihood(search.planner(), params, moves[:5], key=key)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("search_count", "extra_params"), [(100_000, {}), (8, {"stability_threshold": 5.0})]
)
def test_search_compiles_to_one_kernel_without_tree_copies(
    start, moves, key, tmp_path, search_count, extra_params
):
    if has_accelerator():
        pytest.skip("only the sequential backend is a single kernel")
    # Either defect makes the search many times slower without changing any result.
    keys = jax.random.split(key, search_count)
    positions = moves[np.zeros(search_count, int)].observation
    sample_batch = jax.jit(jax.vmap(PLANNER.sample, (None, 0, 0)))
    lowered = sample_batch.lower(start | extra_params, keys, positions)
    hlo = lowered.compile({"xla_dump_to": str(tmp_path)}).as_text()
    assert "[32768," in hlo
    assert not re.findall(r"\[32768\S* copy\(", hlo)
    entry = hlo[hlo.index("\nENTRY") :]
    (kernel_name,) = re.findall(r'%(xla_metadata_call\S*) = .* call\(.*small_call="true"', entry)
    assert list(tmp_path.glob(f"*{kernel_name}*.o"))


def test_simulate_raises_when_budget_could_exceed_capacity(start, moves, key):
    with pytest.raises(ValueError, match=r"max_expansions=228\d\d\d"):
        jaxplan.simulate(PLANNER, {**start, "stopping_probability": 1e-4}, moves, key=key)


def test_unchecked_search_raises_when_capacity_exceeded(start, moves, key):
    small_planner = search.planner("fixed", max_expansions=10)
    unchecked_model = jaxplan.Model(spec=small_planner.spec, sample=small_planner.sample)
    params = {**start, "lapse_rate": 0, "pruning_threshold": 10}
    with pytest.raises(ValueError, match="gave no action"):
        jaxplan.log_likelihood(unchecked_model, params, moves[:3], key=key)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"centre": 1}, "Did you mean 'center'"),
        ({"three": np.nan}, "'three' is NaN"),
        ({"three": np.inf}, "'three' must be between"),
        ({"three": "high"}, "must be a number"),
        ({"three": None}, "missing: three"),
        ({"three": [1.0, 2.0]}, r"shape \(2,\)"),
        ({"lapse_rate": 1.5}, "between 0 and 1"),
        ({"stopping_probability": 0}, "raise stopping_probability"),
    ],
)
def test_simulate_rejects_invalid_parameters(start, moves, key, overrides, message):
    with pytest.raises(ValueError, match=message):
        jaxplan.simulate(PLANNER, {**start, **overrides}, moves, key=key)


def test_board_value_accepts_a_series_of_parameters(start, moves):
    cells = moves.observation.board[3]
    assert search.board_value(pd.Series(start), cells) == search.board_value(start, cells)


@pytest.mark.parametrize("function", [search.board_value, search.move_gains])
def test_heuristic_rejects_invalid_inputs(start, moves, function):
    boards = moves.observation.board
    with pytest.raises(ValueError, match="shape"):
        function(start, boards[:5])
    with pytest.raises(ValueError, match="Did you mean 'opponent_scale'"):
        function({**start, "oponent_scale": 2}, boards[3])
    with pytest.raises(ValueError, match="36 squares, each"):
        function(start, boards[3] % 3)


def test_self_play_returns_consecutive_legal_moves(moves):
    boards = moves.observation.board
    is_same_game = np.diff(moves.game) == 0
    assert (boards[np.arange(len(moves)), moves.action] == 0).all()
    np.testing.assert_array_equal(
        board.play(boards, moves.action)[:-1][is_same_game], boards[1:][is_same_game]
    )
    np.testing.assert_array_equal(
        moves.observation.previous[1:, 0][is_same_game], moves.action[:-1][is_same_game]
    )
    assert not boards[1:][~is_same_game].any()


def test_self_play_returns_distinct_games(moves):
    assert len({tuple(moves.action[moves.game == game]) for game in range(200)}) == 200
