"""Determining the search algorithm of a parameter file, on which the meaning of a column depends.

For example, `depth` is a parameter of fixed-depth search and a label in any other file.
"""

from collections.abc import Collection

lazy import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.core.params import Param
from jaxplan.search import parameters
from jaxplan.search.algorithms import ALGORITHMS
lazy from jaxplan.io.tables.sources import Origin
lazy from jaxplan.io.tables.values import normalize_name


def get_file_spec(algorithm_name: str) -> dict[str, Param]:
    """Returns every parameter that a file of the algorithm `algorithm_name` can hold."""
    if algorithm_name not in ALGORITHMS:
        raise InputError(
            f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm_name!r}."
        )
    return parameters.get_accepted_spec(ALGORITHMS[algorithm_name])


def check_param_names(origin: Origin | str, algorithm_name: str, names: Collection[str]) -> None:
    """Raises `InputError` if `names` lacks a parameter of the algorithm, or has a replaced one."""
    algorithm = ALGORITHMS[algorithm_name]
    main_spec = parameters.build_main_spec(algorithm)
    if missing_names := [name for name in main_spec if name not in names]:
        raise InputError(f"{origin} lacks these parameters: {', '.join(missing_names)}.")
    for name in algorithm.replaced_params:
        if name in names and name not in main_spec:
            raise InputError(
                f"{origin} has the column '{name}', which is not a parameter of {algorithm_name}. "
                "Remove or rename it."
            )


def _infer_algorithm(names: Collection[str]) -> str:
    """Returns the first algorithm whose parameters are all among `names`, or else best-first."""
    normalized_names = set(map(normalize_name, names))
    for algorithm_name, algorithm in ALGORITHMS.items():
        if set(map(normalize_name, parameters.build_main_spec(algorithm))) <= normalized_names:
            return algorithm_name
    return "best_first"


def split_algorithm(origin: Origin, cells: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Returns the algorithm of `cells`, and `cells` without the column that names it.

    Without such a column, the parameters determine the algorithm. In a file of format 1, or of
    no format, a column `algorithm` that names none of the algorithms is a label.
    """
    names_by_spelling = {normalize_name(name): name for name in ALGORITHMS}
    spellings = set(map(normalize_name, cells.get("algorithm", [])))
    versions = {version[:1] for version in cells.get("format_version", [])}
    is_label = versions == {"1"} or (not versions and spellings.isdisjoint(names_by_spelling))
    if is_label or not spellings:
        algorithm_name = _infer_algorithm(list(cells))
    elif len(spellings) == 1 and spellings <= names_by_spelling.keys():
        algorithm_name = names_by_spelling[spellings.pop()]
        cells = cells.drop(columns="algorithm")
    else:
        raise InputError(
            f"{origin}: algorithm must be the same in every row, and one of "
            f"{', '.join(ALGORITHMS)}."
        )
    param_names = {normalize_name(name): name for name in ALGORITHMS[algorithm_name].spec}
    return algorithm_name, cells.rename(
        columns=lambda name: param_names.get(normalize_name(name), name)
    )
