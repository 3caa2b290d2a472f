"""Finding the planner inside a model that combinators have built from it."""

from typing import NamedTuple

from jaxplan.board import Position
from jaxplan.core.errors import InputError
from jaxplan.core.model import InnerModel, Model
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.model import Planner


class NestedPlanner(NamedTuple):
    """A planner, and how the parameters of an enclosing model map to the planner's.

    Attributes:
        planner: The result of `search.planner`.
        path: The inner models from the enclosing model down to `planner`.
        is_mixed: Whether the enclosing model follows another model on some trials.
    """

    planner: Planner
    path: tuple[InnerModel, ...] = ()
    is_mixed: bool = False

    def expand_params(self, params: PyTree, position: Position) -> PyTree:
        """Returns every value that the search uses in `position`, fixed ones included."""
        for inner in self.path:
            params = inner.map_params(params, position)
        return {**params, **self.planner.fixed}


def find_planners(model: Model) -> list[NestedPlanner]:
    """Returns each planner whose moves `model` may play."""
    if isinstance(model, Planner):
        return [NestedPlanner(model)]
    is_mixture = len(model.inner_models) > 1
    return [
        NestedPlanner(nested.planner, (inner, *nested.path), is_mixture or nested.is_mixed)
        for inner in model.inner_models
        for nested in find_planners(inner.model)
    ]


def resolve_planner(model: Model) -> NestedPlanner:
    """Returns the planner that plays all moves of `model`, or raises `InputError`."""
    planners = find_planners(model) if isinstance(model, Model) else []
    if not planners or planners[0].is_mixed:
        raise InputError(
            "The model must come from search.planner(), optionally changed by fix, tie, vary, "
            "with_bounds or with_prior. For a mixture, pass its planner and that planner's "
            "parameters."
        )
    return planners[0]
