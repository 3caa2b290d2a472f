"""The kernel's representation of a board: one byte per line, in one SIMD lane per line.

The low nibble (4 bits) of a line's byte is the pattern code of the mover's pieces, and the high
nibble is that of the opponent's. The lines' lanes are spaced as their first squares are, so that a
sum over the lines through each square takes shifted slices and no gather.
"""

from collections import defaultdict

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, Integer, Shaped

from jaxplan.board import COLUMNS, DIRECTION_OF_LINE, LINES, ROWS, SQUARES
from jaxplan.board.geometry import LINE_LENGTH
from jaxplan.search.kernel import read_row

# The 45 lines and the 36 squares are both padded to three 512-bit vectors of 32-bit values.
SIMD_LANE_COUNT = 48
# The squares fit in five 256-bit vectors, so a step that has one value per square can stop there.
SQUARE_LANE_COUNT = 40
# The pattern code of four pieces, which is also the mask of the low nibble.
FULL_LINE_CODE = 0b1111

# The SIMD lane of each line. The antidiagonals fill the gaps between the rows of horizontal lines.
LANE_BY_LINE = np.r_[0:6, 9:15, 18:24, 27:33, 6:9, 15:18, 33:48]
# The inverse mapping. The three padding lanes map to line 0.
LINE_BY_LANE = np.zeros(SIMD_LANE_COUNT, int)
LINE_BY_LANE[LANE_BY_LINE] = np.arange(len(LINES))
LANE_HAS_LINE = np.isin(np.arange(SIMD_LANE_COUNT), LANE_BY_LINE)


def _tabulate_square_bits() -> Shaped[np.ndarray, "36 48"]:
    """Returns each square's bit in the pattern code of each lane's line, or 0 if it has none."""
    square_bits = np.zeros((SQUARES, SIMD_LANE_COUNT), np.uint8)
    for lane, line in zip(LANE_BY_LINE, LINES, strict=True):
        # The square at `offset` in a line is bit `offset` of the line's pattern code.
        square_bits[line, lane] = 1 << np.arange(LINE_LENGTH)
    return square_bits


def _tabulate_slice_masks(squares: range) -> dict[int, Int[np.ndarray, " squares"]]:
    """Returns the slices that move values from their lines' lanes to the lanes of `squares`.

    Take a table with a row per offset in a line and a column per lane, and flatten it. Each key
    is the start of a slice of `len(squares)` entries. Its value masks those that the slice aligns.
    """
    masks: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(SQUARES, np.int32))
    for lane, line in zip(LANE_BY_LINE, LINES, strict=True):
        for offset, square in enumerate(line):
            start = int(offset * SIMD_LANE_COUNT + lane - square)
            # -1 has all bits set, so a bitwise AND with it preserves the other operand.
            masks[start][square] = -1
    return {
        start + squares.start: mask[squares] for start, mask in masks.items() if mask[squares].any()
    }


_SQUARE_BITS = _tabulate_square_bits()
# The slices for each chunk of squares that fills a 256-bit vector. Most slices align squares of
# only one row of the board, so a chunk needs about half of the 20.
SLICE_MASKS_BY_CHUNK = {
    squares: _tabulate_slice_masks(squares)
    for squares in (range(start, min(start + 8, SQUARES)) for start in range(0, SQUARES, 8))
}


def pad_to_lanes(square_values: Shaped[Array, " 36"]) -> Shaped[Array, " 48"]:
    """Returns `square_values`, padded with zeros to one entry per SIMD lane."""
    return jnp.pad(square_values, (0, SIMD_LANE_COUNT - SQUARES))


def encode_lines(board: Shaped[ArrayLike, " 36"]) -> Int[Array, " 48"]:
    """Returns the byte of each line of `board`."""
    cells = jnp.asarray(board)
    # Multiplying by 16 shifts the opponent's bits to the high nibble.
    nibble_factors = (cells == 1) + 16 * (cells == -1)
    # A line's squares have distinct bits, so the matrix product is their bitwise OR.
    lines = nibble_factors.astype(jnp.float32) @ _SQUARE_BITS.astype(np.float32)
    return lines.astype(jnp.int32)


def split_sides(
    lines: Integer[Array, " lanes"],
) -> tuple[Integer[Array, " lanes"], Integer[Array, " lanes"]]:
    """Returns the mover's pattern codes (the low nibbles) and the opponent's (the high nibbles)."""
    return lines & FULL_LINE_CODE, lines >> LINE_LENGTH


def decode_board(lines: Int[Array, " 48"]) -> Int[Array, " 36"]:
    """Inverts `encode_lines`."""
    # The vertical lines are the board's columns, and occupy consecutive lanes.
    first_lane = int(LANE_BY_LINE[DIRECTION_OF_LINE == "vertical"][0])
    mover_codes, opponent_codes = split_sides(lines[first_lane : first_lane + COLUMNS])
    row = np.arange(ROWS, dtype=np.int32)[:, None]
    # Bit `row` of a column's pattern code is the square in that row.
    cells = (mover_codes >> row & 1) - (opponent_codes >> row & 1)
    return cells.astype(jnp.int8).ravel()


def swap_sides(lines: Integer[Array, " 48"]) -> Integer[Array, " 48"]:
    """Returns `lines` from the other player's perspective, by exchanging the two nibbles."""
    mover_codes, opponent_codes = split_sides(lines)
    return mover_codes << LINE_LENGTH | opponent_codes


def add_opponent_piece(
    lines: Integer[Array, " 48"], square: Int[Array, ""]
) -> Integer[Array, " 48"]:
    """Returns `lines` with an opponent's piece on `square`."""
    # The shift moves each square's bit to the opponent's nibble.
    opponent_bits = jnp.asarray(_SQUARE_BITS << LINE_LENGTH, lines.dtype)
    return lines | read_row(opponent_bits, square)
