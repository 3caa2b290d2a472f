"""An output directory that belongs to one run, and that remains consistent if it is interrupted."""

import contextlib
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import Any, Self

lazy import filelock

from jaxplan.core.errors import InputError, as_path
from jaxplan.runtime.files import make_directory, write_atomically
from jaxplan.runtime.manifest import check_manifest, encode_json_value, make_manifest

FORMAT_VERSION = 1
MANIFEST_NAME = "run.json"
# Each change after which earlier estimates must be recomputed, oldest first. A run records how
# many there were when it began, as its `estimates_revision`. Append one along with the changelog.
_ESTIMATE_CHANGES = (
    "jaxplan 0.5.0 corrected the default planner fits, the cross-validation of learners, group "
    "priors, intervals and differences",
)
ESTIMATES_REVISION = len(_ESTIMATE_CHANGES)
_LOCK_FILE = ".lock"
# The lock file excludes other processes, and this mutex the other threads of this one.
_CLAIM_MUTEX = threading.Lock()
_PACKAGES = ("jaxplan", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "pybads")


def _get_versions() -> dict[str, str]:
    """Returns the installed versions of Python and of the packages that affect results."""
    return {name: metadata.version(name) for name in _PACKAGES} | {"python": python_version()}


def _acquire_lock(directory: Path) -> Callable[[], None]:
    """Locks `directory` against other processes, and returns the function that releases it."""
    if not os.access(directory, os.W_OK):  # Read-only results can be opened, and need no lock.
        return lambda: None
    # As a singleton it is reentrant, so one process can open a directory several times.
    lock = filelock.FileLock(
        directory.resolve() / _LOCK_FILE, thread_local=False, blocking=False, is_singleton=True
    )
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{directory} is locked by another running process. Wait until that process ends, or "
            "choose another output directory."
        ) from None
    return lock.release


