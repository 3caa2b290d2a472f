"""Features of a move, and gates of a position, from which terms of a planner are built.

Every array has the squares on its first axis, and any batch axes after it. The functions use only
operators and array methods, so that they apply to NumPy and JAX arrays alike.
"""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxplan.board import COLUMNS, ROWS, SQUARES, Position
from jaxplan.board.geometry import SQUARE_COORDINATES
from jaxplan.board.history import HISTORY_CHANNELS
from jaxplan.core.combinators.terms import Factor
from jaxplan.core.errors import InputError
from jaxplan.search.mechanisms import Mechanism, as_mechanisms
from jaxplan.search.move_features import MECHANISMS

_MOVE = "*"
_ANY = "?"
_OFF_BOARD = "#"
_CELL_SYMBOLS = "xo.XO#"
# Each matrix maps a pattern's (row, column) offsets to those on the board.
_MIRRORS = [np.diag([row_sign, column_sign]) for row_sign in (1, -1) for column_sign in (1, -1)]
_TRANSPOSES = [matrix[::-1] for matrix in _MIRRORS]
_DIAGONALS = [matrix @ [[1, 1], [-1, 1]] for matrix in _MIRRORS]
_TRANSFORMS_BY_ORIENTATION: dict[str, list[Any]] = {
    "fixed": _MIRRORS[:1],
    "mirrored": _MIRRORS,
    "rotated": _MIRRORS + _TRANSPOSES,
    "horizontal": _MIRRORS,
    "vertical": _TRANSPOSES,
    "diagonal": _DIAGONALS,
    "line": _MIRRORS + _TRANSPOSES + _DIAGONALS,
}
_ORIENTATION_PHRASES = {
    "fixed": "exactly as drawn",
    "mirrored": "or its mirror images",
    "rotated": "in any rotation or reflection",
    "horizontal": "along a row",
    "vertical": "along a column",
    "diagonal": "along a diagonal",
    "line": "in any direction",
}

# A cell of a pattern, as its symbol and its row and column offsets from the move.
type _Cell = tuple[str, int, int]


@functools.cache
def _get_neighbour_indices(row_offset: int, column_offset: int) -> Int[np.ndarray, " 36"]:
    """Returns the square at an offset from each square, or `SQUARES` if that is off the board."""
    rows, columns = (SQUARE_COORDINATES + np.array([row_offset, column_offset])).T
    is_on_board = (rows >= 0) & (rows < ROWS) & (columns >= 0) & (columns < COLUMNS)
    return np.where(is_on_board, rows * COLUMNS + columns, SQUARES)


class BoardView:
    """One position or a batch of them, in the layout in which factors read it.

    Attributes:
        position: The positions, whose fields have any batch axis first.
        piece_count: The number of pieces on each board.
    """

    def __init__(self, position: Position) -> None:
        self.position = position
        board: Any = position.board
        previous: Any = position.previous
        xp = board.__array_namespace__()
        cells = xp.concatenate([board.T, xp.full_like(board.T[:1], 2)])
        squares = np.arange(SQUARES + 1).reshape(-1, *[1] * (board.ndim - 1))
        self._planes = {
            "x": cells == 1,
            "o": cells == -1,
            ".": cells == 0,
            "O": squares == previous.T[0],
            "X": squares == previous.T[1],
            _OFF_BOARD: cells == 2,
        }
        self._matches: dict[_Cell, Any] = {}
        self.piece_count = (board != 0).sum(axis=-1)

    def match_cell(self, cell: _Cell) -> Any:
        """Returns, for a move on each square, whether the board has the symbol of `cell`."""
        if cell not in self._matches:
            symbol, *offset = cell
            self._matches[cell] = self._planes[symbol][_get_neighbour_indices(*offset)]
        return self._matches[cell]


