"""Tree-search algorithms, each defined as pure steps that any backend can run."""

from collections.abc import Mapping

from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.fixed_branching import FIXED_BRANCHING
from jaxplan.search.algorithms.fixed_depth import FIXED_DEPTH
from jaxplan.search.algorithms.interface import Algorithm
from jaxplan.search.algorithms.mcts import MCTS

# The built-in algorithms, by the names that `search.planner(algorithm=...)` accepts.
ALGORITHMS: Mapping[str, Algorithm] = {
    "best_first": BEST_FIRST,
    "fixed_branching": FIXED_BRANCHING,
    "fixed_depth": FIXED_DEPTH,
    "mcts": MCTS,
}


def find_algorithm_name(algorithm: Algorithm) -> str | None:
    """Returns the name of a built-in `algorithm`, or `None` for a user-defined one."""
    return next((name for name, builtin in ALGORITHMS.items() if builtin == algorithm), None)


def find_base_algorithm_name(algorithm: Algorithm) -> str:
    """Returns the name of the built-in algorithm whose parameters `algorithm` extends."""
    for name, builtin in ALGORITHMS.items():
        has_builtin_params = builtin.spec.keys() <= algorithm.spec.keys()
        if has_builtin_params and builtin.replaced_params == algorithm.replaced_params:
            return name
    return "best_first"


def describe_algorithm(algorithm: Algorithm) -> str:
    """Returns the name of `algorithm`, or that of its base with the steps that differ from it."""
    if name := find_algorithm_name(algorithm):
        return name
    base_name = find_base_algorithm_name(algorithm)
    base_steps = ALGORITHMS[base_name].get_steps()
    changes = [
        f"{field}={getattr(step, '__name__', type(step).__name__)}"
        for field, step in algorithm.get_steps().items()
        if step != base_steps[field]
    ]
    return f"{base_name}({', '.join(changes)})"
