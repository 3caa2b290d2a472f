"""Reading the outcomes of positions under perfect play."""

import numpy as np
import pytest

import jaxplan
from jaxplan import InputError


def test_outcomes_saved_by_numpy_are_read(tmp_path):
    path = tmp_path / "outcomes.txt"
    np.savetxt(path, [1, 0, -1])
    assert jaxplan.read_outcomes(path).tolist() == [1, 0, -1]


def test_header_and_blank_lines_are_skipped(tmp_path):
    path = tmp_path / "outcomes.csv"
    path.write_text("Outcome\n1\n\n-1\n")
    assert jaxplan.read_outcomes(path).tolist() == [1, -1]


def test_outcome_out_of_range_raises(tmp_path):
    path = tmp_path / "outcomes.txt"
    path.write_text("1,\n2,\n")
    with pytest.raises(InputError, match="line 2: outcome is '2'"):
        jaxplan.read_outcomes(path)
