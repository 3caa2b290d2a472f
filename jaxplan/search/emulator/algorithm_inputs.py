"""The parameters of the other built-in algorithms, as inputs of the best-first emulator's network.

Each parameter takes the place of the input whose effect is most similar. The algorithm's emulator
thus has the same network, and its training starts close to the target. After any change here,
retrain these emulators.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

# The logarithm of the factor by which one more ply multiplies the equivalent best-first budget.
_LOG_BUDGET_PER_PLY = 1.2


def encode_algorithm_params(algorithm_name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the inputs that stand for the parameters that an algorithm adds to `values`.

    Besides parameters of best-first search, they may include `child_count`, the typical number of
    moves that the root considers, and `is_fixed`, which replaces the type of budget.
    """
    match algorithm_name:
        case "fixed_branching":
            branching_factor = values["branching_factor"]
            return {"pruning_threshold": 0.6 * branching_factor, "child_count": branching_factor}
        case "fixed_depth":
            depth = values["depth"]
            return {
                "stopping_probability": jnp.exp(_LOG_BUDGET_PER_PLY * (1 - depth)),
                # The policy alternates with the parity of the depth. This is 1 where it is even.
                "is_fixed": (1 + jnp.cos(jnp.pi * depth)) / 2,
            }
        case "mcts":
            # More exploration visits more of the root's moves.
            child_count = 1 + 3 * jnp.sqrt(values["exploration_constant"])
            return {"pruning_threshold": child_count - 1, "child_count": child_count}
    return {}
