"""Fixed branching, fixed depth and MCTS. test_reference.py compares them with the lab's program."""

import re

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, search
from jaxplan.runtime.devices import has_accelerator
from jaxplan.search.backends import batched
from tests.support import reference_search


def get_default_params(planner, **overrides):
    return {name: param.init for name, param in planner.spec.items()} | overrides


@pytest.fixture(scope="module")
def positions():
    """Positions from all stages of a game, including some with one or two empty squares."""
    rng = np.random.default_rng(0)
    games = [reference_search.sample_game(rng, avoid_wins=index % 2) for index in range(40)]
    boards = [reference_search.build_board(game[: rng.integers(len(game))]) for game in games]
    boards += [reference_search.build_board(game[:-end]) for game in games for end in (1, 2)]
    return jaxplan.make_moves(np.stack(boards))


# Fixed branching changes only the pruning rule, which test_algorithms.py runs on both backends.
@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fixed_depth", "mcts"])
def test_batched_backend_with_shortcuts_plays_the_moves_of_complete_searches(
    algorithm, positions, key, monkeypatch
):
    monkeypatch.setattr(batched, "_BACKUP_STEPS_PER_TICK", 2)
    planner = search.planner(algorithm=algorithm)
    params = get_default_params(planner, lapse_rate=0.1)
    expected = search.summarize(planner, params, positions, key=key, samples=3)
    batched_planner = search.planner(algorithm=algorithm, lanes=16)
    moves = jaxplan.simulate(batched_planner, params, positions, key=key, samples=3)
    np.testing.assert_array_equal(moves, expected.move)
    assert not np.take_along_axis(positions.observation.board, moves, axis=1).any()


@pytest.mark.slow
def test_mcts_compiles_to_one_kernel_without_tree_copies(positions, key, tmp_path):
    if has_accelerator():
        pytest.skip("only the sequential backend is a single kernel")
    planner = search.planner(algorithm="mcts")
    keys = jax.random.split(key, len(positions))
    sample_batch = jax.jit(jax.vmap(planner.sample, (None, 0, 0)))
    lowered = sample_batch.lower(get_default_params(planner), keys, positions.observation)
    hlo = lowered.compile({"xla_dump_to": str(tmp_path)}).as_text()
    assert not re.findall(r"\[32768\S* copy\(", hlo)
    entry = hlo[hlo.index("\nENTRY") :]
    (kernel_name,) = re.findall(r'%(xla_metadata_call\S*) = .* call\(.*small_call="true"', entry)
    assert list(tmp_path.glob(f"*{kernel_name}*.o"))


def test_depth_one_plays_the_move_of_a_single_best_first_expansion(start, positions, key):
    planner = search.planner(algorithm="fixed_depth")
    params = get_default_params(planner, depth=1.0)
    summaries = search.summarize(planner, params, positions, key=key, samples=5)
    expected = search.summarize(
        search.planner(), {**start, "stopping_probability": 1.0}, positions, key=key, samples=5
    )
    # The algorithms break a tie between two winning moves differently.
    is_comparable = ~expected.solved
    assert is_comparable.sum() > 100
    np.testing.assert_array_equal(summaries.move[is_comparable], expected.move[is_comparable])
    np.testing.assert_array_equal(summaries.expansions, expected.expansions)


@pytest.mark.parametrize(
    ("algorithm", "lesion", "expected"),
    [
        ("fixed_branching", "pruning", {"branching_factor": 36}),
        ("fixed_depth", "tree", {"depth": 1}),
        ("fixed_depth", "pruning", {"pruning_threshold": np.inf}),
        ("mcts", "tree", {"stopping_probability": 1}),
    ],
)
def test_lesion_fixes_the_parameter_of_the_algorithm(algorithm, lesion, expected):
    planner = search.planner(algorithm=algorithm, lesion=lesion)
    assert planner.fixed == expected
    assert len(planner.spec) == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "mcts", "lesion": "pruning"}, "not a parameter of this algorithm"),
        ({"algorithm": "fixed_depth", "budget": "fixed"}, "has no stopping_probability"),
        ({"algorithm": "fixed_branching", "optimum": "published"}, "optimum of best-first"),
    ],
)
def test_planner_rejects_an_option_that_does_not_apply(arguments, message):
    with pytest.raises(InputError, match=message):
        search.planner(**arguments)


@pytest.mark.parametrize(
    ("algorithm", "overrides", "message"),
    [
        ("fixed_depth", {"depth": 0.5}, "'depth' must be between 1 and 8"),
        ("fixed_depth", {"depth": 20}, "'depth' must be between 1 and 8"),
        ("fixed_depth", {"stopping_probability": 0.1}, "stopping_probability"),
        ("fixed_depth", {"stability_threshold": 5}, "stability_threshold"),
        ("mcts", {"pruning_threshold": 5}, "pruning_threshold"),
    ],
)
def test_simulate_rejects_invalid_params(algorithm, overrides, message, positions, key):
    planner = search.planner(algorithm=algorithm)
    with pytest.raises(InputError, match=message):
        jaxplan.simulate(planner, get_default_params(planner, **overrides), positions, key=key)
