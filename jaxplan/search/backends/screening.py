"""The first stage of a search, in which the root's expansion alone may decide the move."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp

from jaxplan.core.components import ScreenedDraw
from jaxplan.search.algorithms.inputs import SearchInputs
from jaxplan.search.algorithms.interface import Algorithm, Tree
from jaxplan.search.backends import dispatch

# The run time of a draw that ends at the root, in expansions.
_ROOT_COST = 6
# A budget above the limit indicates an algorithm without one, which is assumed to be typical.
_MAX_INFORMATIVE_BUDGET = 2**20
_TYPICAL_EXPANSION_COUNT = 100


def _skip_expansion(tree: Tree, context: Any, state: Any, select_children: Any) -> tuple[Tree, Any]:
    return tree, state


def _skip_backup_step(tree: Tree, backup: Any) -> tuple[Tree, Any]:
    return tree, backup


@functools.cache
def _remove_iterations(algorithm: Algorithm) -> Algorithm:
    """Returns `algorithm` without the steps below the root, which then need no compilation."""
    return dataclasses.replace(
        algorithm, expand_leaf=_skip_expansion, backup_step=_skip_backup_step
    )


def screen_search(
    algorithm: Algorithm, slot_count: int | None, inputs: SearchInputs
) -> ScreenedDraw:
    """Expands the root. In a tree of one row, a search that would continue returns no move."""
    summary = dispatch.run_search(
        _remove_iterations(algorithm),
        capacity=1,
        slot_count=slot_count,
        defers_longest=False,
        inputs=inputs,
    )
    has_budget = inputs.budget <= _MAX_INFORMATIVE_BUDGET
    expansion_count = jnp.where(has_budget, inputs.budget, _TYPICAL_EXPANSION_COUNT)
    return ScreenedDraw(summary.move, expansion_count.astype(jnp.float32) / _ROOT_COST)
