"""The `jaxplan score` command."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from jax import Array
from jaxtyping import Float
lazy import pandas as pd

import jaxplan
from jaxplan import search
from jaxplan.cli.console import make_seed_key, print_message
from jaxplan.cli.options.inputs import ParamOptions, describe_search
from jaxplan.cli.output import write_tables
from jaxplan.core.errors import InputError, check_count
from jaxplan.inference.evaluation.comparison import format_nll
from jaxplan.inference.fitting import REPEATS
from jaxplan.inference.likelihood.scoring import MAX_REPEATS
from jaxplan.io.run_directory import record_model, remove_manifest_on_error
from jaxplan.search.measures import tabulate_moves
from jaxplan.search.parameters import NAMES


def tabulate_move_scores(moves: jaxplan.Trials, likelihood: jaxplan.Likelihood) -> pd.DataFrame:
    """Returns a row for each of `moves`, with its `nll` and the `variance` of that estimate."""
    # Subtracting from zero, unlike negating, never gives -0.0.
    return tabulate_moves(moves, nll=0.0 - likelihood.value, variance=likelihood.variance)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score(ParamOptions):
    """Print how well a file of parameters predicts each participant's moves."""

    file: tyro.conf.Positional[Path]
    """A file or a directory of moves."""
    out: Path | None = None
    """The output directory for participants.csv, and for moves.csv, which has each move's NLL and
    number of expansions."""
    repeats: int = REPEATS
    """The number of inverse binomial sampling repeats per move."""
    measures: bool = False
    """Instead of scoring, compute each parameter set's planning depth in the file's positions. The
    output is measures.csv."""
    outcomes: Path | None = None
    """With --measures: a file of each position's outcome under perfect play, from which the
    heuristic quality is computed."""

    def run(self) -> None:
        """Scores or measures the parameters, and writes the tables if `--out` is set."""
        key = make_seed_key(self.seed)
        moves = self.read_moves(self.file)
        planner, param_file = self.load_planner(moves.columns)
        check_count("--repeats", self.repeats, maximum=MAX_REPEATS)
        if self.outcomes and not self.measures:
            raise InputError("--outcomes needs --measures.")
        quality_columns = {}
        if self.outcomes:
            outcomes = jaxplan.read_outcomes(self.outcomes)
            quality_columns["heuristic_quality"] = search.heuristic_quality(
                planner, param_file.params, moves, outcomes
            )
        params = param_file.params if self.measures else param_file.params_for(moves)
        settings = self._get_run_settings(planner, params, quality_columns, moves)
        run_directory = jaxplan.ResultFolder(self.out, settings) if self.out else None

        print_message(f"Simulating with {describe_search(param_file, planner)}")
        with remove_manifest_on_error(run_directory):
            if self.measures:
                depth = search.planning_depth(planner, params, moves, key=key)
                measures = param_file.table.assign(planning_depth=depth, **quality_columns)
                labels = [name for name in ("participant", "fold") if name in param_file.table]
                summary = measures[[*labels, "planning_depth", *quality_columns]]
                print(summary.to_string(index=False))
                tables = {"measures": measures}
            else:
                tables = self._score_moves(planner, params, moves, key)
        if run_directory:
            record_model(run_directory, planner.get_identity())
            write_tables(run_directory.path, tables)

    def _get_run_settings(
        self,
        planner: search.Planner,
        params: dict[str, Any],
        quality_columns: dict[str, Any],
        moves: jaxplan.Trials,
    ) -> dict[str, Any]:
        """Returns the settings that run.json records, with the data and the parameters hashed."""
        arrays = (params | quality_columns).values()
        values = np.concatenate([np.ravel(array) for array in arrays])
        settings: dict[str, Any] = {
            "data": moves.fingerprint("participant"),
            "params": hashlib.sha256(values.tobytes()).hexdigest(),
            "seed": self.seed,
            "repeats": self.repeats,
            "measures": self.measures,
        }
        # The hash covers only the values, so any names other than the standard ten are recorded.
        if tuple(params) != NAMES:
            settings["names"] = list(params)
        settings["budget"] = planner.budget
        # Omitting the default lets a directory of an earlier release resume.
        if planner.algorithm != search.BEST_FIRST:
            settings |= planner.get_identity()
        return settings

    def _score_moves(
        self,
        planner: search.Planner,
        params: dict[str, Float[np.ndarray, " trials"]],
        moves: jaxplan.Trials,
        key: Array,
    ) -> dict[str, pd.DataFrame]:
        """Prints each participant's NLL, and returns the tables `moves` and `participants`."""
        likelihood = jaxplan.log_likelihood(planner, params, moves, key=key, repeats=self.repeats)
        move_scores = tabulate_move_scores(moves, likelihood)
        by_participant = move_scores.groupby("participant", sort=False)
        summary = by_participant.agg(trials=("nll", "size"), nll=("nll", "mean"))
        summary["mc_se"] = np.sqrt(by_participant["variance"].sum()) / summary["trials"]
        summary = summary.reset_index()
        print(summary.to_string(index=False, float_format="%.4f"))
        print(f"NLL {format_nll(likelihood, moves, 'move')}")
        # The search effort takes more simulations, and appears only in moves.csv.
        if self.out:
            effort = search.effort(planner, params, moves, key=key)
            move_scores = move_scores.assign(**effort[["expansions", "depth"]])
        return {"moves": move_scores, "participants": summary}
