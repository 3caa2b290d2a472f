"""Reading and writing the planner's parameters."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplan
from jaxplan import InputError, board, search
from tests.support.layouts import EXAMPLE_PARAMS, PARAM_NAMES, PARAM_ROW_10, PARAM_ROW_58

PLANNER = search.planner()


def format_line(cells, separator=","):
    """Returns `cells` as one line of text."""
    return separator.join(map(str, cells)) + "\n"


def read_params_from_text(content, name="params.csv"):
    """Reads parameters from a temporary file called `name` that contains `content`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / name
        path.write_bytes(content.encode())
        return jaxplan.read_params(path)


def write_params_to_text(name, planner, params, **options):
    """Returns the text that `write_params` writes to a temporary file called `name`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / name
        jaxplan.write_params(path, planner, params, **options)
        return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "content",
    [
        format_line(PARAM_ROW_10),
        format_line(PARAM_ROW_10, "  "),
        format_line(PARAM_ROW_10, "\n"),
        format_line(PARAM_ROW_58, "\t"),
        "\ufeffFit of 3 March\r\n\r\n" + format_line(PARAM_ROW_10, ";").replace(".", ",") + ";;;\n",
        format_line(PARAM_ROW_10, "\t").replace(".", ","),
        format_line([name.replace("_", " ").title() for name in PARAM_NAMES[::-1]])
        + format_line(PARAM_ROW_10[::-1]),
    ],
)
def test_format_variations_give_the_same_parameters(content):
    param_file = read_params_from_text(content)
    assert param_file.params == pytest.approx(EXAMPLE_PARAMS)
    assert param_file.budget is None


def test_row_of_nine_numbers_has_unit_passive_scale():
    assert read_params_from_text(format_line(PARAM_ROW_10[:4] + PARAM_ROW_10[5:])).params == {
        **EXAMPLE_PARAMS,
        "passive_scale": 1,
    }


def test_json_object_is_one_parameter_set():
    assert read_params_from_text(json.dumps(EXAMPLE_PARAMS), "params.json").params == EXAMPLE_PARAMS


def test_lab_rows_are_written_in_the_expected_order():
    for numbers, expected in [(10, PARAM_ROW_10), (58, PARAM_ROW_58)]:
        text = write_params_to_text("params.txt", PLANNER, EXAMPLE_PARAMS, numbers=numbers)
        assert [float(cell) for cell in text.replace(",", " ").split()] == pytest.approx(expected)


def test_lab_rows_reject_unsupported_parameters():
    with pytest.raises(InputError, match="cannot store 'opponent_scale'"):
        write_params_to_text(
            "params.txt", PLANNER, {**EXAMPLE_PARAMS, "opponent_scale": 2}, numbers=10
        )
    with pytest.raises(InputError, match="cannot store 'noise_scale'"):
        write_params_to_text(
            "params.txt", search.planner(lesion="noise"), EXAMPLE_PARAMS, numbers=58
        )


@pytest.mark.parametrize(
    "extension_params",
    [
        {"opponent_scale": 2, "stability_threshold": 7, "vertical_scale": 0.5, "diagonal_scale": 2},
        {"vertical_drop": 0.3, "diagonal_drop": 0.4},
        {"unconnected_two_drop": 0.3, "three_drop": 0.4, "four_drop": 0.5},
    ],
)
def test_extensions_round_trip_through_rows_of_58(extension_params):
    param_file = read_params_from_text(
        write_params_to_text("params.txt", PLANNER, EXAMPLE_PARAMS | extension_params, numbers=58)
    )
    assert param_file.params == pytest.approx(EXAMPLE_PARAMS | extension_params)


LABELS = st.sampled_from(["007", "7", "NA", "=1+1", "-3", "'x", "@a", "4-10", 'a,"b"', "Zoë"])


@given(st.lists(LABELS, min_size=1, unique=True), st.sampled_from(["fits.csv", "fits.json"]))
def test_labels_lesions_and_budget_round_trip(labels, name):
    planner = search.planner("fixed", lesion=["pruning", "noise"])
    table = pd.DataFrame(
        {"participant": labels, **EXAMPLE_PARAMS, "center": np.arange(len(labels)) / 3}
    )
    text = write_params_to_text(name, planner, table.drop(columns="pruning_threshold"))
    assert not any(row.startswith(tuple("=+-@")) for row in text.splitlines())
    param_file = read_params_from_text(text, name)
    moves = jaxplan.make_moves(np.tile(board.empty(), (len(labels), 1)), participant=labels[::-1])
    params = param_file.params_for(moves)
    np.testing.assert_array_equal(params["center"], table.center[::-1])
    assert param_file.budget == "fixed"
    assert params["pruning_threshold"][0] == np.inf
    assert params["noise_scale"][0] == 0


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "holds no parameters"),
        (format_line(PARAM_ROW_10[:8]), "8 numbers per set"),
        (
            format_line(["five", *PARAM_ROW_10[1:]]) + format_line(PARAM_ROW_10),
            "line 1: number 1 is 'five'",
        ),
        (format_line(PARAM_ROW_10) + format_line(PARAM_ROW_10[:9]), "line 2: number 10 is empty"),
        (format_line([5, 2, *PARAM_ROW_10[2:]]), "'stopping_probability' must be between 0 and 1"),
        (format_line([*PARAM_ROW_58[:23], 0.4, *PARAM_ROW_58[24:]]), "line 1: number 24 is 0.4"),
        (format_line([*PARAM_ROW_58[:25], 9, *PARAM_ROW_58[26:]]), "line 1: number 26 is 9"),
        (
            format_line(PARAM_NAMES[:9]) + format_line(PARAM_ROW_10[:9]),
            "lacks these parameters: four",
        ),
        (
            format_line([*PARAM_NAMES, "oponent_scale"]) + format_line([*PARAM_ROW_10, 2]),
            "Did you mean 'opponent_scale'",
        ),
        (
            format_line([*PARAM_NAMES, "Four"]) + format_line([*PARAM_ROW_10, 2]),
            "two columns mean 'four'",
        ),
        (
            format_line([*PARAM_NAMES, "format_version"]) + format_line([*PARAM_ROW_10, 3]),
            "Upgrade",
        ),
        (
            format_line("abcdefghij") + format_line(PARAM_ROW_10),
            "line 2: the header above does not use jaxplan's names",
        ),
        (format_line([*PARAM_ROW_10[:9], ""]), "may be a set of 9, or a set of 10"),
        (format_line(["10.000", *PARAM_ROW_58[1:]]), "ten or ten thousand"),
        (
            format_line([*PARAM_NAMES, "opp_scale"]) + format_line([*PARAM_ROW_10, 2]),
            "Did you mean 'opponent_scale'",
        ),
        (format_line(PARAM_NAMES), "header and no parameters"),
    ],
)
def test_invalid_file_raises(content, message):
    with pytest.raises(InputError, match=message):
        read_params_from_text(content)


def test_several_unlabelled_sets_require_choosing_a_row(moves):
    param_file = read_params_from_text(
        format_line(PARAM_ROW_10) + format_line([2, *PARAM_ROW_10[1:]])
    )
    with pytest.raises(InputError, match="Choose a row"):
        param_file.params_for(moves)
    assert (param_file.row(2).params_for(moves)["pruning_threshold"] == 2).all()


def test_existing_file_is_not_overwritten(tmp_path):
    (tmp_path / "existing.csv").write_text("existing")
    with pytest.raises(InputError, match="already exists"):
        jaxplan.write_params(tmp_path / "existing.csv", PLANNER, EXAMPLE_PARAMS)


def test_writing_values_that_conflict_with_the_planner_raises():
    with pytest.raises(InputError, match="'center' is 0"):
        write_params_to_text("fits.csv", search.planner(lesion="center"), EXAMPLE_PARAMS)
    with pytest.raises(InputError, match="'budget' is geometric"):
        write_params_to_text(
            "fits.csv", PLANNER, pd.DataFrame({"budget": ["short", "long"], **EXAMPLE_PARAMS})
        )


def test_writing_a_lab_row_rejects_a_misspelled_parameter(tmp_path):
    table = pd.DataFrame([{**EXAMPLE_PARAMS, "oponent_scale": 2.0}])
    with pytest.raises(InputError, match="Did you mean 'opponent_scale'"):
        jaxplan.write_params(tmp_path / "lab.txt", PLANNER, table, numbers=58)


def test_generated_folds_are_not_matched_to_the_folds_of_the_moves(moves):
    table = pd.DataFrame({"fold": [1, 2], **EXAMPLE_PARAMS})
    moves_with_folds = moves[:2].replace(fold=np.array([2, 1]))
    text = write_params_to_text("fits.csv", PLANNER, table.assign(center=[1, 2], split="file"))
    assert read_params_from_text(text).params_for(moves_with_folds)["center"].tolist() == [2, 1]
    text = write_params_to_text("fits.csv", PLANNER, table.assign(split="games"))
    with pytest.raises(InputError, match="cannot be matched"):
        read_params_from_text(text).params_for(moves_with_folds)


def test_example_file_of_the_lab_is_read_exactly(data):
    path = data / "ninarow-example-params.csv"
    params = jaxplan.read_params(path).params
    assert list(params.values()) == np.loadtxt(path, delimiter=",").tolist()
