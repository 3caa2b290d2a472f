"""Operations on pytrees whose leaves have dotted names or share a leading axis."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

PyTree = Any


def format_leaf_path(path: jax.tree_util.KeyPath) -> str:
    """Returns the dotted name, such as `planner.center`, of the leaf at `path`."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def flatten_by_name(tree: PyTree) -> dict[str, Any]:
    """Returns the leaves of `tree` by their dotted names."""
    return {format_leaf_path(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def take_rows(tree: PyTree, index: Any) -> PyTree:
    """Returns `tree` with `leaf[index]` in place of each leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate_rows(trees: Iterable[PyTree]) -> PyTree:
    """Returns one tree of NumPy arrays with the rows of all `trees`, in order."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def select_tree(condition: ArrayLike, if_true: PyTree, if_false: PyTree) -> PyTree:
    """Returns `jnp.where(condition, if_true, if_false)` for each pair of leaves."""
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
