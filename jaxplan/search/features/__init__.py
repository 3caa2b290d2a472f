"""Features of moves, from which `discover` builds its candidates."""

from jaxplan.search.features.discovered import DISCOVERED
from jaxplan.search.features.factors import (
    BlackToMove,
    BoardFactor,
    BoardView,
    Earlier,
    Part,
    Pattern,
    Pieces,
)
from jaxplan.search.features.terms import make_mechanisms

__all__ = [
    "DISCOVERED",
    "BlackToMove",
    "BoardFactor",
    "BoardView",
    "Earlier",
    "Part",
    "Pattern",
    "Pieces",
    "make_mechanisms",
]
