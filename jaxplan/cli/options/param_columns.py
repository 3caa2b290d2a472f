"""Detecting a parameter file's columns that may be weights of user-defined mechanisms.

A command has no access to a user's mechanism, and must not run the planner without its weight.
"""

import re
from collections.abc import Collection

lazy import pandas as pd

from jaxplan.io.parameters.param_files import ParamFile

_LABEL_COLUMNS = ("participant", "fold", "game", "block")
# The scores and derived measures that jaxplan writes next to the parameters.
_RESULT_COLUMN_PATTERN = re.compile(
    r"trials|(\w+_)?(nll|loglik|se|aic|bic)|(planning_depth|heuristic_quality)\w*"
)
# Ten times the bound of a mechanism's weight. Larger values are data such as ratings or times.
_MAX_WEIGHT = 100


def find_possible_weights(param_file: ParamFile, label_names: Collection[str]) -> list[str]:
    """Returns the numeric columns that are not parameters, results or evidently labels.

    A table of fits has labels, then parameters, then results. So a column of integers counts as a
    label unless it is among the parameters.

    Args:
        param_file: The parameter file, in which the unrecognized columns hold text.
        label_names: The columns that are known to be labels.
    """
    param_names = param_file.params.keys()
    possible_weights = []
    is_among_params = False
    for name, cells in param_file.table.items():
        if name in param_names:
            is_among_params = True
        elif _RESULT_COLUMN_PATTERN.fullmatch(name):
            is_among_params = False
        elif name not in (*_LABEL_COLUMNS, *label_names):
            cells = cells[cells != ""]
            text = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
            values = pd.to_numeric(text, errors="coerce")
            is_in_range = len(values) > 0 and values.abs().le(_MAX_WEIGHT).all()
            is_integer = cells.str.fullmatch(r"\d+").all()
            if is_in_range and (is_among_params or not is_integer):
                possible_weights.append(name)
    return possible_weights
