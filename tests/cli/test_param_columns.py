"""A command never runs the planner without a weight that its parameter file holds."""

import json

import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, cli
from jaxplan.cli.options.inputs import ParamOptions


@pytest.mark.parametrize("command", ["score", "simulate"])
def test_commands_reject_the_weight_of_a_user_mechanism(command, start, tmp_path):
    jaxplan.write_moves(tmp_path / "moves.csv", jaxplan.make_moves([0] * 36, [13]))
    fit_table = pd.DataFrame([start | {"same_row_weight": 1.25, "trials": 5, "nll": 2.1}])
    jaxplan.write_table(tmp_path / "fits.csv", fit_table)
    arguments = [command, tmp_path / "moves.csv", "--params", tmp_path / "fits.csv"]
    with pytest.raises(SystemExit, match=r"same_row_weight.*extension=.*--labels same_row_weight"):
        cli.main([*map(str, arguments), "--out", str(tmp_path / "out.csv")])
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    "leading_columns, trailing_columns",
    [({}, {"bonus": 2}), ({"bonus": -0.5}, {}), ({"bonus": 2.0}, {}), ({}, {"phantom[a]": 0.5})],
)
def test_possible_weight_raises_unless_declared_as_a_label(
    leading_columns, trailing_columns, start, tmp_path
):
    path = tmp_path / "params.json"
    path.write_text(json.dumps(leading_columns | start | trailing_columns))
    names = tuple(leading_columns | trailing_columns)
    with pytest.raises(InputError, match="--labels"):
        ParamOptions(params=path, row=1).load_planner()
    assert ParamOptions(params=path, labels=names).load_planner().param_file.params == start
    assert ParamOptions(params=path).load_planner(move_columns=names).param_file.params == start


def test_recognized_labels_and_results_are_accepted(start, tmp_path):
    labels = {"participant": "1.5", "session": 2, "group": "control"}
    results = {"elo": 1500.5, "trials": 80, "heldout_nll": 2.1, "converged": True, "age": 23}
    jaxplan.write_table(tmp_path / "fits.csv", pd.DataFrame([labels | start | results]))
    assert ParamOptions(params=tmp_path / "fits.csv").load_planner().param_file.params == start
