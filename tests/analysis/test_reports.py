import functools
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

import jaxplan
from experiments import compare
from jaxplan import cli, nets
from jaxplan.analysis.discovery import gap

# Each needs escaping in HTML, JavaScript, Matplotlib, a spreadsheet or Jinja, or is not ASCII.
PARTICIPANT_NAMES = ["<b>x</b>", "$x_1$", "</script><img src=x>", "=1+1", "{{ 7 }}", "Zoë & 李"]


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        assert not os.environ.get("JAXPLAN_NEEDS_BROWSER"), "chromium or chromedriver is missing"
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


def get_texts(browser, selector):
    return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]


def open_and_check_page(browser, path, figure_count):
    # A copy outside the output directory shows that the page depends on no other file.
    browser.get(shutil.copy(path, path.parents[1] / "standalone.html").as_uri())
    widths = browser.execute_script("return [...document.images].map(x => x.naturalWidth)")
    assert len(widths) == figure_count
    assert min(widths) > 300
    assert browser.get_log("browser") == []
    assert not browser.find_elements(By.TAG_NAME, "b")
    assert get_texts(browser, "#fits td:first-child") == PARTICIPANT_NAMES


def write_moves_with_special_names(path, moves):
    """Writes three games for each of `PARTICIPANT_NAMES`, in two folds."""
    subset = moves[moves.game < 18]
    black, white = jaxplan.board.to_bitboards(subset.observation.board)
    columns = {
        "participant": np.array(PARTICIPANT_NAMES)[subset.game // 3],
        "game": subset.game,
        "black": black,
        "white": white,
        "move": subset.action,
        "fold": subset.game % 2 + 1,
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def check_board_viewer(browser):
    """Steps through 40 examples, which must be in decreasing order of divergence."""
    divergences = []
    for _ in range(40):
        (caption,) = get_texts(browser, "#about")
        participant, details = caption.removeprefix("Participant ").split(", game ")
        piece_count = len(browser.find_elements(By.CSS_SELECTOR, "#reference .piece"))
        assert participant in PARTICIPANT_NAMES
        assert f"move {piece_count + 1}," in details
        divergences.append(float(caption.rpartition("KL ")[2].rstrip(".")))
        browser.find_element(By.ID, "next").click()
    assert divergences == sorted(divergences, reverse=True)
    assert divergences[0] > divergences[-1]
    browser.find_element(By.TAG_NAME, "body").send_keys(Keys.ARROW_LEFT)
    assert get_texts(browser, "#count")[0].startswith("40 of ")
    total_percentage = sum(map(int, get_texts(browser, "#model text")))
    assert 80 < total_percentage < 110


@pytest.mark.slow
def test_move_report_renders_and_matches_compare_experiment(browser, moves, tmp_path, monkeypatch):
    moves_path = tmp_path / "<i>.csv"
    output_directory = tmp_path / "out"
    write_moves_with_special_names(moves_path, moves)
    make_small_network = functools.partial(nets.line_net, width=4, rounds=1, members=1)
    monkeypatch.setattr(nets, "line_net", make_small_network)
    command = ["report", str(moves_path), "--out", str(output_directory), "--repeats", "1"]
    cli.main([*command, "--samples", "20"])

    ranking = pd.read_csv(output_directory / "mechanisms.csv")
    assert list(ranking)[:3] == ["mechanism", "nll_gain", "se"]
    assert ranking.nll_gain.is_monotonic_decreasing
    assert ranking.se.notna().all()
    open_and_check_page(browser, output_directory / "report.html", figure_count=7)
    assert get_texts(browser, "h1") == ["<i>.csv"]
    assert get_texts(browser, "#mechanisms td:first-child") == ranking.mechanism.tolist()
    check_board_viewer(browser)

    with pytest.raises(SystemExit, match="differs in: samples"):
        cli.main([*command, "--samples", "21"])

    # With `cross_validate` disabled, the experiment succeeds only from stored predictions.
    options = compare.Options(data=moves_path, out=tmp_path / "script", samples=20, repeats=1)
    monkeypatch.setattr(gap, "cross_validate", None)
    with pytest.raises(TypeError):
        compare.run_experiment(options)
    shutil.copytree(output_directory / "predictions", options.out / "predictions")
    compare.run_experiment(options)
    assert {"statistics.pdf", "divergences.png", "entropy.csv"} <= set(os.listdir(options.out))
    pd.testing.assert_frame_equal(pd.read_csv(options.out / "mechanisms.csv"), ranking)


@pytest.mark.parametrize(
    ("game_count", "sample_count", "expected_message"),
    [(2, 200, "games are too few"), (9, 0, "samples must be")],
)
def test_invalid_study_creates_no_output_directory(
    moves, tmp_path, game_count, sample_count, expected_message
):
    moves_path = tmp_path / "moves.csv"
    output_directory = tmp_path / "out"
    jaxplan.write_moves(moves_path, moves[moves.game < game_count])
    command = ["report", str(moves_path), "--out", str(output_directory)]
    with pytest.raises(SystemExit, match=expected_message):
        cli.main([*command, "--samples", str(sample_count)])
    options = compare.Options(data=moves_path, out=output_directory, samples=sample_count)
    with pytest.raises(jaxplan.InputError, match=expected_message):
        compare.run_experiment(options)
    assert not output_directory.exists()


@pytest.mark.slow
def test_choice_report_renders_held_out_comparison(browser, choices, tmp_path):
    choices_path = tmp_path / "bandit.csv"
    output_directory = tmp_path / "out"
    rows = choices.to_frame().assign(reward=choices.outcome).query("participant < 6")
    rows = rows.assign(participant=np.array(PARTICIPANT_NAMES)[rows.participant.astype(int)])
    rows[["participant", "block", "action", "reward"]].to_csv(choices_path, index=False)
    cli.main(
        ["report", str(choices_path), "--out", str(output_directory), "--model", "q", "q+bias"]
    )
    open_and_check_page(browser, output_directory / "report.html", figure_count=3)
    comparison = pd.read_csv(output_directory / "heldout-comparison.csv")
    expected_texts = [f"{nll:.4f}" for nll in comparison.heldout_nll]
    assert get_texts(browser, "#comparison td:nth-child(2)") == expected_texts
