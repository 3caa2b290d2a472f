"""Reading and validating many moves, against only parsing the file with pandas. Linux only."""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tyro

import jaxplan
from jaxplan.io.moves.move_layouts import MoveLayout


class FileFormat(NamedTuple):
    """A file name, whose suffix selects the container, and the layout of the moves in it."""

    file_name: str
    layout: MoveLayout


class ResourceUsage(NamedTuple):
    """The resources that one process used."""

    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float

    def format_times(self) -> str:
        """Returns the wall time and the CPU time as text."""
        return f"{self.wall_seconds:.2f} s, {self.cpu_seconds:.2f} CPU s"


FILE_FORMATS = {
    "lab": FileFormat("moves.tsv", "lab"),
    "gzip": FileFormat("moves.tsv.gz", "lab"),
    "osf": FileFormat("moves.csv", "osf"),
    "games": FileFormat("moves.csv", "games"),
    "own": FileFormat("moves.csv", "own"),
    "parquet": FileFormat("moves.parquet", "own"),
}
# `jaxplan check` is timed on a file of the size of the human-against-human study.
CHECK_MOVE_COUNT = 5482
# Unlike the peak from getrusage, VmHWM excludes the memory of the parent process.
_PRINT_USAGE_CODE = """
import re, time
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measure_code(code: str) -> ResourceUsage:
    """Returns the resources used by a new Python process that runs `code`, including imports."""
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code + _PRINT_USAGE_CODE], text=True)
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds, peak_kibibytes = map(float, output.split()[-2:])
    return ResourceUsage(wall_seconds, cpu_seconds, peak_kibibytes * 1024 / 1e9)


def measure_command(*arguments: str) -> ResourceUsage:
    """Returns the resources used by the `jaxplan` command with `arguments`."""
    return measure_code(
        "import contextlib, jaxplan.cli\n"
        f"with contextlib.suppress(SystemExit): jaxplan.cli.main({list(arguments)})"
    )


def measure_pandas(path: Path) -> ResourceUsage:
    """Returns the resources that pandas uses to parse `path`, with text cells left as strings."""
    if path.suffix == ".parquet":
        return measure_code(f"import pandas; pandas.read_parquet({str(path)!r})")
    separator = "\t" if ".tsv" in path.suffixes else ","
    arguments = f"{str(path)!r}, sep={separator!r}, dtype=str"
    return measure_code(f"import pandas; pandas.read_csv({arguments})")


def simulate_moves(move_count: int, include_columns: bool) -> jaxplan.Trials:
    """Returns at least `move_count` moves by one side of random games, 20 games per participant.

    With `include_columns`, the moves also have response times and folds.
    """
    generator = np.random.default_rng(0)
    game_indices = np.arange(move_count // 6)
    all_squares = np.tile(np.arange(36, dtype=np.int8), (len(game_indices), 1))
    records = [
        "-".join(map(str, squares[: 12 + game_index % 12].tolist()))
        for game_index, squares in enumerate(generator.permuted(all_squares, axis=1))
    ]
    table = pd.DataFrame(
        {"record": records, "side": game_indices % 2, "participant": game_indices // 20}
    )
    with warnings.catch_warnings(action="ignore"):  # Some of these games continue after a win.
        moves = jaxplan.read_moves(table, drop_invalid=True)
    moves = moves[moves.game <= moves.game[move_count - 1]]
    if not include_columns:
        return moves
    response_times = generator.lognormal(8, 1, len(moves)).round()
    fold = generator.integers(1, 6, len(moves))
    return moves.replace(columns={"response_time": response_times}, fold=fold)


def write_simulated_file(directory: str, format_name: str, move_count: int) -> Path:
    """Writes simulated moves to `directory` in one of `FILE_FORMATS`, and returns the path."""
    file_format = FILE_FORMATS[format_name]
    path = Path(directory, file_format.file_name)
    moves = simulate_moves(move_count, include_columns=file_format.layout != "games")
    jaxplan.write_moves(path, moves, layout=file_format.layout)
    return path


def time_check_command(format_name: str) -> None:
    """Prints the time of `jaxplan check` on a file of `CHECK_MOVE_COUNT` moves."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_simulated_file(directory, format_name, CHECK_MOVE_COUNT)
        usage = measure_command("check", str(path))
    print(f"{format_name}, jaxplan check of {CHECK_MOVE_COUNT:,}: {usage.format_times()}")


def time_read_moves(format_name: str, move_count: int) -> None:
    """Prints the resources used by `read_moves`, and its CPU time relative to pandas'."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_simulated_file(directory, format_name, move_count)
        usage = measure_code(
            f"import jaxplan; assert len(jaxplan.read_moves({str(path)!r})) >= {move_count}"
        )
        ratio = usage.cpu_seconds / measure_pandas(path).cpu_seconds
    print(
        f"{format_name}, {move_count:,} moves: {usage.wall_seconds:.1f} s, "
        f"{usage.cpu_seconds:.1f} CPU s, {usage.peak_gigabytes:.2f} GB; "
        f"{ratio:.1f} times pandas' CPU time",
        flush=True,
    )


def main(
    moves: tuple[int, ...] = (10**6, 10**7), files: tuple[str, ...] = tuple(FILE_FORMATS)
) -> None:
    """Prints the time and the peak memory of `read_moves`, and the command's start-up time.

    Args:
        moves: The numbers of moves in the files.
        files: The file formats, from lab, gzip, osf, games, own and parquet.
    """
    print(f"jaxplan --help: {measure_command('--help').format_times()}")
    print(f"import jax: {measure_code('import jax').format_times()}")
    for format_name in files:
        time_check_command(format_name)
        for move_count in moves:
            time_read_moves(format_name, move_count)


if __name__ == "__main__":
    tyro.cli(main)
