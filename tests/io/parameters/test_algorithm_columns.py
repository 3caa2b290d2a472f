"""Parameter files of the four search algorithms."""

import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, search
from jaxplan.cli.options.inputs import ParamOptions


def get_default_params(algorithm):
    return {name: param.init for name, param in search.planner(algorithm=algorithm).spec.items()}


def read_row(algorithm, /, **columns):
    return jaxplan.read_params(pd.DataFrame([get_default_params(algorithm) | columns]))


@pytest.mark.parametrize("file_name", ["params.csv", "params.json"])
@pytest.mark.parametrize("algorithm", search.ALGORITHMS)
def test_file_records_the_algorithm(algorithm, file_name, tmp_path):
    planner = search.planner(algorithm=algorithm)
    jaxplan.write_params(tmp_path / file_name, planner, get_default_params(algorithm))
    assert algorithm in (tmp_path / file_name).read_text()
    loaded_planner, param_file = ParamOptions(params=tmp_path / file_name, row=1).load_planner()
    assert loaded_planner is planner
    assert param_file.algorithm == algorithm
    assert param_file.params == get_default_params(algorithm)


@pytest.mark.parametrize("algorithm", search.ALGORITHMS)
def test_parameters_determine_the_algorithm_of_a_file_that_names_none(algorithm):
    assert read_row(algorithm).algorithm == algorithm


def test_algorithm_and_its_parameters_may_have_another_spelling():
    table = pd.DataFrame([get_default_params("fixed_depth") | {"Algorithm": "Fixed depth"}])
    param_file = jaxplan.read_params(table.rename(columns={"depth": "Depth"}))
    assert param_file.algorithm == "fixed_depth"
    assert param_file.params == get_default_params("fixed_depth")


@pytest.mark.parametrize(
    "labels", [{"depth": 11.8}, {"algorithm": "bads"}, {"algorithm": "mcts", "format_version": 1}]
)
def test_labels_of_a_best_first_file_stay_labels(labels):
    param_file = read_row("best_first", **labels)
    assert param_file.algorithm == "best_first"
    assert param_file.params == get_default_params("best_first")
    assert next(iter(labels)) in param_file.table


@pytest.mark.parametrize(
    ("algorithm", "columns", "message"),
    [
        ("best_first", {"algorithm": "mcts"}, "lacks these parameters: exploration_constant"),
        ("mcts", {"algorithm": "mcts", "pruning_threshold": 5}, "not a parameter of mcts"),
        ("mcts", {"algorithm": "beam", "format_version": 2}, "one of best_first"),
        ("fixed_depth", {"depth": 0}, "'depth' must be between 1 and 8"),
    ],
)
def test_read_rejects_an_inconsistent_file(algorithm, columns, message):
    with pytest.raises(InputError, match=message):
        read_row(algorithm, **columns)


def test_lab_rows_reject_another_algorithm(tmp_path):
    with pytest.raises(InputError, match="cannot store the parameters of mcts"):
        read_row("mcts").write(tmp_path / "rows.txt", numbers=58)


def test_option_must_match_the_algorithm_of_the_file(tmp_path):
    read_row("mcts").write(tmp_path / "params.csv")
    with pytest.raises(InputError, match="parameters of mcts, and --algorithm is fixed_depth"):
        ParamOptions(params=tmp_path / "params.csv", algorithm="fixed_depth").load_planner()
