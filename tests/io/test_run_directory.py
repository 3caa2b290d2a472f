"""An output directory records its run, and remains consistent after an interruption."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError
from jaxplan.io import run_directory
from jaxplan.io.run_directory import remove_manifest_on_error


def test_directory_records_its_settings_and_rejects_other_settings(tmp_path):
    settings = {"key": jax.random.key(7), "size": np.int64(2), "floor": np.nan, "data": "ab"}
    jaxplan.ResultFolder(tmp_path, settings).once("part/1.json", lambda: 1)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["key"] == [0, 7]
    assert record["versions"]["jax"] == jax.__version__
    assert jaxplan.ResultFolder(tmp_path, settings).stored("part") == [1]
    with pytest.raises(InputError, match="differs in: data"):
        jaxplan.ResultFolder(tmp_path, {**settings, "data": "cd"})
    with pytest.raises(InputError, match="differs in: key, size, floor"):
        jaxplan.ResultFolder(tmp_path, {"data": "ab"})


@pytest.mark.parametrize("signal", ["SIGINT", "SIGKILL"])
def test_interruption_leaves_only_completed_files(signal, tmp_path):
    code = f"""
import signal, jaxplan
signal.signal(signal.SIGINT, signal.default_int_handler)
directory = jaxplan.ResultFolder({str(tmp_path)!r}, {{}})
directory.once("parts/1.json", lambda: 1)
with directory.writing("parts/2.json") as path:
    path.write_text("[2,")
    signal.raise_signal(signal.{signal})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode < 0
    directory = jaxplan.ResultFolder(tmp_path, {})
    assert directory.stored("parts") == [1]
    directory.once("parts/2.json", lambda: 2)
    assert directory.stored("parts") == [1, 2]


def test_input_error_frees_the_directory_only_if_it_has_no_results(tmp_path):
    with (
        pytest.raises(InputError),
        remove_manifest_on_error(jaxplan.ResultFolder(tmp_path, {"n": -1})),
    ):
        raise InputError
    directory = jaxplan.ResultFolder(tmp_path, {"n": 1})
    directory.once("a.json", lambda: np.float32(0.5))
    with pytest.raises(InputError), remove_manifest_on_error(directory):
        raise InputError
    with pytest.raises(InputError, match="n"):
        jaxplan.ResultFolder(tmp_path, {"n": 2})


def test_estimates_resume_only_under_the_same_revision(tmp_path, monkeypatch):
    jaxplan.ResultFolder(tmp_path, {}, has_estimates=True).once("fits/a.json", lambda: 1)
    assert jaxplan.ResultFolder(tmp_path, {}, has_estimates=True).stored("fits") == [1]
    monkeypatch.setattr(run_directory, "ESTIMATES_REVISION", run_directory.ESTIMATES_REVISION - 1)
    with pytest.raises(InputError, match="later release"):
        jaxplan.ResultFolder(tmp_path, {}, has_estimates=True)
    assert jaxplan.ResultFolder(tmp_path, {}).stored("fits") == [1]
