"""The tree-search model of how people plan in four-in-a-row."""

from jaxplan.search import features
from jaxplan.search.algorithms import ALGORITHMS
from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.interface import Algorithm, Summary
from jaxplan.search.algorithms.selection import Children, with_selection
from jaxplan.search.behaviour.forced_wins import (
    ForcedWins,
    generate_forced_wins,
    measure_win_length,
)
from jaxplan.search.behaviour.judgments import predict_choices, predict_evaluations
from jaxplan.search.behaviour.response_times import ResponseTimes, fit_response_times
from jaxplan.search.inspection import Search, board_value, inspect, move_gains, summarize
from jaxplan.search.measures import effort, heuristic_quality, planning_depth
from jaxplan.search.mechanisms import Mechanism, mechanism
from jaxplan.search.model import MAX_EXPANSIONS, Planner, planner
from jaxplan.search.move_features import MECHANISMS
from jaxplan.search.parameters import EXTENSIONS, IMPROVED, LESIONS

__all__ = [
    "ALGORITHMS",
    "BEST_FIRST",
    "EXTENSIONS",
    "IMPROVED",
    "LESIONS",
    "MAX_EXPANSIONS",
    "MECHANISMS",
    "Algorithm",
    "Children",
    "ForcedWins",
    "Mechanism",
    "Planner",
    "ResponseTimes",
    "Search",
    "Summary",
    "board_value",
    "effort",
    "features",
    "fit_response_times",
    "generate_forced_wins",
    "heuristic_quality",
    "inspect",
    "measure_win_length",
    "mechanism",
    "move_gains",
    "planner",
    "planning_depth",
    "predict_choices",
    "predict_evaluations",
    "summarize",
    "with_selection",
]
