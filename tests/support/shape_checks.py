"""Checks the package's jaxtyping annotations against the arrays that its functions receive.

It observes calls through `sys.monitoring`, so it changes no function and no error. A call that
raises an exception is not checked, since tests pass invalid arrays on purpose.
"""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import sys
import threading
import typing

import jaxtyping

import jaxplan

_TOOL_ID = 3


def _find_array_annotation(annotation):
    """Returns the jaxtyping annotation in `annotation` for any array type, or `None`."""
    if isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    candidates = (
        typing.get_args(annotation) if isinstance(annotation, typing.Union) else [annotation]
    )
    for candidate in candidates:
        if inspect.isclass(candidate) and issubclass(candidate, jaxtyping.AbstractArray):
            return candidate.dtype[typing.Any, candidate.dim_str]
    return None


def _iterate_functions():
    for module_info in pkgutil.walk_packages(jaxplan.__path__, "jaxplan."):
        module = importlib.import_module(module_info.name)
        members = [
            value for value in vars(module).values() if type(value).__name__ != "lazy_import"
        ]
        for class_ in filter(inspect.isclass, list(members)):
            members += vars(class_).values()
        for member in members:
            function = member.fget if isinstance(member, property) else member
            function = inspect.unwrap(function) if callable(function) else None
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                yield function


@functools.cache
def _collect_annotations():
    """Returns the array annotations of each function, by its code object."""
    result = {}
    for function in _iterate_functions():
        annotations = {
            name: array_annotation
            for name, annotation in inspect.get_annotations(function).items()
            if (array_annotation := _find_array_annotation(annotation))
        }
        if annotations and not inspect.isgeneratorfunction(function):
            result[function.__code__] = annotations
    return result


class ShapeReport:
    """The functions that were checked, and a message for each array that did not match."""

    def __init__(self):
        self.checked_functions = set()
        self.errors = {}
        self._arguments = {}

    def record_arguments(self, code, offset):
        local_values = sys._getframe(1).f_locals
        names = _collect_annotations()[code].keys() - {"return"}
        self._arguments[threading.get_ident(), code] = {name: local_values[name] for name in names}

    def check_call(self, code, offset, result):
        values = self._arguments.pop((threading.get_ident(), code), {}) | {"return": result}
        self.checked_functions.add(code)
        with jaxtyping.jaxtyped("context"):
            for name, annotation in _collect_annotations()[code].items():
                value = values.get(name)
                is_array = hasattr(value, "shape") and hasattr(value, "dtype")
                if is_array and not isinstance(value, annotation):
                    location = (
                        f"{code.co_filename}:{code.co_firstlineno} {code.co_qualname}: {name}"
                    )
                    expected = f"{annotation.dtype.__name__}[{annotation.dim_str}]"
                    self.errors[location] = f"{value.dtype}{list(value.shape)} is not {expected}"


@contextlib.contextmanager
def check_shapes():
    """Yields a `ShapeReport` on the calls that are made within the `with` block."""
    report = ShapeReport()
    events = sys.monitoring.events
    sys.monitoring.use_tool_id(_TOOL_ID, "shape checks")
    sys.monitoring.register_callback(_TOOL_ID, events.PY_START, report.record_arguments)
    sys.monitoring.register_callback(_TOOL_ID, events.PY_RETURN, report.check_call)
    for code in _collect_annotations():
        sys.monitoring.set_local_events(_TOOL_ID, code, events.PY_START | events.PY_RETURN)
    try:
        yield report
    finally:
        sys.monitoring.free_tool_id(_TOOL_ID)
