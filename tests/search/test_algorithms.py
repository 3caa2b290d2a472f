"""User-defined search algorithms on both backends, compared with plain Python searches."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Position, search
from jaxplan.search.algorithms.inputs import Leaf, evaluate_leaf
from jaxplan.search.backends import batched
from jaxplan.search.fingerprints import compute_algorithm_fingerprints, has_same_algorithms
from jaxplan.search.heuristic import layout
from jaxplan.search.kernel import read_row, write_row
from jaxplan.search.model import get_search_config, search_position
from tests.search.random_draws import extract_random_draws
from tests.support import reference_search

BOTH_BACKENDS = pytest.mark.parametrize("lanes", [None, 4], ids=["sequential", "batched"])


def select_top_moves(inputs, candidates):
    """Selects the `width` moves of highest gain, and one more at the root."""
    ranks = (candidates.gains[:, None] < candidates.gains).sum(axis=1)
    return ranks < inputs.algorithm_params["width"] + (candidates.ply == 0)


def is_undecided(inputs, state):
    return jnp.abs(state.root_value) < 2 * state.node_count**-0.5 + 6


BEAM = dataclasses.replace(
    search.BEST_FIRST,
    select_children=select_top_moves,
    should_continue=is_undecided,
    spec={"width": jaxplan.Param(3.0, (1, 10))},
)


class LineTree(NamedTuple):
    """A single line of play. Row `index` is the node at ply `index`."""

    lines: jax.Array
    best_square: jax.Array
    subtree_size: jax.Array


class LineBackup(NamedTuple):
    node_index: jax.Array


class LineState(NamedTuple):
    node_count: jax.Array
    backup: LineBackup
    is_solved: jax.Array


def get_line_shapes(capacity):
    scalar_table = jax.ShapeDtypeStruct((capacity,), jnp.int32)
    return LineTree(jax.ShapeDtypeStruct((capacity, 48), jnp.int32), scalar_table, scalar_table)


def append_node(tree, context, leaf, gains):
    square = jnp.argmax(gains.relative).astype(jnp.int32)
    tree = LineTree(
        lines=write_row(tree.lines, leaf.lines, leaf.ply),
        best_square=write_row(tree.best_square, square, leaf.ply),
        subtree_size=write_row(tree.subtree_size, 1, leaf.ply),
    )
    is_game_over = gains.is_win[square] | (leaf.ply == context.inputs.last_ply)
    return tree, LineState(leaf.ply + 1, LineBackup(leaf.ply), is_game_over)


def start_line(tree, context, gains, select_children):
    return append_node(tree, context, context.inputs.root, gains)


def extend_line(tree, context, state, select_children):
    parent_index = state.node_count - 1
    lines = layout.swap_sides(read_row(tree.lines, parent_index))
    lines = layout.add_opponent_piece(lines, read_row(tree.best_square, parent_index))
    leaf = Leaf(lines, jnp.float32(0), state.node_count)
    return append_node(tree, context, leaf, evaluate_leaf(context, leaf, state.node_count))


def propagate_subtree_size(tree, backup):
    """Reads the row that the previous step wrote, so the steps are not independent."""
    parent_index = backup.node_index - 1
    size = read_row(tree.subtree_size, backup.node_index) + 1
    tree = tree._replace(subtree_size=write_row(tree.subtree_size, size, parent_index))
    return tree, LineBackup(parent_index)


def summarize_line(tree, context, state):
    return search.Summary(
        move=read_row(tree.best_square, state.node_count - 1),
        lapsed=context.inputs.is_lapse,
        expansions=state.node_count,
        solved=state.is_solved,
        depth=read_row(tree.subtree_size, 0),
    )


# It plays the last move of a greedy line, so the root shortcut of best-first search would be wrong.
GREEDY_LINE = search.Algorithm(
    get_tree_shapes=get_line_shapes,
    expand_root=start_line,
    expand_leaf=extend_line,
    backup_step=propagate_subtree_size,
    finish_iteration=lambda tree, context, state: state,
    summarize_search=summarize_line,
    should_continue=lambda inputs, state: True,
    select_children=search.BEST_FIRST.select_children,
)


@pytest.fixture(autouse=True)
def short_ticks(monkeypatch):
    """Makes backups span several ticks, which also leaves less to compile."""
    monkeypatch.setattr(batched, "_BACKUP_STEPS_PER_TICK", 2)


@pytest.fixture(scope="module")
def boards():
    rng = np.random.default_rng(0)
    games = [reference_search.sample_game(rng, avoid_wins=index % 2) for index in range(24)]
    return np.stack(
        [reference_search.build_board(game[: rng.integers(len(game))]) for game in games]
    )


def run_searches(planner, params, keys, boards, target_mask=None):
    def search_board(key, cells):
        config = get_search_config(planner)
        return search_position(config, params, key, Position(cells), target_mask)

    return jax.device_get(jax.vmap(search_board)(keys, boards))


@BOTH_BACKENDS
def test_replaced_rules_match_the_reference_search(start, boards, key, lanes):
    def select_reference_moves(params, leaf, gains):
        return sorted(gains, key=gains.get, reverse=True)[: 3 + (leaf.ply == 0)]

    def should_stop(root, expanded_nodes):
        return abs(root.value) >= 2 * len(expanded_nodes) ** -0.5 + 6

    planner = search.planner("fixed", algorithm=BEAM, lanes=lanes, max_expansions=64)
    params = {**start, "lapse_rate": 0.0, "stopping_probability": 0.04, "width": 3.0}
    assert planner.spec.keys() == params.keys()
    keys = jax.random.split(key, len(boards))
    summaries = run_searches(planner, params, keys, boards)
    for index, cells in enumerate(boards):
        expanded_nodes = reference_search.run_search(
            params,
            cells,
            extract_random_draws(planner, params, keys[index], cells),
            select_children=select_reference_moves,
            should_stop=should_stop,
        )
        assert summaries.move[index] == expanded_nodes[0].find_best_child().square
        assert summaries.expansions[index] == len(expanded_nodes)
        assert summaries.solved[index] == expanded_nodes[0].is_solved
    # The budget ends some searches, and the stopping rule ends others after the root.
    unsolved_counts = summaries.expansions[~summaries.solved]
    assert (unsolved_counts == 26).any()
    assert ((unsolved_counts > 1) & (unsolved_counts < 26)).any()


def play_greedy_line(params, cells, draws):
    """Returns the squares of the line that `GREEDY_LINE` builds."""
    mover, opponent = reference_search.split_pieces(cells)
    line = []
    for ply in range(min(draws.budget, 36 - len(mover | opponent))):
        gains = reference_search.compute_gains(params, mover, opponent, draws.features, ply)
        noisy_gains = {square: gain + draws.noise[ply][square] for square, gain in gains.items()}
        line.append(max(noisy_gains, key=noisy_gains.get))
        mover, opponent = opponent, mover | {line[-1]}
        if reference_search.has_four(opponent):
            break
    return line


@BOTH_BACKENDS
def test_algorithm_with_another_tree_matches_plain_python(start, boards, key, lanes):
    planner = search.planner("fixed", algorithm=GREEDY_LINE, lanes=lanes, max_expansions=64)
    params = {**start, "lapse_rate": 0.0, "stopping_probability": 0.1}
    keys = jax.random.split(key, len(boards))
    # With no target at all, the shortcut of best-first search would stop every search at the root.
    summaries = run_searches(planner, params, keys, boards, target_mask=jnp.zeros(36, bool))
    for index, cells in enumerate(boards):
        draws = extract_random_draws(planner, params, keys[index], cells)
        line = play_greedy_line(params, cells, draws)
        assert summaries.move[index] == line[-1]
        assert summaries.expansions[index] == summaries.depth[index] == len(line)
    assert summaries.expansions.max() == 11


def test_pruning_rule_cannot_select_illegal_moves_or_bias_a_lapse(start, key):
    def select_everything(inputs, candidates):
        return jnp.ones_like(candidates.is_legal)

    algorithm = dataclasses.replace(search.BEST_FIRST, select_children=select_everything)
    planner = search.planner("fixed", algorithm=algorithm)
    cells = reference_search.build_board([0, 9, 1, 10, 2, 11])
    tree = search.inspect(planner, {**start, "lapse_rate": 0}, cells, key=key).tree
    assert tree.square.tolist() == np.flatnonzero(cells == 0).tolist()
    for search_key in jax.random.split(key, 5):
        lapse_params = {**start, "lapse_rate": 1}
        move = search.inspect(planner, lapse_params, cells, key=search_key).move
        assert move == search.inspect(search.planner(), lapse_params, cells, key=search_key).move


def test_best_first_is_the_default_algorithm():
    assert search.planner(algorithm="best_first") is search.planner()
    assert search.planner(algorithm=dataclasses.replace(search.BEST_FIRST)) is search.planner()
    assert search.planner().algorithm == search.BEST_FIRST


def test_user_defined_algorithm_has_no_pretrained_emulator():
    assert search.planner().surrogate is not None
    assert search.planner(algorithm=BEAM).surrogate is None
    assert jaxplan.fix(search.planner(algorithm=BEAM), width=2).surrogate is None


@pytest.mark.parametrize("algorithm", ["minimax", None, select_top_moves])
def test_planner_rejects_an_unknown_algorithm(algorithm):
    with pytest.raises(InputError, match=r"must be 'best_first', .* or a search\.Algorithm"):
        search.planner(algorithm=algorithm)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"should_continue": None}, "should_continue must be a function"),
        ({"should_continue": lambda inputs, state: state.node_count}, "a boolean scalar, not int"),
        ({"select_children": lambda inputs, candidates: jnp.ones(36, bool)}, r"shape \(36,\)"),
        ({"spec": {"width": 3}}, "spec must map identifiers to Param"),
        ({"spec": {"center": jaxplan.Param(1.0)}}, "reserves the name 'center'"),
    ],
)
def test_invalid_algorithm_raises(start, moves, key, fields, message):
    with pytest.raises(InputError, match=message):
        planner = search.planner(algorithm=dataclasses.replace(search.BEST_FIRST, **fields))
        jaxplan.simulate(planner, start, moves[:1], key=key)


def test_inspect_rejects_another_type_of_tree(start, boards, key):
    with pytest.raises(InputError, match="builds a LineTree"):
        search.inspect(search.planner(algorithm=GREEDY_LINE), start, boards[0], key=key)


def make_limited_planner(max_node_count):
    def is_below_limit(inputs, state):
        return state.node_count < max_node_count

    algorithm = dataclasses.replace(search.BEST_FIRST, should_continue=is_below_limit)
    return search.planner(algorithm=algorithm)


@pytest.mark.slow
def test_fingerprints_distinguish_rules_that_differ_only_in_a_constant():
    fingerprints = compute_algorithm_fingerprints(make_limited_planner(900))
    nested_model = jaxplan.fix(make_limited_planner(900), center=1.0)
    assert has_same_algorithms(fingerprints, compute_algorithm_fingerprints(nested_model))
    for other_planner in (make_limited_planner(901), search.planner()):
        assert not has_same_algorithms(fingerprints, compute_algorithm_fingerprints(other_planner))


@pytest.mark.slow
def test_trained_emulator_is_reused_only_for_its_algorithm(
    start, moves, key, tmp_path, monkeypatch
):
    # test_emulator.py covers the gradient steps, which take most of a minute to compile.
    monkeypatch.setattr(
        "jaxplan.search.emulator.training.train_weights", lambda weights, *_, **__: weights
    )

    def train_emulator(planner):
        return jaxplan.train_emulator(planner, key=key, examples=2000, path=tmp_path / "beam.npz")

    planner = search.planner(algorithm=BEAM)
    params = {**start, "width": 2.0}
    trained = jaxplan.log_likelihood(train_emulator(planner).surrogate, params, moves[:20])
    loaded = jaxplan.log_likelihood(train_emulator(planner).surrogate, params, moves[:20])
    assert np.isfinite(trained.nll)
    assert loaded.nll == trained.nll
    with pytest.raises(InputError, match="another search algorithm"):
        train_emulator(search.planner())


def test_parameter_file_rejects_an_algorithm_that_it_cannot_record(start, tmp_path):
    with pytest.raises(InputError, match="cannot record this planner's algorithm"):
        jaxplan.write_params(tmp_path / "params.csv", make_limited_planner(5), start)
