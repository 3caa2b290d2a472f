"""Saving and restoring a training run with Orbax."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
lazy import orbax.checkpoint as ocp

from jaxplan.core.errors import InputError, as_path
from jaxplan.runtime.manifest import Manifest
from jaxplan.runtime.pytrees import PyTree

FORMAT_VERSION = 2

# One row for each validation.
type History = list[dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The stored part of a training run.

    Attributes:
        manifest: The settings that identify the run.
        history: The losses so far.
        best_params: The weights with the lowest validation NLL so far.
        state_leaves: The leaves of the current weights and optimizer state, or `None` if training
            has finished.
    """

    manifest: Manifest
    history: History
    best_params: PyTree
    state_leaves: list[Any] | None


@contextlib.contextmanager
def _open_manager(directory: Path, read_only: bool) -> Iterator[Any]:
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        step_prefix="epoch",
        enable_async_checkpointing=False,
        cleanup_tmp_directories=not read_only,
        create=not read_only,
    )
    with ocp.CheckpointManager(directory.resolve(), options=options) as manager:
        yield manager


def save_checkpoint(directory: str | PathLike[str], step: int, checkpoint: Checkpoint) -> None:
    """Writes `checkpoint` to `directory`, and removes the previous one only when that succeeds."""
    arrays = {"best": checkpoint.best_params}
    if checkpoint.state_leaves is not None:
        arrays["state"] = checkpoint.state_leaves
    # NumPy arrays have no device layout, so any number of devices can load them.
    arrays = jax.tree.map(np.asarray, arrays)
    notes = {
        "format_version": FORMAT_VERSION,
        "run": checkpoint.manifest,
        "history": checkpoint.history,
    }
    items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), notes=ocp.args.JsonSave(notes))
    with _open_manager(as_path(directory), read_only=False) as manager:
        manager.save(step, args=items)


def load_checkpoint(
    directory: str | PathLike[str], migrate_settings: Callable[[Manifest], Manifest] | None = None
) -> Checkpoint | None:
    """Returns the latest complete checkpoint in `directory` with its stored dtypes, or `None`.

    Args:
        directory: The checkpoint directory, which need not exist.
        migrate_settings: The network family's function that completes a manifest of format 1.
    """
    directory = as_path(directory)
    for ancestor in (directory, *directory.parents):
        if ancestor.is_file():
            raise InputError(f"{ancestor} is a file. A checkpoint needs a directory.")
    if not directory.exists():
        return None
    with _open_manager(directory, read_only=True) as manager:
        step = manager.latest_step()
        if step is None:
            return None

        def restore_item(name: str, restore_args: Any) -> Any:
            try:
                return manager.restore(step, args=ocp.args.Composite(**{name: restore_args}))[name]
            except Exception as error:  # Orbax and TensorStore share no base class.
                raise InputError(f"The checkpoint in {directory} is damaged: {error}") from error

        notes = restore_item("notes", ocp.args.JsonRestore())
        version = notes.get("format_version")
        if version not in (1, FORMAT_VERSION):
            raise InputError(
                f"{directory} has checkpoint format {version}, and this jaxplan reads up to "
                f"{FORMAT_VERSION}. Upgrade jaxplan."
            )
        arrays = restore_item("arrays", ocp.args.PyTreeRestore())

    manifest = notes["run"]
    if version == 1:
        manifest = {**manifest, "windows": 1}
        manifest = migrate_settings(manifest) if migrate_settings else manifest
    return Checkpoint(manifest, notes["history"], arrays["best"], arrays.get("state"))
