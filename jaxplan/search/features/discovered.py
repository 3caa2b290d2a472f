"""The terms that `discover` selects on the eight studies of van Opheusden et al. (2023).

Only their structure comes from those moves. Every weight has a standard normal prior.
"""

from collections.abc import Mapping

from jaxplan.core.combinators.terms import Term
from jaxplan.search.features.factors import Earlier, Part, Pattern, Pieces
from jaxplan.search.features.terms import make_mechanisms
from jaxplan.search.move_features import MECHANISMS

DISCOVERED: Mapping[str, Term] = {
    "near_opponent_move": Term(Part("last_move", part="other"), individual=True),
    "block_behind_reply": Term(Pattern("*Oo")),
    "repeat_earlier_move": Term(Earlier("played")),
    "board_edge": Term(Pattern("*#"), individual=True),
    "near_own_move": Term(Part("last_move", part="own")),
    "block_beyond_reply": Term(Pattern("*oO")),
    "diagonal_neighbour": Term(Pattern("*x", orientation="diagonal")),
    "lower_middle": Term(Part("squares", part="22")),
    "split_three_in_row": Term(Pattern("xx.*", orientation="horizontal")),
    "make_any_feature": Term(Part("interactions", part="make_any"), individual=True),
    "upper_middle": Term(Part("squares", part="13")),
    "block_split_two": Term(Pattern("*o.o")),
    "block_three_after_reply": Term(Pattern("*ooO")),
    "close_blocked_two": Term(Pattern("Xoo*")),
    "block_open_reply": Term(Pattern("*O..")),
    "knight_shape": Term(Pattern("xo/?*/x?", orientation="rotated")),
    "make_new_three": Term(Part("attack_and_defence", part="make_three")),
    "block_split_three": Term(Pattern("o*oo")),
    "extend_own_move": Term(Pattern("*xX")),
    "vertical_to_reply": Term(Pattern("*/O", orientation="mirrored")),
    "block_two_at_distance": Term(Pattern("oo.*", orientation="horizontal")),
    "block_double_threat": Term(Part("double_threats", part="block")),
    "make_new_two": Term(Part("attack_and_defence", part="make_connected_two")),
    "open_top_middle": Term(Part("squares", part="4") * Pieces(0, 1)),
    "opening_habit": Term(Earlier("habit") * Pieces(0, 1)),
    "midgame_own_lines": Term(Part("open_lines", part="own_single") * Pieces(6, 15)),
    "early_split_two": Term(
        Pattern("x.*.", orientation="horizontal") * Pieces(0, 5), individual=True
    ),
    "late_diagonal_block": Term(Part("orientation", part="block_diagonal") * Pieces(16, 36)),
    "early_two_in_row": Term(
        Pattern("x*.", orientation="horizontal") * Pieces(0, 5), individual=True
    ),
    "opening_free_neighbours": Term(Pattern("*.") * Pieces(0, 1)),
    "midgame_block_two": Term(
        Part("attack_and_defence", part="block_connected_two") * Pieces(6, 15)
    ),
    "early_between_opponents": Term(Pattern("o/*/o", orientation="rotated") * Pieces(0, 5)),
    "early_habit": Term(Earlier("habit") * Pieces(0, 5)),
    "midgame_diagonal_block": Term(Part("orientation", part="block_diagonal") * Pieces(6, 15)),
    "opening_free_lines": Term(Pattern(".*.") * Pieces(0, 1), individual=True),
    "opening_right_side": Term(Part("sides", part="right") * Pieces(0, 1)),
    "midgame_free_column": Term(Pattern("*..", orientation="vertical") * Pieces(6, 15)),
    "opening_empty_lines": Term(Part("open_lines", part="empty") * Pieces(0, 1)),
    "early_between_own": Term(Pattern("x/*/x", orientation="rotated") * Pieces(0, 5)),
    "opening_edge_reply": Term(Pattern("#*o") * Pieces(0, 1)),
    "early_flank": Term(Pattern("xo*") * Pieces(0, 5)),
    "late_block_two_in_row": Term(Pattern("oo*.", orientation="horizontal") * Pieces(16, 36)),
    "early_empty_lines": Term(Part("open_lines", part="empty") * Pieces(0, 5), individual=True),
    "midgame_four": Term(Part("attack_and_defence", part="make_four") * Pieces(6, 15)),
    "early_extend_two": Term(Pattern("*Xx") * Pieces(0, 5)),
}
DISCOVERED_MECHANISMS = tuple(make_mechanisms(DISCOVERED))
# The mechanisms that apply whenever a planner's parameters include one of their weights.
BUILT_IN_MECHANISMS = (*MECHANISMS.values(), *DISCOVERED_MECHANISMS)