class ResultFolder:
    """Claims and locks a directory for a run, or resumes the run that it holds.

    A directory that holds another run or files of unknown origin, or that another process has
    locked, raises `InputError`. The lock lasts until `close`, the end of a `with` block, garbage
    collection or the end of the process.

    Args:
        path: The output directory.
        settings: The settings that identify the run, as JSON values, arrays, PRNG keys or paths.
        has_estimates: Whether the run stores results of fits. If so, `check_estimates` applies.

    Attributes:
        path: The output directory.
    """

    def __init__(
        self, path: str | PathLike[str], settings: Mapping[str, Any], *, has_estimates: bool = False
    ) -> None:
        self.path = as_path(path)
        if not isinstance(settings, Mapping):
            raise InputError(f"settings must be a dict, not {type(settings).__name__}.")
        settings = make_manifest(settings)
        make_directory(self.path)
        with _CLAIM_MUTEX, contextlib.ExitStack() as cleanup:
            # Checking before the lock keeps the lock file out of a directory that is rejected.
            self._check_contents(settings, has_estimates)
            cleanup.callback(_acquire_lock(self.path))
            self._check_contents(settings, has_estimates)
            if (self.path / MANIFEST_NAME).exists():
                self._warn_if_versions_differ()
            else:
                self._write_manifest(settings)
            self._release_lock: Callable[[], Any] = weakref.finalize(self, cleanup.pop_all().close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # A pickled copy in a cluster job writes under the lock of the process that submitted it.
        return {**self.__dict__, "_release_lock": contextlib.nullcontext}

    def close(self) -> None:
        """Releases the lock, so that another process can resume the run."""
        self._release_lock()

    def check_estimates(self) -> None:
        """Raises `InputError` if the run began with a release whose fits give other estimates."""
        revision = self._read_manifest().get("estimates_revision", 0)
        if revision == ESTIMATES_REVISION:
            return
        if revision not in range(ESTIMATES_REVISION):
            raise InputError(
                f"{self.path} holds estimates from a later release of jaxplan. Upgrade jaxplan, "
                "or choose another output directory."
            )
        raise InputError(
            f"{self.path} holds a run from an earlier release, whose estimates must be recomputed: "
            f"{'; '.join(_ESTIMATE_CHANGES[revision:])}. Choose another output directory with "
            "--out, or move this one. Its files have not been changed."
        )

    def _write_manifest(self, settings: dict[str, Any]) -> None:
        """Creates the manifest file, with `settings` and the installed versions."""
        record = {
            "format_version": FORMAT_VERSION,
            "estimates_revision": ESTIMATES_REVISION,
            "settings": settings,
            "versions": _get_versions(),
        }
        self._write_json(MANIFEST_NAME, record, overwrite=False)

    def _read_manifest(self) -> dict[str, Any]:
        """Returns the content of the manifest file, and raises if its format is unknown."""
        match self._read_json(MANIFEST_NAME):
            case {"format_version": 1, "settings": dict(), "versions": dict()} as record:
                return record
        raise InputError(f"{self.path / MANIFEST_NAME} is not in a format that this jaxplan reads.")

    def _check_contents(self, settings: dict[str, Any], has_estimates: bool) -> None:
        """Raises `InputError` unless the directory is empty or holds this run."""
        names = [entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")]
        if not names:
            return
        if not (self.path / MANIFEST_NAME).exists():
            raise InputError(
                f"{self.path} contains files of another origin. Choose another output directory."
            )
        if has_estimates:
            self.check_estimates()
        check_manifest(self._read_manifest()["settings"], settings, self.path)

    def _warn_if_versions_differ(self) -> None:
        """Warns if the run began with other package versions than the installed ones."""
        recorded_versions = self._read_manifest()["versions"]
        differences = [
            f"{package} {recorded_versions[package]}"
            for package, version in _get_versions().items()
            if recorded_versions.get(package, version) != version
        ]
        if differences:
            warnings.warn(
                f"The run in {self.path} began with {', '.join(differences)}.", stacklevel=3
            )

    def writing(self, name: str) -> contextlib.AbstractContextManager[Path]:
        """Returns a context manager that writes a file atomically.

        Args:
            name: The path of the file, relative to the output directory.

        Returns:
            A context manager that yields a temporary path. The file at that path is renamed to
            `name` only if the `with` block completes.
        """
        return write_atomically(self.path / name)

    def once(self, name: str, compute: Callable[[], Any]) -> None:
        """Computes a result and stores it as JSON, unless its file already exists.

        Args:
            name: The path of the file, relative to the output directory.
            compute: A function without arguments that returns the JSON-serializable result.
        """
        if not (self.path / name).exists():
            self._write_json(name, compute())

    def stored(self, folder: str) -> list[Any]:
        """Returns the results that `once` has stored in a subdirectory, sorted by file name.

        Args:
            folder: The path of the subdirectory, relative to the output directory.
        """
        names = sorted(path.name for path in (self.path / folder).glob("[!.]*.json"))
        return [self._read_json(f"{folder}/{name}") for name in names]

    def _write_json(self, name: str, value: Any, overwrite: bool = True) -> None:
        """Writes `value` atomically as the JSON file `name`."""
        with write_atomically(self.path / name, overwrite) as temporary_path:
            text = json.dumps(value, indent=2, default=encode_json_value)
            temporary_path.write_text(text + "\n", encoding="utf-8")

    def _read_json(self, name: str) -> Any:
        """Returns the content of the JSON file `name`, and raises `InputError` if it is invalid."""
        try:
            return json.loads((self.path / name).read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(f"{self.path / name} is damaged: it is not JSON.") from None


def record_model(run_directory: ResultFolder, description: Mapping[str, Any]) -> None:
    """Adds `description` to the manifest as `model`, or checks it against the recorded one.

    Unlike the settings, it may depend on files in the directory, such as a trained emulator.
    """
    record = run_directory._read_manifest()
    if "model" in record:
        check_manifest(record["model"], make_manifest(description), run_directory.path)
    elif os.access(run_directory.path, os.W_OK):
        run_directory._write_json(MANIFEST_NAME, record | {"model": description})


@contextlib.contextmanager
def remove_manifest_on_error(run_directory: ResultFolder | None) -> Iterator[None]:
    """Removes the manifest if the block raises `InputError` before any result is stored.

    The command can then be run again in the same directory with corrected settings.
    """
    try:
        yield
    except InputError:
        if run_directory is not None:
            names = {entry.name for entry in run_directory.path.iterdir()}
            if names - {_LOCK_FILE} == {MANIFEST_NAME}:
                (run_directory.path / MANIFEST_NAME).unlink()
        raise
