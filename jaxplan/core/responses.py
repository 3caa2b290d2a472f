"""Responses: an integer action alone, or a dict or named tuple that holds it as `action`."""

from collections.abc import Mapping
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.runtime.pytrees import PyTree


def is_structured(response: PyTree) -> bool:
    """Returns whether `response` is a dict or a named tuple, and not an action alone."""
    return isinstance(response, Mapping) or hasattr(response, "_fields")


def get_action(response: PyTree) -> Any:
    """Returns the action of `response`, or raises `InputError` if it has none."""
    if not is_structured(response):
        return response
    fields = response if isinstance(response, Mapping) else response._asdict()
    if "action" not in fields:
        raise InputError(
            "A structured response needs the integer field 'action', which may be 0 on every "
            f"trial. This one has: {', '.join(map(str, fields))}."
        )
    return fields["action"]


def replace_action(response: PyTree, action: Any) -> PyTree:
    """Returns `response` with another `action`."""
    if isinstance(response, Mapping):
        return {**response, "action": action}
    return response._replace(action=action) if is_structured(response) else action
