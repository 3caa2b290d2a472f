"""The squares and lines of the board. It does not import JAX, so that file checks start quickly."""

import numpy as np
lazy from jaxtyping import Float, Int

ROWS = 4
COLUMNS = 9
SQUARES = ROWS * COLUMNS
# The number of pieces in a row that wins the game.
LINE_LENGTH = 4
# The placeholder for a square or a participant that is not known.
UNKNOWN = -1

# The row and the column of each square.
SQUARE_COORDINATES: Int[np.ndarray, "36 2"] = np.stack(
    np.divmod(np.arange(SQUARES), COLUMNS), axis=1
)
# The Euclidean distance between each pair of squares.
SQUARE_DISTANCES: Float[np.ndarray, "36 36"] = np.linalg.norm(
    SQUARE_COORDINATES[:, None] - SQUARE_COORDINATES, axis=-1
).astype(np.float32)
# The top left, top right, bottom left and bottom right squares.
CORNERS: Int[np.ndarray, " 4"] = np.array([0, COLUMNS - 1, SQUARES - COLUMNS, SQUARES - 1])
_CENTER_COORDINATES = np.array([ROWS - 1, COLUMNS - 1]) / 2
# The inverse of each square's distance from the center of the board.
CENTRALITY: Float[np.ndarray, " 36"] = (
    1 / np.hypot(*(SQUARE_COORDINATES - _CENTER_COORDINATES).T)
).astype(np.float32)

_GRID = np.arange(SQUARES).reshape(ROWS, COLUMNS)
# The permutations of the squares for no reflection, left to right, top to bottom, and both.
# Each is its own inverse.
MIRRORS: Int[np.ndarray, "4 36"] = np.stack(
    [_GRID, _GRID[:, ::-1], _GRID[::-1], _GRID[::-1, ::-1]]
).reshape(-1, SQUARES)

_START_COLUMN_COUNT = COLUMNS - LINE_LENGTH + 1
# For each direction, the stride between the squares of a line, and the lines' first squares.
_DIRECTIONS = {
    "horizontal": (1, _GRID[:, :_START_COLUMN_COUNT].ravel()),
    "antidiagonal": (COLUMNS - 1, _GRID[0, -_START_COLUMN_COUNT:]),
    "vertical": (COLUMNS, _GRID[0]),
    "diagonal": (COLUMNS + 1, _GRID[0, :_START_COLUMN_COUNT]),
}
# The squares of each line on which a player can win.
LINES: Int[np.ndarray, "45 4"] = np.array(
    [
        start + stride * np.arange(LINE_LENGTH)
        for stride, starts in _DIRECTIONS.values()
        for start in starts
    ]
)


def _get_block(squares: Int[np.ndarray, " squares"]) -> tuple[slice, slice]:
    """Returns the rows and the columns of the rectangle that the sorted `squares` fill."""
    (top, left), (bottom, right) = SQUARE_COORDINATES[squares[[0, -1]]].tolist()
    return slice(top, bottom + 1), slice(left, right + 1)


# For each direction and each offset in a line, the block of the grid that holds the square at that
# offset of every line. Flattened and concatenated, the blocks have the order of `LINES`.
LINE_BLOCKS: list[list[tuple[slice, slice]]] = [
    [_get_block(squares) for squares in starts + stride * np.arange(LINE_LENGTH)[:, None]]
    for stride, starts in _DIRECTIONS.values()
]
DIRECTION_OF_LINE = np.array([name for name, (_, starts) in _DIRECTIONS.items() for _ in starts])
# The four diagonals that have only three squares.
SHORT_DIAGONALS: Int[np.ndarray, "4 3"] = np.array(
    [[9, 19, 29], [2, 10, 18], [6, 16, 26], [17, 25, 33]]
)
# Every run of three adjacent collinear squares.
TRIPLES: Int[np.ndarray, "triples 3"] = np.unique(
    np.vstack([LINES[:, :3], LINES[:, 1:], SHORT_DIAGONALS]), axis=0
)

# The incidence matrix, which is 1 where a line contains a square.
INCIDENCE: Float[np.ndarray, "45 36"] = (
    (LINES[:, :, None] == np.arange(SQUARES)).any(axis=1).astype(np.float32)
)
MAX_LINES_PER_SQUARE = int(INCIDENCE.sum(axis=0).max())


def _tabulate_lines_through_squares() -> Int[np.ndarray, "7 36"]:
    """Returns the indices of the lines through each square, in a column that is padded with 0."""
    table = np.zeros((MAX_LINES_PER_SQUARE, SQUARES), int)
    for square in range(SQUARES):
        line_indices = np.flatnonzero(INCIDENCE[:, square])
        table[: len(line_indices), square] = line_indices
    return table


LINES_THROUGH_SQUARE = _tabulate_lines_through_squares()
