"""The interface between a search algorithm and the backends that run it.

Every backend runs this schedule for each search:

    tree, state = expand_root(...)
    while state.node_count < budget and not state.is_solved and should_continue(...):
        tree, state = expand_leaf(...)
        while state.backup.node_index != 0:
            tree, backup = backup_step(...)
        state = finish_iteration(...)
    summary = summarize_search(...)

The steps are pure JAX functions of one search. A tree is a `NamedTuple` of tables with one row per
expanded node, and the root has row 0. A step must access the tables only with `kernel.read_row`
and `kernel.write_row`, because the batched backend passes views of shared tables. It must not
write inside JAX control flow, and a row is uninitialized until the search writes it.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.params import Param
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs
from jaxplan.search.heuristic.evaluation import ILLEGAL_GAIN, Gains

# A `NamedTuple` of tables, whose type each algorithm defines.
Tree = Any

_REPLACEABLE_PARAMS = ("pruning_threshold", "stopping_probability", "stability_threshold")


class Summary(NamedTuple):
    """The outcome of one search, or of an array of searches.

    Attributes:
        move: The square that was played.
        lapsed: Whether the move was random, with no search.
        expansions: The number of expanded nodes, including the root. It is 0 for a lapse.
        solved: Whether the lower and upper bounds on the root's outcome are equal. Fixed-depth
            search and MCTS keep no bounds, so it is false for them.
        depth: The planning depth. For an unsolved search, it is the ply of the leaf that would be
            selected next, minus 1. For a solved search, it is the ply of the last expanded leaf.
            In fixed-depth search, it is the ply of the deepest expanded node.
    """

    move: Int[Array | np.ndarray, " ..."]
    lapsed: Bool[Array | np.ndarray, " ..."]
    expansions: Int[Array | np.ndarray, " ..."]
    solved: Bool[Array | np.ndarray, " ..."]
    depth: Int[Array | np.ndarray, " ..."]


class Candidates(NamedTuple):
    """The moves from a node that is being expanded, as a pruning rule receives them.

    Attributes:
        gains: The noisy gain of each move, up to a constant. The first 36 entries are the squares,
            and the rest is padding. Entries that are not legal moves are below `-1e29`.
        max_gain: The maximum of `gains`.
        ply: The node's distance from the root.
        node_index: The number of nodes that were expanded before this one.
    """

    gains: Float[Array, " 48"]
    max_gain: Float[Array, ""]
    ply: Int[Array, ""]
    node_index: Int[Array, ""]

    @property
    def is_legal(self) -> Bool[Array, " 48"]:
        """Whether each entry of `gains` is an empty square."""
        return self.gains > ILLEGAL_GAIN / 10


@runtime_checkable
class Backup(Protocol):
    """A pytree that holds the progress of a backup from a leaf to the root."""

    @property
    def node_index(self) -> Int[Array, " ..."]:
        """The row of the node that the backup has reached. The backup ends at 0, the root."""


@runtime_checkable
class SearchState(Protocol):
    """A `NamedTuple` of everything that changes during a search, apart from the tree."""

    @property
    def node_count(self) -> Int[Array, " ..."]:
        """The number of rows of the tree that are in use. An iteration adds at most one."""

    @property
    def backup(self) -> Backup:
        """The field that `backup_step` advances."""

    @property
    def is_solved(self) -> Bool[Array, " ..."]:
        """Whether no leaf remains to be expanded, which ends the search."""

    @property
    def _replace(self) -> Callable[..., Self]: ...


@runtime_checkable
class PruningRule(Protocol):
    """The type of `Algorithm.select_children`."""

    def __call__(self, inputs: SearchInputs, candidates: Candidates, /) -> Bool[Array, " 48"]:
        """Returns which of `candidates` become children of the node."""


@runtime_checkable
class StoppingRule(Protocol):
    """The type of `Algorithm.should_continue`."""

    def __call__(self, inputs: SearchInputs, state: Any, /) -> Bool[Array, " ..."] | bool:
        """Returns whether the search, whose `SearchState` is `state`, expands another node."""


@runtime_checkable
class TreeShapes(Protocol):
    """The type of `Algorithm.get_tree_shapes`."""

    def __call__(self, capacity: int, /) -> Tree:
        """Returns a tree of `jax.ShapeDtypeStruct`, each with `capacity` rows."""


@runtime_checkable
class RootExpansion(Protocol):
    """The type of `Algorithm.expand_root`."""

    def __call__(
        self, tree: Tree, context: SearchContext, gains: Gains, select_children: PruningRule, /
    ) -> tuple[Tree, SearchState]:
        """Writes row 0 of `tree` from the root's `gains`, and returns the initial state."""


