"""Discovery in four-in-a-row: the grammar of boards, and its evaluation on recorded moves."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxplan import nets, search
from jaxplan.analysis.discovery.families.interface import Grammar
from jaxplan.analysis.discovery.ranking import compute_mechanism_features
from jaxplan.board import SQUARES, add_history
from jaxplan.board.history import HISTORY_CHANNELS
from jaxplan.core.combinators.terms import Factor, Term
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.methods import find_surrogate_error
from jaxplan.search import features
from jaxplan.search.features import Pattern

_DIRECTIONS = ("line", "horizontal", "vertical", "diagonal")
# The others follow from these and the gates.
_LIBRARY_NAMES = (
    *("squares", "sides", "early_center", "last_move", "last_lines", "attack_and_defence"),
    *("orientation", "open_lines", "interactions", "double_threats", "dead_threes"),
)
_PIECE_RANGES = ((0, 0), (0, 1), (0, 5), (6, 15), (16, SQUARES))
_NEIGHBOURHOOD_RADIUS = 2


def _draw_diagram(symbols: Mapping[tuple[int, int], str]) -> str:
    """Returns the smallest diagram that has `symbols` at these offsets from the move."""
    symbols = {**symbols, (0, 0): "*"}
    rows, columns = (range(min(axis), max(axis) + 1) for axis in zip(*symbols, strict=True))
    return "/".join("".join(symbols.get((row, column), "?") for column in columns) for row in rows)


def _generate_line_patterns() -> Iterator[Pattern]:
    """Yields runs of up to four squares by direction, and longer ones or those with a last move."""
    for length in (1, 2, 3, 4):
        for cells, offset in itertools.product(
            map("".join, itertools.product("xo.", repeat=length)), range(length + 1)
        ):
            diagram = f"{cells[:offset]}*{cells[offset:]}"
            if length < 4:
                yield from (Pattern(diagram, direction) for direction in _DIRECTIONS)
                for index, symbol in enumerate(diagram):
                    if symbol in "xo":
                        yield Pattern(diagram[:index] + symbol.upper() + diagram[index + 1 :])
            elif diagram[0] == diagram[-1] == "." and not {"x", "o"} <= set(cells):
                yield Pattern(diagram)
    for diagram in ("*#", "*x#", "*o#", "#*x", "#*o", "*?x", "*?o", "*??x", "*??o"):
        yield from (Pattern(diagram, direction) for direction in _DIRECTIONS)


def _generate_shape_patterns() -> Iterator[Pattern]:
    """Yields arrangements of one, two or three pieces around the move."""
    span = range(-_NEIGHBOURHOOD_RADIUS, _NEIGHBOURHOOD_RADIUS + 1)
    nearby = [offset for offset in itertools.product(span, span) if any(offset)]
    adjacent = [offset for offset in nearby if max(map(abs, offset)) == 1]
    for symbol in "xoXO":
        yield from (Pattern(_draw_diagram({offset: symbol}), "fixed") for offset in adjacent)
        for offset in filter(any, itertools.product(range(4), range(5))):
            yield Pattern(_draw_diagram({offset: symbol}), "mirrored")
            yield Pattern(_draw_diagram({offset: symbol}), "rotated")
    for offsets in (*itertools.combinations(nearby, 2), *itertools.combinations(adjacent, 3)):
        for symbols in itertools.product("xo", repeat=len(offsets)):
            yield Pattern(_draw_diagram(dict(zip(offsets, symbols, strict=True))), "rotated")


@functools.cache
def _build_board_grammar() -> Grammar:
    patterns: dict[object, Pattern] = {}
    for pattern in itertools.chain(_generate_line_patterns(), _generate_shape_patterns()):
        patterns.setdefault(pattern.images, pattern)
    parts = [
        features.Part(name, part)
        for name in _LIBRARY_NAMES
        for part in search.MECHANISMS[name].parts or [None]
    ]
    return Grammar().add_factors(
        *map(features.Earlier, HISTORY_CHANNELS),
        *parts,
        *patterns.values(),
        *itertools.starmap(features.Pieces, _PIECE_RANGES),
        features.BlackToMove(),
    )


class MoveFamily:
    """The `Family` of a `baseline` for four-in-a-row."""

    factor_type: type[Factor] = features.BoardFactor
    action_count = SQUARES
    default_max_individual = 15
    network_count = 1

    def __init__(self, baseline: Model) -> None:
        if not isinstance(baseline, search.Planner):
            raise InputError("For moves, discover needs a result of search.planner.")
        self._baseline = baseline
        if find_surrogate_error(self.extend_model({"example": Term(Pattern("*x"))})):
            raise InputError(
                "For moves, discover needs a planner that the bundled emulator covers when it has "
                "mechanisms: best-first search, without the published extensions."
            )

    def prepare_trials(self, trials: Trials) -> Trials:
        """Returns `trials` with the history of exactly these games."""
        return add_history(trials.replace(observation=trials.observation._replace(history=None)))

    def build_grammar(self) -> Grammar:
        """Returns the default grammar."""
        return _build_board_grammar()

    def evaluate_factors(self, factors: Sequence[Any], trials: Trials) -> list[np.ndarray]:
        """Returns each factor's values. All parts of one mechanism are computed together."""
        view = features.BoardView(trials.observation)
        get_table = functools.lru_cache(1)(
            functools.partial(compute_mechanism_features, positions=trials.observation)
        )
        values = {}
        parts = [factor for factor in factors if isinstance(factor, features.Part)]
        for part in sorted(parts, key=lambda part: part.resolved.name):
            values[part] = get_table(part.resolved)[part.index].T.copy()
        return [values[factor] if factor in values else factor.compute(view) for factor in factors]

    def list_constants(self, factors: Sequence[Factor]) -> list[Factor]:
        """Returns no factor, since those of a board have no continuous constant."""
        return []

    def shift_constants(self, factor: Factor, steps: Mapping[Factor, float]) -> Factor:
        """Returns `factor`."""
        return factor

    def make_term(self, term: Term) -> Term:
        """Returns `term` with a standard normal prior, since a gain is not in log odds."""
        return dataclasses.replace(term, weight=0.0, scale=1.0)

    def extend_model(self, terms: Mapping[str, Term]) -> Model:
        """Returns the planner with `terms` added to the gains at its root."""
        return self._baseline.extend(features.make_mechanisms(terms))

    def format_extension(self) -> tuple[str, str]:
        """Returns the source of `extend_model`."""
        return (
            "search",
            "baseline.extend(search.features.make_mechanisms(TERMS))",
        )

    def build_network(self, trials: Trials) -> Model:
        """Returns the line network, with each participant's earlier games as an input."""
        return nets.line_net(trials, history=True)
