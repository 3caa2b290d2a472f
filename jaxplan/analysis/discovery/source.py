"""The Python source of a discovered model."""

import dataclasses
import json
import textwrap
from collections.abc import Mapping
from typing import Any

from jaxplan.core.combinators.terms import Product, Term
from jaxplan.search.mechanisms import Mechanism

_LINE_LENGTH = 100
# The public module that exports the names of each module of jaxplan, by the prefix of the latter.
_PUBLIC_MODULES = {
    "jaxplan.rl.history": "jaxplan.rl.history",
    "jaxplan.search.features": "jaxplan.search.features",
    "jaxplan.core": "jaxplan",
}


class _ExpressionFormatter:
    """Formats terms as Python expressions, and collects the names that those need by module."""

    def __init__(self) -> None:
        self.names_by_module: dict[str, set[str]] = {}

    def _import_name(self, definition: Any) -> str:
        module = definition.__module__
        for prefix, public_module in _PUBLIC_MODULES.items():
            if module.startswith(f"{prefix}."):
                module = public_module
        self.names_by_module.setdefault(module, set()).add(definition.__name__)
        return definition.__name__

    def format_value(self, value: Any) -> str:
        """Returns an expression for a term, a factor or one of their fields."""
        if isinstance(value, Product):
            return " * ".join(map(self.format_value, value.factors))
        if isinstance(value, Mechanism):
            return self._import_name(value.function)
        if dataclasses.is_dataclass(value):
            return f"{self._import_name(type(value))}({', '.join(self.format_arguments(value))})"
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=False)  # This is also a Python literal.
        return self._import_name(value) if callable(value) else repr(value)

    def format_arguments(self, instance: Any) -> list[str]:
        """Returns the arguments that construct the dataclass `instance`, without any defaults."""
        arguments = []
        for field in sorted(dataclasses.fields(instance), key=lambda field: bool(field.kw_only)):
            value = getattr(instance, field.name)
            if field.default is dataclasses.MISSING and not field.kw_only:
                arguments.append(self.format_value(value))
            elif value != field.default:
                arguments.append(f"{field.name}={self.format_value(value)}")
        return arguments


def _wrap_call(opening: str, arguments: list[str], closing: str, indent: str = "") -> list[str]:
    """Returns the lines of a parenthesized list, which is one line if it fits."""
    line = f"{indent}{opening}{', '.join(arguments)}{closing}"
    if len(line) <= _LINE_LENGTH:
        return [line]
    return [
        indent + opening,
        *(f"{indent}    {argument}," for argument in arguments),
        indent + closing,
    ]


def format_model_source(
    terms: Mapping[str, Term], extension: tuple[str, str], baseline_source: str | None
) -> str:
    """Returns a module that defines `TERMS`, `extend_model` and, if possible, `build_model`.

    Args:
        terms: The discovered terms.
        extension: The result of `Family.format_extension`.
        baseline_source: An expression for the baseline, which may use `trials`, or `None`.
    """
    formatter = _ExpressionFormatter()
    formatter.names_by_module["jaxplan"] = {"Term"} if terms else set()
    package_name, expression = extension
    formatter.names_by_module["jaxplan"].add(package_name)
    body = ["TERMS = {"]
    for name, term in terms.items():
        description = term.product.describe()
        comment = f"{description[0].upper()}{description[1:]}."
        body += textwrap.wrap(
            comment, _LINE_LENGTH, initial_indent="    # ", subsequent_indent="    # "
        )
        body += _wrap_call(f'"{name}": Term(', formatter.format_arguments(term), "),", "    ")
    body += ["}", "", "", "def extend_model(baseline):", f"    return {expression}"]
    if baseline_source:
        body += ["", "", "def build_model(trials):", f"    return extend_model({baseline_source})"]

    lines = ['"""The model that jaxplan discovered. Each term adds one weighted feature."""', ""]
    for module, names in sorted(formatter.names_by_module.items()):
        statement = f"from {module} import {', '.join(sorted(names))}"
        is_short = len(statement) <= _LINE_LENGTH
        lines += (
            [statement] if is_short else _wrap_call(f"from {module} import (", sorted(names), ")")
        )
    return "\n".join([*lines, "", *body, ""])
