"""Four-in-a-row as pure functions.

A board is an `int8` array of 36 squares, from the perspective of the player to move: 1 for that
player's pieces, -1 for the opponent's and 0 for an empty square. Square `i` is in row `i // 9` and
column `i % 9`, from the top left. The rules accept leading batch axes, and work under `jit` and
`vmap`.
"""

# The imports are lazy so that the file readers can use `geometry` without importing JAX.
lazy from jaxplan.board.bitboards import from_bitboards, to_bitboards
lazy from jaxplan.board.geometry import (
    COLUMNS,
    DIRECTION_OF_LINE,
    LINES,
    MIRRORS,
    ROWS,
    SQUARES,
    UNKNOWN,
)
lazy from jaxplan.board.history import add_history
lazy from jaxplan.board.rules import (
    Position,
    check_playable,
    check_positions,
    empty,
    has_four,
    is_lost,
    is_over,
    legal,
    legal_moves,
    mirror,
    pieces,
    planes,
    play,
    to_text,
)

__all__ = [
    "COLUMNS",
    "DIRECTION_OF_LINE",
    "LINES",
    "MIRRORS",
    "ROWS",
    "SQUARES",
    "UNKNOWN",
    "Position",
    "add_history",
    "check_playable",
    "check_positions",
    "empty",
    "from_bitboards",
    "has_four",
    "is_lost",
    "is_over",
    "legal",
    "legal_moves",
    "mirror",
    "pieces",
    "planes",
    "play",
    "to_bitboards",
    "to_text",
]
