import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxplan
from jaxplan import InputError, analysis, cli, rl, search


def test_plot_joins_the_means_of_the_levels():
    table = pd.DataFrame({"dose": ["$b$", "a", "$b$", "a"], "depth": [1.0, 4.0, 3.0, 6.0]})
    axes = analysis.plot_measure(Figure().add_subplot(), table, "depth", "dose")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["$b$", "a"]
    assert axes.lines[0].get_ydata().tolist() == [2, 5]


def test_plot_fits_a_line_to_a_continuous_covariate():
    table = pd.DataFrame({"age": np.arange(20, 40), "depth": np.arange(20) / 2})
    axes = analysis.plot_measure(Figure().add_subplot(), table, "depth", "age")
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[20, 0], [39, 9.5]], atol=1e-9)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [(["age"], "no column 'age'"), ("age", "must be a list"), (["participant"], "must be a list")],
)
def test_invalid_covariates_are_rejected(choices, key, covariates, message):
    with pytest.raises(InputError, match=message):
        analysis.study_covariates(rl.q_learning(), choices, covariates, key=key)


@pytest.mark.slow
def test_methods_follow_the_settings_of_the_fit(moves, start, key):
    planner = search.planner("fixed", optimum="published")
    values = {name: start[name] for name in planner.spec if name != "center"}
    fitted = jaxplan.fit(jaxplan.fix(planner, values), moves[:50], key=key, prior="none", repeats=0)
    text, references = analysis.describe_methods(fitted, split="games", repeats=3)
    for phrase in ("a fixed budget", "pruning_threshold at 5", "(center)", "50 trials", "set to 3"):
        assert phrase in text
    assert "maximize the likelihood" in text
    assert len(references) == 2
    assert len(analysis.describe_methods(fitted).references) == 1


@pytest.mark.slow
def test_report_finds_the_effect_of_a_session(key, tmp_path):
    # Twelve participants have two sessions each, and choose more consistently in the second.
    params = {"alpha": 0.3, "beta": np.tile([1.5, 6.0], 12)}
    task = rl.bandit([0.7, 0.3], trials=50)
    trials = jaxplan.rollout(rl.q_learning(), params, task, key=key, participants=24, blocks=2)
    participant, session = np.divmod(trials.participant, 2)
    columns = {
        "participant": participant,
        "block": trials.block,
        "test day": np.array(["<b>1</b>", "second"])[session],
        "choice": trials.action,
        "reward": trials.outcome,
    }
    pd.DataFrame(columns).to_csv(tmp_path / "bandit.csv", index=False)
    command = ["report", str(tmp_path / "bandit.csv"), "--out", str(tmp_path / "out")]
    command += ["--model", "q", "q+bias", "--covariates"]
    with pytest.raises(SystemExit, match="no column 'day'"):
        cli.main([*command, "day"])
    assert not (tmp_path / "out").exists()

    cli.main([*command, "test day"])
    effects = pd.read_csv(tmp_path / "out/effects.csv").set_index("quantity")
    assert 0 < effects.low["beta"] < 4.5 < effects.high["beta"]
    assert len(pd.read_csv(tmp_path / "out/measures.csv")) == 24
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    methods = html.unescape(re.search(r'id="methods">(.*?)</p>', page)[1])
    assert "2,400 trials (N = 12)" in methods
    assert "Effects of test day" in methods
    assert "planner" not in methods
