import ast
import importlib
from pathlib import Path

import pytest

SCRIPT_PATHS = sorted((Path(__file__).parents[2] / "experiments").rglob("*.py"))
PUBLIC_MODULES = {
    "jaxplan",
    "jaxplan.analysis",
    "jaxplan.board",
    "jaxplan.cli",
    "jaxplan.nets",
    "jaxplan.rl",
    "jaxplan.search",
}


def find_jaxplan_references(source):
    """Returns the dotted names in jaxplan that `source` imports or accesses through a module."""
    nodes = list(ast.walk(ast.parse(source)))
    imported_names = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                imported_names[alias.asname or alias.name] = prefix + alias.name
    references = set(imported_names.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, _, attributes = ast.unparse(node.value).partition(".")
            parent = f"{imported_names.get(root)}.{attributes}".rstrip(".")
            if parent in PUBLIC_MODULES:
                references.add(f"{parent}.{node.attr}")
    return {name for name in references if name.partition(".")[0] == "jaxplan"}


def is_public(dotted_name):
    if dotted_name in PUBLIC_MODULES:
        return True
    module_name, _, name = dotted_name.rpartition(".")
    return module_name in PUBLIC_MODULES and name in importlib.import_module(module_name).__all__


@pytest.mark.parametrize("path", SCRIPT_PATHS, ids=lambda path: path.stem)
def test_experiment_uses_only_public_names(path):
    references = find_jaxplan_references(path.read_text(encoding="utf-8"))
    assert references or path.parent.name != "experiments"
    assert [name for name in references if not is_public(name)] == []


@pytest.mark.parametrize(
    "source",
    [
        "import jaxplan.inference.methods",
        "from jaxplan.cli.console import run_command",
        "from jaxplan import analysis\nanalysis.predictions.check_moves",
        "import jaxplan\njaxplan.analysis.predictions",
    ],
)
def test_private_reference_is_detected(source):
    assert not all(map(is_public, find_jaxplan_references(source)))
