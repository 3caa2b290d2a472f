"""`jaxplan fit` and `jaxplan report` with `--task`, and models from Python files."""

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import cli, rl

MODEL_SOURCE = """
import jaxplan
from jaxplan import rl

def build_model(trials):
    model = rl.build_task_model("rlwm", trials)
    return jaxplan.fix(model, alpha=0.03, stick=0, rho=0.9, decay=0.15, lapse=0.02)
"""


def write_study(path, task, model_name, params, key, **settings):
    design = rl.sample_design(task, key=key, participants=4, **settings)
    model = rl.build_task_model(model_name, design.trials)
    table = rl.tabulate_task(jaxplan.rollout(model, model.init(key) | params, design, key=key))
    table["diagnosis"] = np.where(table["participant"] > 2, "patient", "control")
    table.to_csv(path, index=False)


@pytest.mark.slow
def test_fit_of_a_model_file_recovers_integer_capacities(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    params = {"capacity": np.array([2, 5, 3, 2])}
    write_study("study.csv", "rlwm", "rlwm", params, key, blocks=40)
    (tmp_path / "span.py").write_text(MODEL_SOURCE)
    command = "fit study.csv --task rlwm --model span.py --no-cross-validate --out out"
    cli.main(command.split())
    fits = pd.read_csv("out/fits.csv")
    assert fits["capacity"].tolist() == [2, 5, 3, 2]
    assert fits["diagnosis"].tolist() == ["control", "control", "patient", "patient"]
    regressors = pd.read_csv("out/trials.csv")
    expected = np.log(regressors["probability"]).groupby(regressors["participant"]).sum()
    np.testing.assert_allclose(fits["loglik"], expected, atol=0.01)

    (tmp_path / "span.py").write_text(MODEL_SOURCE.replace("0.03", "0.04"))
    with pytest.raises(SystemExit, match="model_files"):
        cli.main(command.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit study.csv --model absent.py", "There is no file absent.py"),
        ("fit study.csv --model empty.py", "empty.py does not define model or build_model"),
        ("fit study.csv --model q q.py", "The name 'q' of q.py is taken"),
        ("fit study.csv --model orl --initial-value 1", "omit the initial value"),
        ("fit study.csv --columns deck choice", "iowa has no column 'deck'"),
        ("report study.csv --model orl q+diffusion", "cannot be compared"),
    ],
)
def test_invalid_option_leaves_no_output(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.csv").write_text(
        "participant,choice,gain,loss\n" + "a,1,50,0\na,4,50,0\n" * 9
    )
    (tmp_path / "empty.py").touch()
    with pytest.raises(SystemExit, match=message):
        cli.main([*arguments.split(), "--task", "iowa", "--out", "out"])
    assert not (tmp_path / "out").exists()
