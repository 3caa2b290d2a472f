"""The settings that identify a resumable run, as stored beside its partial results.

Run directories, checkpoints and journals each store a manifest, and resume only if it matches.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

lazy import jax

from jaxplan.core.errors import InputError

type Manifest = dict[str, Any]


def encode_json_value(value: Any) -> Any:
    """Returns a JSON value for an array, a random key or a path, as `json.dumps`'s `default`."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(f"A value of the type {type(value).__name__} cannot be recorded as JSON.")


def make_manifest(settings: Mapping[str, Any]) -> Manifest:
    """Returns `settings` as they read back from JSON, so that they compare equal to stored ones."""
    return json.loads(json.dumps(dict(settings), default=encode_json_value))


def check_manifest(stored: Manifest, current: Manifest, location: object) -> None:
    """Raises `InputError` if the run stored at `location` has other settings than `current`."""

    def is_changed(name: str) -> bool:
        stored_value = stored.get(name)
        current_value = current.get(name)
        # NaN is unequal to itself, but its repr is equal.
        return stored_value != current_value and repr(stored_value) != repr(current_value)

    if changed_names := list(filter(is_changed, current | stored)):
        raise InputError(
            f"{location} holds a run that differs in: {', '.join(changed_names)}. "
            "Choose another directory."
        )
