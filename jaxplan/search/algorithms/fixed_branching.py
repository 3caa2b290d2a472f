"""Best-first search in which each expansion keeps a given number of moves."""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxplan.board import SQUARES
from jaxplan.core.params import Normal, Param
from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.inputs import SearchInputs, round_stochastically
from jaxplan.search.algorithms.interface import Candidates
from jaxplan.search.kernel import prevent_fusion


def _rank_gains(gains: Float[Array, " 48"]) -> Int[Array, " 48"]:
    """Returns the number of squares whose gain is higher than each of `gains`."""
    # The unrolled sum is vectorized, unlike a sort or a reduction over a table of comparisons.
    comparisons = [(gains[square] > gains).astype(jnp.int32) for square in range(SQUARES)]
    return sum(comparisons[1:], start=comparisons[0])


def select_highest_gains(inputs: SearchInputs, candidates: Candidates) -> Bool[Array, " 48"]:
    """Selects the `branching_factor` moves of highest gain, rounded anew at each expansion."""
    branching_factor = inputs.algorithm_params["branching_factor"]
    child_count = prevent_fusion(
        lambda: round_stochastically(inputs, branching_factor, candidates.node_index)
    )()
    return prevent_fusion(_rank_gains)(candidates.gains) < child_count


FIXED_BRANCHING = dataclasses.replace(
    BEST_FIRST,
    select_children=select_highest_gains,
    spec={
        "branching_factor": Param(
            6.0, (1, 20), (2, 10), "log", Normal(6, 0.5, "log"), domain=(1, SQUARES)
        )
    },
    replaced_params=("pruning_threshold",),
    lesions={"pruning": {"branching_factor": float(SQUARES)}},
)
"""Best-first search with a `branching_factor` instead of a `pruning_threshold`."""
