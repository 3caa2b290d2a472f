"""The `jaxplan check` command."""

import dataclasses
from pathlib import Path

import tyro
lazy import pandas as pd

from jaxplan.cli.options.reading import (
    ChoiceReaderOptions,
    describe_choices,
    tabulate_model_inputs,
)
from jaxplan.core.errors import InputError, as_path, format_count, format_first_values
from jaxplan.io.format_detection import FileKind, detect_file_kind
from jaxplan.io.moves.move_layouts import LAYOUT_DESCRIPTIONS, MOVE_COLUMNS, PREVIOUS_MOVE_COLUMNS
from jaxplan.io.moves.move_table import read_move_table
lazy from jaxplan.io.parameters.param_files import read_params

_PREVIEW_TRIAL_COUNT = 8
_PREVIEW_LABEL_COUNT = 5


def _describe_column(column: pd.Series) -> str:
    """Returns the range or the distinct labels of `column`, and its number of missing values."""
    values = column.dropna()
    if values.dtype.kind == "O":
        values = values[values != ""]
    if values.dtype.kind in "iuf" and len(values):
        minimum, mean, maximum = values.agg(["min", "mean", "max"])
        description = f"{minimum:.10g}"
        if minimum < maximum:
            description += f" to {maximum:.10g}, mean {mean:.6g}"
    else:
        labels = values.unique()
        first_labels = format_first_values(labels, _PREVIEW_LABEL_COUNT)
        description = f"{len(labels):,} different ({first_labels})"
    missing_count = len(column) - len(values)
    if missing_count:
        description += f", {missing_count:,} missing"
    return description


def _print_column_summaries(table: pd.DataFrame) -> None:
    """Prints a one-line summary of each column of `table`."""
    for name, column in table.items():
        print(f"  {name}: {_describe_column(column)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check:
    """Describe a file's contents, or say why it is invalid.

    The exit status is 0 only if the file is valid.
    """

    file: tyro.conf.Positional[Path]
    """A file of moves, choices or planner parameters, or a directory of moves or choices."""
    kind: FileKind | None = None
    """The kind of data in the file. By default it is detected from the first lines."""
    drop_invalid: bool = False
    """For moves: drop invalid rows and duplicated games, and list them."""
    reader: tyro.conf.OmitArgPrefixes[ChoiceReaderOptions] = dataclasses.field(
        default_factory=ChoiceReaderOptions
    )
    """Options for a file of choices."""

    def run(self) -> None:
        """Reads the file, and prints a summary of its contents."""
        match self.resolve_file_kind():
            case "moves":
                self._check_moves()
            case "choices":
                self._check_choices()
            case "parameters":
                self._check_parameters()

    def resolve_file_kind(self) -> FileKind:
        """Returns the file's kind, and raises `InputError` for an option of another kind."""
        has_reader_options = self.reader.has_explicit_options()
        kind = self.kind or ("choices" if has_reader_options else detect_file_kind(self.file))
        if has_reader_options and kind != "choices":
            raise InputError(
                "--columns, --options, --missed, --offered, --sides and --query are for choices, "
                f"and --kind is {kind}."
            )
        if self.drop_invalid and kind != "moves":
            raise InputError(f"--drop-invalid is for moves, and {self.file} holds {kind}.")
        return kind

    def _check_moves(self) -> None:
        """Prints the counts, the layout and the additional columns of a file of moves."""
        table, _, layouts = read_move_table(as_path(self.file), self.drop_invalid)
        participant_count = table["participant"].nunique()
        game_count = table["game"].nunique()
        white_move_count = int(table["color"].sum())
        black_move_count = len(table) - white_move_count
        print(
            f"Read {format_count(len(table), 'move')} of "
            f"{format_count(participant_count, 'participant')} in "
            f"{format_count(game_count, 'game')}: "
            f"{black_move_count:,} by Black and {white_move_count:,} by White."
        )
        layout_summary = ", ".join(LAYOUT_DESCRIPTIONS[name] for name in dict.fromkeys(layouts))
        if len(layouts) > 1:
            layout_summary += f", in {len(layouts):,} files"
        print(f"Layout: {layout_summary}")
        if "fold" in table:
            # A negative fold means that the move has none, so it is reported as missing.
            table["fold"] = table["fold"].mask(table["fold"] < 0)
        _print_column_summaries(table.drop(columns=[*MOVE_COLUMNS, *PREVIOUS_MOVE_COLUMNS, "game"]))

    def _check_choices(self) -> None:
        """Prints the counts, the column roles and the first trials of a file of choices."""
        table = self.reader.read_table(self.file)
        trials = self.reader.build_trials(table)
        print(describe_choices(trials))
        row_summary = f"{len(trials):,} of {table.source_row_count:,} rows are trials"
        print(f"Layout: {table.layout.name}; {row_summary}")
        role_summaries = [
            f"{role} = {', '.join(columns)}" for role, columns in table.roles.items() if columns
        ]
        print(f"Columns: {'; '.join(role_summaries)}")
        print(f"Unused columns: {', '.join(table.get_unused_columns()) or 'none'}")
        column_names = list(trials.columns)
        if set(table.roles["participant"]).isdisjoint(column_names):
            column_names.insert(0, "participant")
        _print_column_summaries(trials.to_frame()[column_names])
        print("The first trials, as a model sees them:")
        preview = tabulate_model_inputs(trials[:_PREVIEW_TRIAL_COUNT])
        print(preview.to_string(index=False, na_rep="", max_colwidth=40))

    def _check_parameters(self) -> None:
        """Prints the number of parameter sets, their budget, and each parameter's range."""
        param_file = read_params(self.file)
        budget = "a budget that it does not name"
        if param_file.budget:
            budget = f"the {param_file.budget} budget"
        set_count = len(param_file.table)
        print(f"Read {format_count(set_count, 'set')} of the planner's parameters, for {budget}.")
        print(f"The algorithm is {param_file.algorithm}.")
        _print_column_summaries(param_file.table)
