"""The options for reading moves and the planner's parameters."""

import dataclasses
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxplan import search
from jaxplan.cli.options.param_columns import find_possible_weights
from jaxplan.core.errors import InputError, format_first_values
from jaxplan.core.trials import Trials
from jaxplan.io.moves.reader import read_moves
from jaxplan.io.parameters.param_files import ParamFile, read_params
from jaxplan.search.model import count_max_expansions

AlgorithmName = Literal["best_first", "fixed_branching", "fixed_depth", "mcts"]


class LoadedPlanner(NamedTuple):
    """A parameter file, and a planner that can run it.

    Attributes:
        planner: A planner with the file's algorithm and budget, and enough capacity.
        param_file: The selected parameter sets.
    """

    planner: search.Planner
    param_file: ParamFile


@dataclasses.dataclass(frozen=True, kw_only=True)
class MoveOptions:
    """Options for a command that reads moves."""

    participant: tuple[str, ...] = ()
    """Use only the trials of these participants."""
    drop_invalid: bool = False
    """Drop invalid rows, and list them."""
    seed: int = 0
    """The random seed. The same seed gives the same result."""

    def read_moves(self, path: Path) -> Trials:
        """Reads the moves in `path`, and selects those of `--participant`."""
        return self.select_participants(read_moves(path, drop_invalid=self.drop_invalid), path)

    def select_participants(self, trials: Trials, path: Path) -> Trials:
        """Returns the `trials` of `--participant`, or all. `path` names them in error messages."""
        participant_ids = [str(label) for label in trials.labels["participant"]]
        for participant_id in self.participant:
            if participant_id not in participant_ids:
                raise InputError(
                    f"{path} has no participant '{participant_id}', only "
                    f"{format_first_values(participant_ids)}."
                )
        if not self.participant:
            return trials
        selected_indices = [participant_ids.index(label) for label in self.participant]
        return trials[np.isin(trials.participant, selected_indices)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParamOptions(MoveOptions):
    """Options for a command that reads moves and the planner's parameters."""

    params: Path
    """The parameter file: the output of jaxplan fit, JSON, or the lab's rows of 9, 10 or 58
    numbers."""
    row: int | None = None
    """Use this row of the parameter file, counted from 1, for all participants."""
    algorithm: AlgorithmName | None = None
    """The planner's search algorithm, which the parameter file must match. The default is that of
    the file."""
    budget: Literal["geometric", "fixed"] | None = None
    """The planner's budget, if the parameter file does not specify one. The default is geometric.
    """
    labels: tuple[str, ...] = ()
    """The numeric columns of the parameter file that are labels, and not weights of mechanisms."""

    def load_planner(self, move_columns: Collection[str] = ()) -> LoadedPlanner:
        """Reads `--params`, and builds a planner for it.

        Args:
            move_columns: The column names of the moves. A column of the parameter file that has
                one of these names is a label.
        """
        param_file = read_params(self.params)
        if self.algorithm not in (None, param_file.algorithm):
            raise InputError(
                f"{self.params} holds parameters of {param_file.algorithm}, and --algorithm is "
                f"{self.algorithm}. A file for {self.algorithm} has the named columns "
                f"{', '.join(search.planner(algorithm=self.algorithm).spec)}."
            )
        weight_names = find_possible_weights(param_file, [*self.labels, *move_columns])
        if weight_names:
            raise InputError(
                f"{self.params} has the numeric columns {format_first_values(weight_names)}, which "
                "are not parameters of the built-in planner. A command cannot apply the weights of "
                "user-defined mechanisms: use search.planner(extension=...) in Python. If these "
                f"columns are labels, add --labels {shlex.join(weight_names)}."
            )
        if self.row is not None:
            param_file = param_file.row(self.row)
        budget: Any = param_file.agreed_budget(self.budget) or "geometric"
        stopping_probability = param_file.params.get("stopping_probability", 1)
        required_capacity = count_max_expansions(budget, stopping_probability)
        default_capacity = search.planner().max_expansions
        capacity = int(np.clip(required_capacity, default_capacity, search.MAX_EXPANSIONS))
        is_discovered = param_file.params.keys() & search.EXTENSIONS["discovered"].keys()
        planner = search.planner(
            budget,
            algorithm=param_file.algorithm,
            extension=["discovered"] if is_discovered else [],
            max_expansions=capacity,
        )
        return LoadedPlanner(planner, param_file)


def describe_search(param_file: ParamFile, planner: search.Planner) -> str:
    """Returns the algorithm and the budget of `planner` in words, omitting best-first search."""
    if "stopping_probability" not in planner.spec:
        return param_file.algorithm
    prefix = "" if param_file.algorithm == "best_first" else f"{param_file.algorithm} and "
    return f"{prefix}the {planner.budget} budget"
