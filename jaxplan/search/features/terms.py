"""Converting terms to the mechanisms that a planner takes."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from jax import Array

from jaxplan.board import Position
from jaxplan.core.combinators.terms import Term, check_terms
from jaxplan.search.features.factors import BoardFactor, BoardView, Earlier
from jaxplan.search.mechanisms import Mechanism


@functools.lru_cache(maxsize=1024)  # Equal terms share one mechanism, and so its compiled code.
def _make_mechanism(name: str, term: Term) -> Mechanism:
    product: Any = term.product

    def compute_feature(position: Position, square: Array) -> Array:
        view = BoardView(position)
        gate = math.prod(gate.compute(view) for gate in product.gates)
        return product.feature.compute(view)[square] * gate

    compute_feature.__doc__ = product.describe()
    return Mechanism(
        name,
        compute_feature,
        spread=term.scale,
        shared=not term.individual,
        center=term.weight,
        uses_history=any(isinstance(factor, Earlier) for factor in product.factors),
    )


def make_mechanisms(terms: Mapping[str, Term]) -> list[Mechanism]:
    """Returns a mechanism for each term, to pass to `search.planner` as its `extension`.

    Args:
        terms: The terms by name, with factors from `search.features`. Each adds one weight of that
            name to the gains at the root.
    """
    check_terms(terms, (), BoardFactor)
    return [_make_mechanism(name, term) for name, term in terms.items()]
