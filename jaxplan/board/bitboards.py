"""Conversion between boards and bitboards, which are integers whose bit `i` is square `i`.

It runs on the host, since JAX's default integers have fewer than 36 bits.
"""

import numpy as np
lazy from jaxtyping import Int, Shaped

from jaxplan.board.geometry import SQUARES
from jaxplan.core.errors import InputError


def _unpack_bitboards(bitboards: Int[np.ndarray, " *batch"]) -> Int[np.ndarray, "*batch 36"]:
    """Returns the low 36 bits of each of `bitboards`, least significant first."""
    # In little-endian order of both bytes and bits, the unpacked bits are in order of squares.
    little_endian_bytes = np.array(bitboards, "<u8")[..., None].view(np.uint8)
    bits = np.unpackbits(little_endian_bytes, axis=-1, count=SQUARES, bitorder="little")
    return bits.view(np.int8)


def from_bitboards(
    black: np.typing.ArrayLike, white: np.typing.ArrayLike
) -> Int[np.ndarray, "*batch 36"]:
    """Converts bitboards, in which bit `i` is square `i`, to boards.

    Args:
        black: The bitboards of the player who moves first, as integers of any shape.
        white: The bitboards of the other player, in the same shape.

    Returns:
        The `int8` boards, each from the perspective of the player to move.

    Raises:
        InputError: If the bitboards are not a position of the game.
    """
    black_bits = np.asarray(black, np.int64)
    white_bits = np.asarray(white, np.int64)
    black_perspective = _unpack_bitboards(black_bits) - _unpack_bitboards(white_bits)
    count_difference = black_perspective.sum(axis=-1, keepdims=True)
    # The AND is nonzero if both players occupy a square.
    has_overlap = (black_bits & white_bits).any()
    # The shift discards the bits of the squares. Any others, a sign included, are invalid.
    has_extra_bits = ((black_bits | white_bits) >> SQUARES).any()
    if has_overlap or has_extra_bits or not np.isin(count_difference, (0, 1)).all():
        raise InputError(
            f"Bitboards must not overlap or have bits beyond square {SQUARES - 1}, "
            "and Black must have as many pieces as White or one more."
        )
    is_white_to_move = count_difference > 0
    return np.where(is_white_to_move, -black_perspective, black_perspective)


def to_bitboards(
    board: Shaped[np.ndarray, "*batch 36"],
) -> tuple[Int[np.ndarray | np.generic, " *batch"], Int[np.ndarray | np.generic, " *batch"]]:
    """Converts boards to bitboards. It is the inverse of `from_bitboards`.

    Args:
        board: The boards, each from the perspective of the player to move.

    Returns:
        The `int64` bitboards of Black and of White, with the leading axes of `board`.
    """
    is_white_to_move = board.sum(axis=-1, keepdims=True) < 0
    black_perspective = np.where(is_white_to_move, -board, board)
    # The squares have distinct bits, so the matrix product is their bitwise OR.
    square_bits = 1 << np.arange(SQUARES, dtype=np.int64)
    return (black_perspective == 1) @ square_bits, (black_perspective == -1) @ square_bits
