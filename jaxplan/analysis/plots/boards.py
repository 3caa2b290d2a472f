"""Plots of four-in-a-row boards."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.patches import Circle
from numpy.typing import ArrayLike

from jaxplan.analysis.differences import compute_kl_divergence
from jaxplan.analysis.predictions import Prediction, get_common_moves
from jaxplan.board import COLUMNS, ROWS, SQUARES, UNKNOWN
from jaxplan.core.errors import InputError

# The colours of probability 0 and 1. Black and white pieces are visible on both.
PROBABILITY_COLOURS = ("#e4e4e4", "#d7301f")
_PIECE_RADIUS = 0.36
_LAST_MOVE_RADIUS = 0.08
# Smaller than a piece, so that the played and the predicted move can mark the same square.
_PREDICTED_MOVE_RADIUS = 0.26
_DASHED = (0, (1.4, 1))


def _draw_circle(axes: Axes, square: int, radius: float, **style: object) -> None:
    """Draws a circle at the centre of `square`."""
    row, column = divmod(int(square), COLUMNS)
    axes.add_patch(Circle((column, row), radius, **style))


def _draw_ring(axes: Axes, square: int, radius: float, colour: str, line_style: object) -> None:
    """Draws an unfilled circle on `square`, with a dark outline if `colour` is white."""
    if colour == "white":
        _draw_circle(axes, square, radius, fill=False, ec="0.25", lw=2.9)
    _draw_circle(axes, square, radius, fill=False, ec=colour, lw=1.7, ls=line_style)


def plot_board(
    axes: Axes,
    board: ArrayLike,
    probabilities: ArrayLike | None = None,
    *,
    played: int | None = None,
    predicted: int | None = None,
    last: int | None = None,
    title: str = "",
) -> Axes:
    """Plots a board with black and white pieces.

    Args:
        axes: The axes to draw on, which are returned.
        board: The 36 squares, with 1 for the player to move, -1 for the opponent and 0 if empty.
        probabilities: A probability for each of the 36 squares, whose square root sets the shading.
        played: A square to mark with a solid ring in the colour of the player to move.
        predicted: A square to mark with a dashed ring in that colour.
        last: The square of the previous move, which is marked with a dot.
        title: The title of the axes.
    """
    cells = np.asarray(board)
    if probabilities is None:
        probabilities = np.zeros(SQUARES)
    if cells.shape != (SQUARES,) or np.shape(probabilities) != (SQUARES,):
        raise InputError(
            f"board and probabilities must each have shape ({SQUARES},), not {cells.shape} and "
            f"{np.shape(probabilities)}."
        )
    is_black_to_move = np.count_nonzero(cells) % 2 == 0
    mover_colour = "black" if is_black_to_move else "white"
    opponent_colour = "white" if is_black_to_move else "black"
    axes.pcolormesh(
        np.arange(COLUMNS + 1) - 0.5,
        np.arange(ROWS + 1) - 0.5,
        np.reshape(probabilities, (ROWS, COLUMNS)),
        cmap=LinearSegmentedColormap.from_list("probability", PROBABILITY_COLOURS),
        norm=PowerNorm(0.5, 0, 1),
        edgecolors="0.5",
        linewidth=0.5,
    )
    for square in np.flatnonzero(cells).tolist():
        colour = mover_colour if cells[square] == 1 else opponent_colour
        _draw_circle(axes, square, _PIECE_RADIUS, fc=colour, ec="black", lw=0.7)
    if last is not None and last != UNKNOWN:
        _draw_circle(axes, last, _LAST_MOVE_RADIUS, color=mover_colour, lw=0)
    if played is not None:
        _draw_ring(axes, played, _PIECE_RADIUS, mover_colour, "-")
    if predicted is not None:
        _draw_ring(axes, predicted, _PREDICTED_MOVE_RADIUS, mover_colour, _DASHED)
    axes.set(aspect="equal", xlim=(-0.52, COLUMNS - 0.48), ylim=(ROWS - 0.48, -0.52))
    axes.set_axis_off()
    axes.set_title(title, fontsize="small", parse_math=False)
    return axes


def plot_example(axes: Axes, model: Prediction, reference: Prediction, row: int) -> Axes:
    """Plots one move's board, with the KL divergence and both models' NLLs as the title.

    Args:
        axes: The axes to draw on, which are returned.
        model: The predictions whose most probable move is marked with a dashed ring.
        reference: The predictions whose probabilities shade the squares.
        row: The move's index in the predictions, which is also its index in `disagreements`.
    """
    moves = get_common_moves([model, reference])
    divergence = compute_kl_divergence(model, reference, [row]).item()
    # Negation would print -0.0 for a move with probability 1.
    nll_text = ", ".join(
        f"{prediction.name} {0 - prediction.likelihood.value[row]:.1f}"
        for prediction in (model, reference)
    )
    return plot_board(
        axes,
        moves.observation.board[row],
        reference.probabilities[row],
        played=int(moves.action[row]),
        predicted=int(model.probabilities[row].argmax()),
        last=int(moves.observation.previous[row, 0]),
        title=f"KL {divergence:.1f}; NLL {nll_text}",
    )