@runtime_checkable
class LeafExpansion(Protocol):
    """The type of `Algorithm.expand_leaf`."""

    def __call__(
        self, tree: Tree, context: SearchContext, state: Any, select_children: PruningRule, /
    ) -> tuple[Tree, SearchState]:
        """Selects and expands a leaf, and returns a state whose `backup` starts at that leaf."""


@runtime_checkable
class BackupStep(Protocol):
    """The type of `Algorithm.backup_step`."""

    def __call__(self, tree: Tree, backup: Any, /) -> tuple[Tree, Backup]:
        """Propagates `backup` from its node to that node's parent."""


@runtime_checkable
class TreeQuery[Result](Protocol):
    """The type of the steps that only read the tree, between two iterations."""

    def __call__(self, tree: Tree, context: SearchContext, state: Any, /) -> Result:
        """Returns a result for the search whose `SearchState` is `state`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    """A tree-search algorithm, as pure JAX functions that every backend can run.

    Pass one to `search.planner(algorithm=...)`. To change one rule of best-first search, use
    `dataclasses.replace`:

    ```python
    def keep_close_moves(inputs, candidates):
        margin = inputs.pruning_threshold / (1 + candidates.ply)
        return candidates.max_gain - candidates.gains < margin


    narrowing = dataclasses.replace(search.BEST_FIRST, select_children=keep_close_moves)
    planner = search.planner(algorithm=narrowing)
    ```

    The heuristic, the noise, the lapses and the budget are the same for all algorithms. A lapse is
    a search with zero weights, a budget of 1, and only the move of highest gain as a child.

    Args:
        get_tree_shapes: Returns the shapes of the tree's tables for a number of rows.
        expand_root: Writes the root's row of the tree, and returns the initial state.
        expand_leaf: Selects a leaf, expands it, and starts a backup from it.
        backup_step: Propagates a backup by one ply towards the root.
        finish_iteration: Returns the state after a backup has reached the root.
        summarize_search: Returns the `Summary` of a search that has stopped.
        should_continue: The stopping rule, `(inputs, state) -> bool`. A search also stops when it
            is solved or has used its budget, so this rule can only end it earlier.
        select_children: The pruning rule, `(inputs, candidates) -> bool[48]`. Whatever it returns,
            the move of highest gain becomes a child, and an illegal move does not.
        spec: Additional scalar parameters of the planner, by name. The steps read their values
            from `inputs.algorithm_params`.
        replaced_params: The parameters of best-first search that this algorithm does not have, or
            that `spec` defines anew: any of `pruning_threshold`, `stopping_probability` and
            `stability_threshold`. Without `stopping_probability` a search has no budget.
        lesions: The values that a lesion fixes, by its name, where they differ from
            `search.LESIONS`.
        capacity: A constant number of rows for the tree, which overrides `max_expansions`. It must
            exceed the largest `node_count` of the algorithm's states.
        is_decided_at_root: An optional shortcut that ends a search after `expand_root`. It must
            return true only if the move is already final, or cannot be in `inputs.target_mask`.
            That of `BEST_FIRST` requires that the move played is always a child of the root.
        has_independent_backup_steps: Whether no `backup_step` accesses a row that an earlier step
            of the same backup wrote. The batched backend then combines their writes.

    Raises:
        InputError: If a step is not callable, or `spec` does not map names to `Param` objects.
    """

    get_tree_shapes: TreeShapes
    expand_root: RootExpansion
    expand_leaf: LeafExpansion
    backup_step: BackupStep
    finish_iteration: TreeQuery[SearchState]
    summarize_search: TreeQuery[Summary]
    should_continue: StoppingRule
    select_children: PruningRule
    spec: Mapping[str, Param] = dataclasses.field(default_factory=dict, hash=False)
    replaced_params: tuple[str, ...] = ()
    lesions: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict, hash=False)
    capacity: int | None = None
    is_decided_at_root: TreeQuery[Bool[Array, ""]] | None = None
    has_independent_backup_steps: bool = False

    def __post_init__(self) -> None:
        for name, step in self.get_steps().items():
            if not callable(step):
                raise InputError(f"Algorithm.{name} must be a function, not {step!r}.")
        is_valid_spec = isinstance(self.spec, Mapping) and all(
            isinstance(name, str) and name.isidentifier() and isinstance(param, Param)
            for name, param in self.spec.items()
        )
        if not is_valid_spec:
            raise InputError(f"Algorithm.spec must map identifiers to Param, not {self.spec!r}.")
        if not isinstance(self.replaced_params, tuple) or not all(
            name in _REPLACEABLE_PARAMS for name in self.replaced_params
        ):
            raise InputError(
                f"Algorithm.replaced_params must be a tuple of names from {_REPLACEABLE_PARAMS}, "
                f"not {self.replaced_params!r}."
            )
        if self.capacity is not None:
            check_count("Algorithm.capacity", self.capacity)

    def get_steps(self) -> dict[str, Any]:
        """Returns the required functions by field name. They determine the algorithm's moves."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        }