@dataclasses.dataclass(frozen=True)
class BoardFactor(Factor):
    """The base class of the factors of four-in-a-row."""

    def compute(self, view: BoardView) -> Any:
        """Returns the value for each square or, for a gate, for the position."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Pattern(BoardFactor):
    """The number of ways in which a move matches a diagram.

    Attributes:
        diagram: Rows of symbols, separated by `/`. `*` is the move, `x` a piece of the mover, `o`
            one of the opponent, `X` and `O` their last moves, `.` an empty square, `#` a square
            off the board, and `?` anything.
        orientation: `"fixed"`, `"mirrored"` or `"rotated"`. For a diagram of one row, it may also
            be `"horizontal"`, `"vertical"`, `"diagonal"`, or `"line"` for all three.
    """

    diagram: str
    orientation: str = "line"

    def __post_init__(self) -> None:
        symbols = set(self.diagram) - {_MOVE, _ANY, "/"}
        if self.diagram.count(_MOVE) != 1 or not symbols or not symbols <= set(_CELL_SYMBOLS):
            raise InputError(
                f"diagram must have one '*' and some of '{_CELL_SYMBOLS}', not {self.diagram!r}."
            )
        valid_names = list(_TRANSFORMS_BY_ORIENTATION)[: 3 if "/" in self.diagram else None]
        if self.orientation not in valid_names:
            raise InputError(
                f"The orientation of {self.diagram!r} must be one of {', '.join(valid_names)}, not "
                f"{self.orientation!r}."
            )

    @functools.cached_property
    def images(self) -> frozenset[tuple[_Cell, ...]]:
        """The distinct images of the diagram. Patterns with equal images are equivalent."""
        cells = [
            (symbol, np.array([row, column]))
            for row, text in enumerate(self.diagram.split("/"))
            for column, symbol in enumerate(text)
            if symbol != _ANY
        ]
        move_offset = dict(cells)[_MOVE]
        images = set()
        for matrix in _TRANSFORMS_BY_ORIENTATION[self.orientation]:
            image: list[_Cell] = []
            for symbol, offset in cells:
                if symbol != _MOVE:
                    row, column = (matrix @ (offset - move_offset)).tolist()
                    image.append((symbol, row, column))
            images.add(tuple(sorted(image)))
        return frozenset(images)

    def compute(self, view: BoardView) -> Any:
        """Returns the number of images that match, for a move on each square."""
        matches = (
            functools.reduce(operator.and_, map(view.match_cell, cells))
            for cells in sorted(self.images)
        )
        return sum(match.astype(np.int8) for match in matches)

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return f"matches of the pattern {self.diagram} {_ORIENTATION_PHRASES[self.orientation]}"

    def format_definition(self) -> str:
        """Returns the diagram, with one row per line."""
        return "\n".join(" ".join(row) for row in self.diagram.split("/"))


@dataclasses.dataclass(frozen=True)
class Earlier(BoardFactor):
    """A `channel` of `Position.history`, which is 0 in a position that has no history."""

    channel: str

    def __post_init__(self) -> None:
        if self.channel not in HISTORY_CHANNELS:
            raise InputError(
                f"channel must be one of {', '.join(HISTORY_CHANNELS)}, not {self.channel!r}."
            )

    def compute(self, view: BoardView) -> Any:
        """Returns the channel's value for each square."""
        position: Any = view.position
        if position.history is None:
            return 0 * position.board.T
        return position.history[..., list(HISTORY_CHANNELS).index(self.channel)].T

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return HISTORY_CHANNELS[self.channel]

    def get_name(self) -> str:
        """Returns the name of the channel."""
        return self.channel


@dataclasses.dataclass(frozen=True)
class Part(BoardFactor):
    """One feature of a `search.Mechanism`.

    Attributes:
        mechanism: A mechanism, or the name of a built-in one.
        part: The name of the feature, if the mechanism has several.
    """

    mechanism: str | Mechanism
    part: str | None = None

    def __post_init__(self) -> None:
        if self.part not in (self.resolved.parts or [None]):
            raise InputError(f"part must be one of {self.resolved.parts}, not {self.part!r}.")

    @functools.cached_property
    def resolved(self) -> Mechanism:
        """The mechanism itself."""
        (mechanism,) = as_mechanisms(self.mechanism, MECHANISMS)
        return mechanism

    @property
    def index(self) -> int:
        """The column of the feature in the mechanism's `table`."""
        return self.resolved.parts.index(self.part) if self.part else 0

    def compute(self, view: BoardView) -> Any:
        """Returns the feature for each square of a single position."""
        return self.resolved.table(view.position)[:, self.index]

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        name = self.resolved.name
        if name == "squares":
            row, column = SQUARE_COORDINATES[self.index] + 1
            return f"1 for the square in row {row} and column {column}"
        feature = f"{name}: {self.part}" if self.part else name
        return f"the feature '{feature.replace('_', ' ')}'"

    def get_name(self) -> str:
        """Returns the name of the feature's weight in the mechanism."""
        return list(self.resolved.spec)[self.index]

    def format_definition(self) -> str:
        """Returns the mechanism's own description."""
        return self.resolved.description


@dataclasses.dataclass(frozen=True)
class Pieces(BoardFactor):
    """A gate: 1 if the board has from `low` to `high` pieces, and otherwise 0."""

    low: int
    high: int

    is_gate = True

    def compute(self, view: BoardView) -> Any:
        """Returns the indicator."""
        return (view.piece_count >= self.low) & (view.piece_count <= self.high)

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        if self.high == 0:
            return "1 on the empty board"
        if (self.low, self.high) == (0, 1):
            return "1 on each player's first move"
        return f"1 on a board with {self.low} to {self.high} pieces"


@dataclasses.dataclass(frozen=True)
class BlackToMove(BoardFactor):
    """A gate: 1 if Black is to move, and otherwise 0."""

    is_gate = True

    def compute(self, view: BoardView) -> Any:
        """Returns the indicator."""
        return view.piece_count % 2 == 0

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return "1 if Black is to move"
