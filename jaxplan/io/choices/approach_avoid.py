"""Downloading and reading the data of Liquin and Gopnik (2022), study 3.

In these files a "block" is one of the four toy blocks that a trial shows, not a block of trials.
"""

import functools
from os import PathLike
from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy import pooch

from jaxplan.core.errors import InputError
from jaxplan.core.signals import Cue
from jaxplan.core.trials import Trials
from jaxplan.io.choices.reader import read_choices
from jaxplan.rl.approach_avoid_study import (
    BAD_REWARD,
    BLOCKS,
    GOOD_REWARD,
    OPENING_TRIAL_COUNT,
    TRIAL_COUNT,
)
lazy from jaxplan.io.choices.choice_codes import encode_choices
lazy from jaxplan.io.choices.column_names import find_column, find_header
lazy from jaxplan.io.tables.cells import read_cells
lazy from jaxplan.io.tables.values import (
    check_cells,
    parse_floats,
    parse_labels,
    parse_participant_ids,
)

_DEFAULT_URL = (
    "https://raw.githubusercontent.com/KataTech/explore-vs-exploit-gopniklab/"
    "549ef155b2a2a80039fb32a04ac048240979fb9a/"
)
# The SHA-256 hash of each published file.
FILES = {
    "Study3_AAData_Kids.csv": "c9d6301cd43c01564def0984b93ca86e1cb86208d2d2484927d7543b0a33b344",
    "Study3_AAData_Adults.csv": "b5c2f101d363c2105946367a458b39a10a3acd28a7eb71cd183d0a0de2e8e8e8",
}
_FILE_NAME_PAIRS = (("children.csv", "adults.csv"), tuple(FILES))
_REQUIRED_COLUMNS = ("PartID", "AgeGroup", "Trial", "Block", "BadBlocks", "AA")
# The values of the column `AA`: 0 avoids the block, and 1 approaches it.
_OPTIONS = (0, 1)


def download_approach_avoid(
    folder: str | PathLike[str] | None = None, url: str | None = None
) -> Path:
    """Downloads the public files of Liquin and Gopnik (2022), and verifies their hashes.

    Args:
        folder: The directory for the files. The default is the user's cache directory. A file that
            already exists is verified, and not downloaded again.
        url: The base URL of the files. The default is the authors' repository.

    Returns:
        The directory that contains the files, to pass to `read_approach_avoid`.

    Raises:
        InputError: If a file cannot be downloaded, or does not have the published hash.
    """
    directory = Path(pooch.os_cache("jaxplan") if folder is None else folder).expanduser()
    base_url = (url or _DEFAULT_URL).rstrip("/")
    for file_name, expected_hash in FILES.items():
        path = directory / file_name
        file_url = f"{base_url}/{file_name}"
        # pooch would overwrite a file whose hash differs.
        if path.exists() and pooch.file_hash(path) != expected_hash:
            raise InputError(f"{path} is not the published file. Move it out of the directory.")
        try:
            pooch.retrieve(file_url, expected_hash, file_name, directory)
        except OSError as error:
            raise InputError(
                f"{file_url} could not be downloaded ({type(error).__name__}). Download "
                f"{' and '.join(FILES)} manually, and put them in one directory."
            ) from None
        except ValueError:
            raise InputError(f"{file_url} does not have the published file's hash.") from None
    return directory


def _find_study_files(directory: Path) -> list[Path]:
    """Returns the children's file and the adults' file in `directory`, ignoring letter case."""
    path_by_name = {path.name.lower(): path for path in directory.glob("*")}
    for file_names in _FILE_NAME_PAIRS:
        if all(name.lower() in path_by_name for name in file_names):
            return [path_by_name[name.lower()] for name in file_names]
    expected_names = ", or ".join(" and ".join(file_names) for file_names in _FILE_NAME_PAIRS)
    raise InputError(f"{directory} must be a directory with {expected_names}.")


def _read_study_file(path: Path) -> pd.DataFrame:
    """Returns the validated `_REQUIRED_COLUMNS` of the file `path`, as text except for `Trial`."""
    cells, origin, _ = read_cells(path, functools.partial(find_header, _REQUIRED_COLUMNS))
    cells = cells[[find_column(origin, list(cells), name) for name in _REQUIRED_COLUMNS]]
    cells = cells.set_axis(_REQUIRED_COLUMNS, axis=1)
    if cells.empty:
        raise InputError(f"{origin} has no trials.")
    cells["PartID"] = parse_participant_ids(origin, cells["PartID"]).astype("str")
    cells["AgeGroup"] = parse_labels(origin, cells["AgeGroup"]).astype("str")
    for name in ("Block", "BadBlocks"):
        cells[name] = cells[name].str.upper()
        check_cells(origin, cells[name], cells[name].isin(BLOCKS), f"It must be one of {BLOCKS}.")
    # The choices are validated here, so that an error names this file and its line.
    encode_choices(origin, cells["AA"], _OPTIONS, missed=())
    return cells.assign(Trial=parse_floats(origin, cells["Trial"]))


def _check_study_design(rows: pd.DataFrame, directory: Path) -> None:
    """Raises `InputError` unless each participant has every trial, and the bad block on trial 2."""
    expected_trials = list(range(1, TRIAL_COUNT + 1))
    for (group, participant), participant_rows in rows.groupby(["AgeGroup", "PartID"]):
        sorted_rows = participant_rows.sort_values("Trial")
        is_complete = sorted_rows["Trial"].tolist() == expected_trials
        if not is_complete or (sorted_rows["BadBlocks"] != sorted_rows["Block"].iloc[1]).any():
            raise InputError(
                f"In {directory}, participant {participant} of the group {group} must have trials "
                f"1 to {TRIAL_COUNT} once each, and one bad block, shown on trial 2."
            )


def read_approach_avoid(folder: str | PathLike[str]) -> Trials:
    """Reads the data of the approach-avoid task of Liquin and Gopnik (2022), study 3.

    Args:
        folder: A directory with `children.csv` and `adults.csv`, or with the authors' two files.

    Returns:
        The trials of all participants. The stimulus is an index into `BP, BS, WP, WS`, and action 1
        approaches the block. Trials 1 and 2 update a learner and are not scored. The column `group`
        holds the age group.

    Raises:
        InputError: If the files are missing, or do not follow the study's design.
    """
    directory = Path(folder).expanduser()
    tables = [_read_study_file(path) for path in _find_study_files(directory)]
    rows = pd.concat(tables, ignore_index=True)
    _check_study_design(rows, directory)
    # Ids that recur across age groups are made unique.
    if rows.groupby("PartID")["AgeGroup"].nunique().max() > 1:
        rows["PartID"] = rows["AgeGroup"] + "/" + rows["PartID"]

    # The files' column `Win` is not the reward: it is 0 after approaching the bad block, and
    # sometimes after avoiding a block.
    rows["reward"] = np.where(rows["Block"] == rows["BadBlocks"], BAD_REWARD, GOOD_REWARD)
    rows = rows.rename(columns={"AgeGroup": "group", "Trial": "trial", "Block": "shown"})
    trials = read_choices(
        rows, choice="AA", options=_OPTIONS, stimulus=False, offered=False, query=False
    )
    stimulus = pd.Index(BLOCKS).get_indexer(trials.column("shown")).astype(np.int32)
    return trials.replace(
        observation=Cue(stimulus),
        outcome=np.where(trials.action == 1, trials.outcome, 0),
        scored=trials.column("trial") > OPENING_TRIAL_COUNT,
        columns={name: trials.columns[name] for name in ("group", "trial", "shown")},
    )
