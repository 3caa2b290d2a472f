"""The published variations of the planner, and the measures that are derived from its fits."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxplan
from jaxplan import InputError, board, search
from jaxplan.search.heuristic.feature_masks import sample_feature_masks
from jaxplan.search.heuristic.features import PATTERN_CODES
from jaxplan.search.heuristic.layout import LANE_BY_LINE
from tests.search.random_draws import extract_random_draws
from tests.support import reference_search

PLANNER = search.planner()
SEARCH_COUNT = 4000


def sample_included_fractions(drop_rates):
    """Returns the fraction of patterns that are not dropped, by search, line and class."""
    seeds = jax.random.bits(jax.random.key(0), (SEARCH_COUNT, 2))
    masks = np.asarray(jax.vmap(lambda seed: sample_feature_masks(seed, drop_rates))(seeds))
    masks = masks[:, LANE_BY_LINE, None]
    # A mask has the bit of each included pattern's code set.
    fractions = [(masks >> codes & 1).mean(axis=-1) for codes in PATTERN_CODES.values()]
    return np.stack(fractions, axis=-1)


def test_drop_rates_apply_by_orientation():
    rates = {"feature_drop": 0.1, "vertical_drop": 0.4, "diagonal_drop": 0.7}
    strides = board.LINES[:, 1] - board.LINES[:, 0]
    expected = np.select([strides == 1, strides == 9], [0.9, 0.6], 0.3)
    fractions = sample_included_fractions(rates).mean(axis=(0, 2))
    np.testing.assert_allclose(fractions, expected, atol=0.02)


def test_drop_rates_apply_by_class():
    rates = {"feature_drop": 0.1, "unconnected_two_drop": 0.3, "three_drop": 0.5, "four_drop": 0.8}
    fractions = sample_included_fractions(rates).mean(axis=(0, 1))
    np.testing.assert_allclose(fractions, [0.9, 0.7, 0.5, 0.2], atol=0.01)


def test_dropping_a_square_drops_all_of_its_lines():
    fractions = sample_included_fractions({"feature_drop": 0.0, "square_drop": 0.2})
    assert np.isin(fractions.mean(axis=-1), (0, 1)).all()
    is_included = fractions[..., 0]
    union_sizes = [[len({*first, *second}) for first in board.LINES] for second in board.LINES]
    np.testing.assert_allclose(
        is_included.T @ is_included / SEARCH_COUNT, 0.8 ** np.array(union_sizes), atol=0.035
    )


def test_orientation_weights_match_the_reference_search(start):
    planner = search.planner(extension="orientation_weights")
    params = {**start, "lapse_rate": 0, "vertical_scale": 0.5, "diagonal_scale": 1.7}
    rng = np.random.default_rng(0)
    for seed in range(8):
        cells = reference_search.build_board(reference_search.sample_game(rng)[:6])
        key = jax.random.key(seed)
        draws = extract_random_draws(planner, params, key, cells)
        expanded_nodes = reference_search.run_search(params, cells, draws)
        result = search.inspect(planner, params, cells, key=key)
        expected_values = reference_search.list_child_values(expanded_nodes)
        np.testing.assert_allclose(result.tree.value, expected_values, atol=3e-3)


@pytest.fixture(scope="module")
def greedy_summaries(start, moves, key):
    """The searches of 100 positions, without a tree, noise or feature drop."""
    planner = search.planner("fixed", lesion=["tree", "noise", "feature_drop"])
    params = {name: start[name] for name in planner.spec} | {"lapse_rate": 0}
    return search.summarize(planner, params, moves[:100], key=key, samples=400)


def test_greedy_planner_plays_the_highest_gain(start, moves, greedy_summaries):
    gains = jax.vmap(lambda cells: search.move_gains(start, cells))(moves.observation.board[:100])
    played_gains = np.take_along_axis(gains, greedy_summaries.move, axis=1)
    assert (greedy_summaries.expansions == 1).all()
    assert (np.nanmax(gains, axis=1, keepdims=True) - played_gains).max() < 0.01


def test_greedy_planner_breaks_ties_at_random(greedy_summaries):
    opening_moves = greedy_summaries.move[0]
    assert set(opening_moves) == {13, 22}
    assert stats.binomtest(np.sum(opening_moves == 13), 400).pvalue > 1e-3


def test_variations_add_and_remove_parameters():
    assert set(PLANNER.spec) - set(search.planner(lesion="pruning").spec) == {"pruning_threshold"}
    changed_names = set(search.planner(extension="square_drop").spec) ^ set(PLANNER.spec)
    assert changed_names == {"square_drop", "feature_drop"}


def test_order_of_lesions_does_not_matter():
    assert search.planner(lesion=["four", "tree"]) is search.planner(lesion=("tree", "four"))


def test_simulate_rejects_a_lesioned_parameter(start, moves, key):
    with pytest.raises(InputError, match="fixes 'four' at 0"):
        jaxplan.simulate(search.planner(lesion="four"), start, moves, key=key)


def test_planner_rejects_an_unknown_lesion():
    with pytest.raises(InputError, match="no lesion 'trees', only: tree"):
        search.planner(lesion="trees")


def test_planner_rejects_drop_rates_by_both_class_and_orientation():
    with pytest.raises(InputError, match="not by both"):
        search.planner(extension=["class_drop", "orientation_drop"])


def test_effort_adds_search_statistics_to_the_move_table(start, moves, key):
    columns = {"response_time": np.arange(50.0), "depth": np.ones(50)}
    timed_moves = moves[:50].replace(columns=columns)
    table = search.effort(PLANNER, start, timed_moves, key=key, samples=3)
    summaries = search.summarize(PLANNER, start, timed_moves, key=key, samples=3)
    np.testing.assert_allclose(table.expansions, summaries.expansions.mean(axis=1))
    assert table.response_time.tolist() == list(range(50))
    assert (table.file_depth == 1).all()


@pytest.mark.slow
def test_heuristic_quality_and_planning_depth_match_published_values(data, key):
    published = pd.read_csv(data / "published/derived-metrics.csv")
    moves = jaxplan.read_moves(data / "moves/hvh.tsv")
    params = jaxplan.read_params(data / "published/derived-metrics.csv").params
    outcomes = jaxplan.read_outcomes(data / "published/hvh-outcomes.txt")
    quality = search.heuristic_quality(PLANNER, params, moves, outcomes)
    np.testing.assert_allclose(quality, published.heuristic_quality, atol=1e-4)
    # `benchmarks.measures` covers all 40 participants.
    depth = search.planning_depth(PLANNER, published[list(params)][2::8], moves, key=key, samples=4)
    np.testing.assert_allclose(depth, published.planning_depth[2::8], atol=0.15)
