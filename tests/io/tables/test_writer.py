"""Writing files atomically, and escaping text for spreadsheets."""

import gzip
import resource

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError


def test_failed_write_preserves_the_existing_file(tmp_path):
    table = pd.DataFrame({"x": range(1000)})
    path = tmp_path / "fits.csv"
    path.write_text("finished")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"/fits\.csv"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, hard_limit))
        try:
            jaxplan.write_table(path, table, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["finished"]


def test_file_created_during_writing_is_not_overwritten(tmp_path):
    def generate_chunks():
        yield jaxplan.make_moves(np.zeros(36), [4])
        (tmp_path / "moves.csv").write_text("other run")

    with pytest.raises(InputError, match="already exists"):
        jaxplan.write_moves(tmp_path / "moves.csv", generate_chunks())
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["other run"]


def test_formulas_are_escaped_and_round_trip(tmp_path):
    texts = ["=1+1", "+49", "-a", "@b", "'c", "''", "'=d"]
    table = pd.DataFrame({"id": texts, "choice": 1, "reward": -1, "=x": pd.Categorical(texts)})
    jaxplan.write_table(tmp_path / "table.csv", table)
    header, *lines = (tmp_path / "table.csv").read_text().splitlines()
    assert header.endswith(",'=x")
    assert lines == [f"'{text},1,-1,'{text}" for text in texts]
    trials = jaxplan.read_choices(tmp_path / "table.csv")
    assert trials.column("participant").tolist() == trials.column("=x").tolist() == texts


def test_named_index_line_breaks_and_large_integers_are_preserved(tmp_path):
    cells = {"note": ["a\rb", "c"], "count": pd.Series([2**60 + 1, None], dtype=object)}
    table = pd.DataFrame(cells).set_axis(pd.Index(["x", "y"], name="id"))
    jaxplan.write_table(tmp_path / "table.csv.gz", table)
    text = gzip.decompress((tmp_path / "table.csv.gz").read_bytes()).decode()
    assert text == f'id,note,count\nx,"a\nb",{2**60 + 1}\ny,c,\n'


def test_invalid_output_path_raises(tmp_path):
    table = pd.DataFrame({"x": [1]})
    jaxplan.write_table(tmp_path / "table.csv.gz", table)
    for name, message in {
        "table.zip": "would not match its extension",
        "table.csv.gz/a.csv": "is a file",
    }.items():
        with pytest.raises(InputError, match=message):
            jaxplan.write_table(tmp_path / name, table)
