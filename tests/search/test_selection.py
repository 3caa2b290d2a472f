"""User-defined selection rules of best-first search."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Param, search
from jaxplan.search.algorithms import describe_algorithm
from jaxplan.search.backends import batched


def score_children(inputs, children):
    """Is best-first search at `breadth` 0. At a large one, it expands the smallest subtree."""
    return children.values - inputs.algorithm_params["breadth"] * children.expansions


BALANCED = dataclasses.replace(
    search.with_selection(score_children), spec={"breadth": Param(0.0, (0, 1e6))}
)


@pytest.mark.slow
def test_selection_by_value_is_best_first_search(start, moves, key):
    expected = search.summarize(search.planner(), start, moves[:300], key=key)
    params = {**start, "breadth": 0.0}
    summaries = search.summarize(search.planner(algorithm=BALANCED), params, moves[:300], key=key)
    for field, expected_field in zip(summaries, expected, strict=True):
        np.testing.assert_array_equal(field, expected_field)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [None, 4], ids=["sequential", "batched"])
def test_selection_by_subtree_size_fills_each_ply_in_turn(start, key, lanes, monkeypatch):
    monkeypatch.setattr(batched, "_BACKUP_STEPS_PER_TICK", 2)
    planner = search.planner(algorithm=BALANCED, lanes=lanes)
    params = {**start, "breadth": 1e4, "lapse_rate": 0.0, "pruning_threshold": np.inf}
    empty_board = jaxplan.make_moves(np.zeros((1, 36), np.int8))
    summaries = search.summarize(planner, params, empty_board, key=key, samples=200)
    # The next leaf is a child of the root until the root and its 36 children have been expanded.
    np.testing.assert_array_equal(summaries.depth, summaries.expansions >= 37)
    assert 0.2 < summaries.depth.mean() < 0.8


def test_description_of_the_algorithm_names_the_rule():
    assert "finish_iteration=score_children" in describe_algorithm(BALANCED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None,), "rule must be a function"),
        ((score_children, search.ALGORITHMS["mcts"]), "steps of best-first search"),
        ((lambda inputs, children: jnp.zeros(36),), r"not \(36,\)"),
    ],
)
def test_invalid_selection_raises(arguments, message, start, moves, key):
    with pytest.raises(InputError, match=message):
        planner = search.planner(algorithm=search.with_selection(*arguments))
        search.summarize(planner, start, moves[:1], key=key)
