"""Runs the manual's commands and Python examples, and checks its links and its API reference."""

import functools
import importlib
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import jaxplan
from jaxplan import cli
from tests.support.layouts import join_cells, make_lab_rows

ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]
TUTORIALS = sorted(DOCS_DIRECTORY.glob("tutorials/*.md"))
API_PAGE_BY_MODULE = {
    "jaxplan": "index",
    "jaxplan.search": "search",
    "jaxplan.rl": "rl",
    "jaxplan.rl.history": "terms",
    "jaxplan.search.features": "terms",
    "jaxplan.nets": "nets",
    "jaxplan.analysis": "analysis",
    "jaxplan.board": "board",
}
INTERNAL_METHODS = [
    "jaxplan.Normal.standardize",
    "jaxplan.Normal.unstandardize",
    "jaxplan.nets.Recipe.filled",
    "jaxplan.Trained.of",
    "jaxplan.ParamFile.agreed_budget",
    "jaxplan.TrialStream.split",
]


def find_matches(pattern, page):
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def find_examples(page):
    """Returns the source of each `python` block. A `py` block is a fragment that cannot run."""
    return find_matches(r"^```python\n(.*?)^```", page)


def find_commands(page):
    """Returns the arguments of each `jaxplan` command in the `sh` blocks of `page`."""
    return [
        shlex.split(line)[1:]
        for block in find_matches(r"^```sh\n(.*?)^```", page)
        for line in block.splitlines()
        if line.startswith("jaxplan ")
    ]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def run_examples(page):
    exec("\n".join(find_examples(page)), {})


GUIDES_WITH_CODE = [
    page for page in PAGES if page not in TUTORIALS and (find_examples(page) or find_commands(page))
]


@pytest.fixture
def example_files(moves, choices, tmp_path, monkeypatch):
    """A working directory that holds the moves.tsv and bandit.csv that the examples read."""
    games = np.split(moves.action, np.flatnonzero(np.diff(moves.game)) + 1)[:20]
    move_rows = make_lab_rows([game.tolist() for game in games])
    (tmp_path / "moves.tsv").write_text(join_cells(move_rows))

    table = choices.to_frame().rename(columns={"participant": "subject", "action": "choice"})
    table = table[["subject", "block", "choice"]].assign(reward=choices.outcome, trial=table.index)
    table.to_csv(tmp_path / "bandit.csv", index=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reduced_workloads(monkeypatch):
    """Smaller defaults for the two calls that would take minutes."""
    train_emulator = functools.partial(jaxplan.train_emulator, examples=2000)
    monkeypatch.setattr(jaxplan, "train_emulator", train_emulator)
    # The emulator's own tests cover this step, which takes most of a minute to compile.
    monkeypatch.setattr(
        "jaxplan.search.emulator.training.train_weights", lambda weights, *_, **__: weights
    )
    sample_posterior = functools.partial(jaxplan.sample_posterior, draws=100, warmup=100)
    monkeypatch.setattr(jaxplan, "sample_posterior", sample_posterior)


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A copy of the manual and its configuration, beside the package."""
    project_directory = tmp_path_factory.mktemp("manual")
    shutil.copy(ROOT / "zensical.toml", project_directory)
    shutil.copytree(DOCS_DIRECTORY, project_directory / "docs")
    (project_directory / "jaxplan").symlink_to(ROOT / "jaxplan")
    return project_directory


@pytest.fixture(scope="module")
def build_log(project_directory):
    """The output of building the site in strict mode."""
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    result = subprocess.run(command, cwd=project_directory, capture_output=True, text=True)
    log = result.stdout + result.stderr
    assert result.returncode == 0, log
    return log


@pytest.fixture(scope="module")
def site_directory(project_directory, build_log):
    return project_directory / "site"


@pytest.fixture(scope="module")
def documented_names(site_directory):
    """The qualified names that have a heading or a row of constants in the built API reference."""
    names = set()
    for module_name, page_name in API_PAGE_BY_MODULE.items():
        page = site_directory / f"reference/api/{page_name}.html"
        names.update(find_matches(r'<h\d id="(jaxplan[\w.]*)"', page))
        for constant_name in find_matches(r"<td><code>([A-Z_]+)</code></td>", page):
            names.add(f"{module_name}.{constant_name}")
    return names


@pytest.mark.slow
@pytest.mark.usefixtures("example_files", "reduced_workloads")
@pytest.mark.parametrize("page", GUIDES_WITH_CODE, ids=get_page_id)
def test_commands_and_examples_run(page, capsys):
    for arguments in find_commands(page):
        cli.main(arguments)
    run_examples(page)
    assert re.search(r"\d", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=get_page_id)
def test_tutorial_produces_its_output_and_figures(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples(page)

    # The digits depend on the processor, so only the words are compared.
    expected_output = "".join(find_matches(r"^```text\n(.*?)^```", page))
    expected_words = re.findall(r"[A-Za-z_]+", expected_output)
    actual_words = re.findall(r"[A-Za-z_]+", capsys.readouterr().out)
    assert actual_words == expected_words, "Run scripts/update_tutorials.py."

    expected_figures = set(find_matches(r"\]\(\.\./images/([^)]+)\)", page))
    assert {path.name for path in tmp_path.glob("*.png")} == expected_figures


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    for target in find_matches(r"\]\((?!https:)([^)#]+)[^)]*\)", page):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_cited_source_paths_exist(page):
    pattern = r"(?<![\w/])(?:jaxplan|tests|scripts|benchmarks|experiments)/[\w/]+(?:\.\w+)?"
    for path in find_matches(pattern, page):
        assert (ROOT / path).exists(), path


def test_navigation_lists_every_page():
    config = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))
    listed_pages = set(re.findall(r"[\w/-]+\.md", str(config["project"]["nav"])))
    paths = DOCS_DIRECTORY.rglob("*.md")
    assert listed_pages == {path.relative_to(DOCS_DIRECTORY).as_posix() for path in paths}


@pytest.mark.slow
def test_docstrings_parse_without_warnings(build_log):
    # Zensical's strict mode prints these warnings, but does not fail on them.
    assert re.findall(r"^(?:griffe|mkdocstrings\w*): .*", build_log, re.MULTILINE) == []


@pytest.mark.slow
def test_api_reference_lists_public_names_only(documented_names):
    expected_names = {
        f"{module_name}.{name}"
        for module_name in API_PAGE_BY_MODULE
        for name in importlib.import_module(module_name).__all__
    }
    # The subpackages have their own pages.
    expected_names -= set(API_PAGE_BY_MODULE)
    assert expected_names - documented_names == set()
    assert "jaxplan.CrossValidation.split" in documented_names
    assert documented_names.isdisjoint(INTERNAL_METHODS)


@pytest.mark.slow
def test_site_loads_nothing_from_other_hosts(site_directory):
    pattern = r'<(?:script|link|img)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*'
    for page in site_directory.rglob("*.html"):
        assert find_matches(pattern, page) == [], page
