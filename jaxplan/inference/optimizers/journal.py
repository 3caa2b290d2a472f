"""An append-only log of evaluations, from which an interrupted fit resumes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.runtime.manifest import Manifest, check_manifest, make_manifest

FORMAT_VERSION = 1

type JournalEntry = dict[str, Any]


def _open_journal(path: Path, header: Manifest) -> list[JournalEntry]:
    """Returns the entries stored at `path`, and leaves the file ready for appending."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = path.read_bytes() if path.exists() else b""
    header_line = json.dumps(header)
    if header_line.encode().startswith(content):
        # The file is new, or its writer was interrupted within the header.
        path.write_text(header_line + "\n", encoding="utf-8")
        return []

    # An interrupted writer may have left an incomplete last line.
    complete_lines = content[: content.rfind(b"\n") + 1]
    try:
        first_record, *entries = map(json.loads, complete_lines.splitlines())
        stored_header = {name: first_record.get(name) for name in header}
    except AttributeError, ValueError:
        raise InputError(f"{path} is not a fit's journal, or is damaged.") from None
    check_manifest(stored_header, header, path)
    with path.open("r+b") as file:
        file.truncate(len(complete_lines))
    return entries


class Journal:
    """A JSON Lines file whose first line holds a run's settings, and each later line one entry.

    Attributes:
        path: The file, or `None` to keep the entries in memory only.
        entries: The entries that have been recorded.
    """

    def __init__(self, path: Path | None, settings: dict[str, Any]) -> None:
        header = make_manifest({"format_version": FORMAT_VERSION, **settings})
        self.path = path
        self.entries = [] if path is None else _open_journal(path, header)

    def append_entry(self, entry: JournalEntry) -> None:
        """Records `entry` after the existing entries."""
        self.entries.append(entry)
        if self.path:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")

    def get_or_compute_entry(
        self, index: int, compute_entry: Callable[[], JournalEntry]
    ) -> JournalEntry:
        """Returns the entry at `index`, after computing and recording it if it is the next one."""
        if index == len(self.entries):
            self.append_entry(compute_entry())
        return self.entries[index]
