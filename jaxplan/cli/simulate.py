"""The `jaxplan simulate` command."""

import dataclasses
from pathlib import Path

import numpy as np
import tyro
from jax import Array
lazy import pandas as pd

import jaxplan
from jaxplan import search
from jaxplan.cli.console import make_seed_key
from jaxplan.cli.options.inputs import ParamOptions, describe_search
from jaxplan.core.errors import InputError, check_count
from jaxplan.io.tables.sources import check_text_suffix
from jaxplan.runtime.files import check_output_path
from jaxplan.search.measures import tabulate_moves

_MAX_OUTPUT_ROWS = 2 * 10**7


@dataclasses.dataclass(frozen=True, kw_only=True)
class Simulate(ParamOptions):
    """Sample the planner's moves in a file's positions or, without a file, in self-play."""

    file: tyro.conf.Positional[Path | None] = None
    """A file or a directory of moves."""
    out: Path
    """The CSV file to write."""
    samples: int = 1
    """The number of moves to sample in each position or, without a file, the number of games for
    each parameter set."""
    overwrite: bool = False
    """Replace the output file if it exists."""

    def run(self) -> None:
        """Simulates the planner, and writes its moves to `--out`."""
        key = make_seed_key(self.seed)
        check_count("--samples", self.samples)
        check_text_suffix(self.out)
        input_paths = [path for path in (self.params, self.file) if path]
        check_output_path(self.out, self.overwrite, inputs=input_paths)
        if self.file:
            moves = self.read_moves(self.file)
            planner, param_file = self.load_planner(moves.columns)
            table = self._sample_moves(planner, param_file, moves, key)
        else:
            planner, param_file = self.load_planner()
            table = self._simulate_games(planner, param_file, key)
        jaxplan.write_table(self.out, table, overwrite=self.overwrite)
        search_description = describe_search(param_file, planner)
        print(f"Wrote {len(table):,} moves, with {search_description}, to {self.out}")

    def _check_output_size(self, max_rows_per_sample: int) -> None:
        """Raises `InputError` if the output could have more than `_MAX_OUTPUT_ROWS` rows."""
        max_row_count = max_rows_per_sample * self.samples
        if max_row_count > _MAX_OUTPUT_ROWS:
            raise InputError(
                f"--samples {self.samples} could give {max_row_count:,} rows, which is more than "
                f"the limit of {_MAX_OUTPUT_ROWS:,} rows."
            )

    def _sample_moves(
        self,
        planner: search.Planner,
        param_file: jaxplan.ParamFile,
        moves: jaxplan.Trials,
        key: Array,
    ) -> pd.DataFrame:
        """Returns a row for each of `--samples` searches in each position of `moves`."""
        self._check_output_size(len(moves))
        params = param_file.params_for(moves)
        searches = search.summarize(planner, params, moves, key=key, samples=self.samples)
        trial_index, sample_index = np.divmod(np.arange(searches.move.size), self.samples)
        return tabulate_moves(
            moves[trial_index],
            trial=trial_index,
            sample=sample_index,
            simulated=searches.move.ravel(),
            expansions=searches.expansions.ravel(),
            depth=searches.depth.ravel(),
        )

    def _simulate_games(
        self, planner: search.Planner, param_file: jaxplan.ParamFile, key: Array
    ) -> pd.DataFrame:
        """Returns self-play games in the lab's layout, with one participant per parameter set."""
        if self.participant:
            raise InputError(
                "--participant selects from a file of moves. To select a parameter set, use --row."
            )
        if self.drop_invalid:
            raise InputError("--drop-invalid is for a file of moves.")
        task = jaxplan.FOUR_IN_A_ROW
        set_count = len(param_file.table)
        self._check_output_size(set_count * task.length)
        moves = jaxplan.rollout(
            planner, param_file.params, task, key=key, participants=set_count, blocks=self.samples
        )
        board = moves.observation.board
        black, white = jaxplan.board.to_bitboards(board)
        participant_ids = param_file.table.get("participant")
        if participant_ids is None or not participant_ids.is_unique:
            participant_ids = range(1, set_count + 1)
        # The mover's pieces are +1 and the opponent's -1. Only White has fewer than its opponent.
        color = np.where(board.sum(axis=1) < 0, "White", "Black")
        # The lab's layout stores a move as a bitboard in which only that square's bit is set.
        move_bitboard = 1 << moves.action.astype(int)
        return pd.DataFrame(
            {
                "black": black,
                "white": white,
                "color": color,
                "move": move_bitboard,
                "participant": np.array(participant_ids)[moves.participant],
            }
        )
