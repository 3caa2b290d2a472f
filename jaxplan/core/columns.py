"""The column names that `Trials` and the readers share, in a module that does not import JAX."""

from collections.abc import Container

NO_FOLD = -1
RESERVED_COLUMNS = ("participant", "block", "game", "fold", "action", "scored", "teach")


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Returns `name`, prefixed with `file_` as many times as needed to avoid `used_names`."""
    return make_unique_name(f"file_{name}", used_names) if name in used_names else name
