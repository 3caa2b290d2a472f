"""Serialization of a tree of arrays and labels to one `.npz` file, without pickle."""

import collections
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
lazy import pandas as pd

from jaxplan.core.errors import InputError

_MANIFEST_NAME = "manifest"


def _encode_node(node: Any, arrays: dict[str, Any]) -> Any:
    """Returns `node` as a JSON value, and moves its arrays into `arrays`."""
    if isinstance(node, np.generic) and node.dtype.kind in "biufU":
        node = node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, np.ndarray | jax.Array) and node.dtype != object:
        name = str(len(arrays))
        arrays[name] = np.asarray(node)
        return {"array": name}
    if isinstance(node, Mapping):
        return {"dict": [_encode_node(item, arrays) for item in map(list, node.items())]}
    if isinstance(node, list):
        return [_encode_node(item, arrays) for item in node]
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        fields = {name: _encode_node(getattr(node, name), arrays) for name in node._fields}
        return {"record": type(node).__name__, "fields": fields}
    if isinstance(node, tuple):
        return {"tuple": _encode_node(list(node), arrays)}
    if node is pd.NA or node is pd.NaT:
        return float("nan")
    if isinstance(node, pd.Timestamp):
        return {"timestamp": node.isoformat()}
    raise InputError(
        f"A value of the type {type(node).__name__} cannot be stored. Use arrays, numbers and "
        "strings, in dicts, lists, tuples and named tuples."
    )


def _get_record_type(name: str, fields: list[str], record_types: Mapping[str, Any]) -> Any:
    """Returns the class `name` in `record_types` if it has these `fields`, or else a new one."""
    if name in record_types and set(fields) <= set(record_types[name]._fields):
        return record_types[name]
    return collections.namedtuple(name, fields)


def _decode_node(
    node: Any, arrays: Mapping[str, np.ndarray], record_types: Mapping[str, type]
) -> Any:
    """Returns the value that `_encode_node` encoded as `node`."""

    def decode_child(child: Any) -> Any:
        return _decode_node(child, arrays, record_types)

    match node:
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return dict(decode_child(items))
        case {"tuple": items}:
            return tuple(decode_child(items))
        case {"timestamp": text}:
            return pd.Timestamp(text)
        case {"record": name, "fields": fields}:
            record_type = _get_record_type(name, list(fields), record_types)
            return record_type(**{field: decode_child(value) for field, value in fields.items()})
        case list():
            return [decode_child(item) for item in node]
    return node


def write_archive(path: Path, tree: Any) -> None:
    """Writes `tree` as a compressed `.npz` file, with its structure as JSON in `manifest`."""
    arrays: dict[str, Any] = {}
    manifest = _encode_node(tree, arrays)
    arrays[_MANIFEST_NAME] = np.bytes_(json.dumps(manifest).encode())
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_archive(path: Path, record_types: Mapping[str, type]) -> Any:
    """Returns the tree that `write_archive` wrote.

    A named tuple gets its type from `record_types` by name, or else a new type with its fields.
    """
    with np.load(path) as arrays:
        manifest = json.loads(arrays[_MANIFEST_NAME].item())
        return _decode_node(manifest, arrays, record_types)
