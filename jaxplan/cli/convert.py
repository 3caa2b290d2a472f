"""The `jaxplan convert` command."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import tyro

import jaxplan
from jaxplan.cli.check import Check
from jaxplan.cli.console import print_message
from jaxplan.core.errors import InputError, format_count
from jaxplan.io.moves.move_layouts import LAYOUT_DESCRIPTIONS, MoveLayout
from jaxplan.io.tables import sources
from jaxplan.io.tables.values import infer_numeric_column
from jaxplan.runtime.files import check_output_path

_SUFFIXES_BY_KIND = {
    "moves": (*sources.TEXT_SUFFIXES, *sources.PARQUET_SUFFIXES),
    "choices": sources.TEXT_SUFFIXES,
    "parameters": (*sources.TEXT_SUFFIXES, ".json"),
}
_KIND_BY_OPTION = {"layout": "moves", "numbers": "parameters", "budget": "parameters"}


def _convert_numeric_columns(
    cells: pd.DataFrame, origin: sources.Origin, label_columns: list[str]
) -> pd.DataFrame:
    """Converts the text columns of `cells` that hold numbers, except for `label_columns`.

    The writer escapes text that a spreadsheet would evaluate, such as `-1.5`, with an apostrophe.
    """
    origin = dataclasses.replace(origin, is_typed=False)
    text_columns = cells.select_dtypes("str").columns.difference(label_columns)
    converted_columns = {
        name: infer_numeric_column(origin, cells[name]).convert_dtypes() for name in text_columns
    }
    return cells.assign(**converted_columns)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convert(Check):
    """Validate a file, and convert it to jaxplan's format or to one of the lab's formats."""

    out: tyro.conf.Positional[Path]
    """The output file. It ends in .csv, .tsv or .txt, optionally followed by .gz. Moves can also be
    written as .parquet, and parameters as .json."""
    layout: MoveLayout | None = None
    """For moves: the output layout. The default, own, is jaxplan's layout. lab is the lab's table,
    and header is that table with a header."""
    numbers: Literal[10, 58] | None = None
    """For parameters: write the lab's rows of this many numbers, without labels or a budget."""
    budget: Literal["geometric", "fixed"] | None = None
    """For parameters: the budget to record, if the file does not specify one."""
    overwrite: bool = False
    """Replace the output file if it exists."""

    def run(self) -> None:
        """Validates the options and the output path, and converts the file."""
        kind = self.resolve_file_kind()
        for option, expected_kind in _KIND_BY_OPTION.items():
            if getattr(self, option) and kind != expected_kind:
                raise InputError(
                    f"--{option} is for {expected_kind}, and {self.file} holds {kind}."
                )
        suffixes = _SUFFIXES_BY_KIND[kind]
        if sources.get_format_suffix(self.out) not in suffixes:
            raise InputError(f"For {kind}, {self.out} must end in {', '.join(suffixes)}.")
        check_output_path(self.out, self.overwrite, inputs=[self.file])
        match kind:
            case "moves":
                summary = self._convert_moves()
            case "choices":
                summary = self._convert_choices()
            case "parameters":
                summary = self._convert_parameters()
        print(f"Wrote {summary} to {self.out}")

    def _convert_moves(self) -> str:
        """Writes the moves in `--layout`, and returns a summary of the output."""
        moves = jaxplan.read_moves(self.file, drop_invalid=self.drop_invalid)
        layout = self.layout or "own"
        jaxplan.write_moves(self.out, moves, layout=layout, overwrite=self.overwrite)
        if layout != "own" and not np.array_equal(jaxplan.read_moves(self.out).game, moves.game):
            print_message(
                f"warning: {self.out} has no game column, and the games that are inferred from its "
                "boards differ from the input's."
            )
        return f"{format_count(len(moves), 'move')} in {LAYOUT_DESCRIPTIONS[layout]}"

    def _convert_choices(self) -> str:
        """Writes one row per trial, and returns a summary of the output.

        The columns keep their names, so the same reader options apply to the output.
        """
        table = self.reader.read_table(self.file)
        trials = self.reader.build_trials(table)
        label_columns = [*table.roles["participant"], *table.roles["block"]]
        cells = _convert_numeric_columns(table.cells, table.origin, label_columns)
        jaxplan.write_table(self.out, cells, overwrite=self.overwrite)
        return format_count(len(trials), "trial")

    def _convert_parameters(self) -> str:
        """Writes the parameter sets, and returns a summary of the output."""
        input_file = jaxplan.read_params(self.file)
        origin = sources.Origin(str(self.file))
        table = _convert_numeric_columns(input_file.table, origin, ["participant"])
        output_file = jaxplan.ParamFile(
            table, input_file.agreed_budget(self.budget), input_file.algorithm
        )
        output_file.write(self.out, numbers=self.numbers, overwrite=self.overwrite)
        metadata_columns = list(output_file.table.columns.drop(list(output_file.params)))
        if output_file.budget:
            metadata_columns.append("budget")
        if self.numbers and metadata_columns:
            print_message(f"warning: the lab's rows cannot store: {', '.join(metadata_columns)}.")
        return f"{format_count(len(output_file.table), 'set')} of parameters"
