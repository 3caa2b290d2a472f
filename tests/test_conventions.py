"""The conventions of the code base that ruff, mypy and import-linter cannot check."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import jaxplan
from jaxplan import nets, rl, search
from jaxplan.runtime import noise
from tests.support.shape_checks import check_shapes

PACKAGE_DIRECTORY = Path(jaxplan.__file__).parent
PUBLIC_MODULES = [jaxplan, jaxplan.analysis, jaxplan.board, nets, rl, search]


def test_no_directory_has_many_more_than_twelve_modules():
    for init_path in PACKAGE_DIRECTORY.rglob("__init__.py"):
        assert len(list(init_path.parent.glob("[!_]*.py"))) <= 13, init_path.parent


def test_inference_has_no_name_or_message_of_a_model_family():
    for path in (PACKAGE_DIRECTORY / "inference").rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree):
            # A docstring may give a family as an example.
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        pattern = r"(?i)planner|four.in.a.row|mlp|line_net|bandit|max_expansions"
        assert not re.findall(pattern, ast.unparse(tree)), path


def test_only_the_runtime_names_xla_options():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if "xla_" in path.read_text("utf-8")]
    assert paths == [PACKAGE_DIRECTORY / "runtime/xla.py"]


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_public_functions_document_every_argument(module):
    members = [inspect.unwrap(getattr(module, name)) for name in module.__all__]
    undocumented = [
        f"{function.__name__}({name})"
        for function in filter(inspect.isfunction, members)
        for name in inspect.signature(function).parameters
        if not re.search(rf"^ +\**{name}: \S", inspect.getdoc(function), re.MULTILINE)
    ]
    assert not undocumented


def test_shape_checks_detect_a_wrong_shape():
    with check_shapes() as report:
        noise.generate_bits_on_host(np.zeros(3, np.uint32), np.arange(5))
    assert list(report.errors.values()) == ["uint32[3] is not UInt32[2]"]


@pytest.mark.slow
def test_shape_annotations_hold_for_every_family(moves, choices, key, tmp_path):
    # Sizes that no other test uses make JAX trace these models again.
    planner = search.planner(max_expansions=30_001)
    with check_shapes() as report:
        jaxplan.write_moves(tmp_path / "moves.csv", moves[moves.game < 8])
        moves = jaxplan.read_moves(tmp_path / "moves.csv")
        params = planner.init(key)
        jaxplan.log_likelihood(planner, params, moves, key=key)
        jaxplan.log_likelihood(planner.surrogate, params, moves)
        jaxplan.train(nets.residual_mlp(1, 7, recipe=nets.Recipe(epochs=1)), moves, key=key)
        learner = jaxplan.lapse(rl.q_learning(initial_value=0.25))
        jaxplan.fit(learner, choices, by="participant", key=key, prior="group").intervals()
    assert report.errors == {}
    assert len(report.checked_functions) > 100
