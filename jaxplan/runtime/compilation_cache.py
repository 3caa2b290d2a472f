"""Checksums for the entries of JAX's persistent compilation cache.

JAX executes an entry without verifying it, and never replaces one that it cannot read. It has no
public hook for either, so this module alone imports its private cache classes.
"""

import contextlib
import hashlib
import struct

from jax._src import compilation_cache, lru_cache

_SCAN_FRACTION = 0.05
_DIGEST_SIZE = hashlib.sha256().digest_size
# An entry is a Zstandard frame. The digest follows it in a skippable frame, so a process that uses
# the same directory without checksums still reads the entry.
_SKIPPABLE_FRAME_HEADER = struct.pack("<II", 0x184D2A50, _DIGEST_SIZE)
_TRAILER_SIZE = len(_SKIPPABLE_FRAME_HEADER) + _DIGEST_SIZE


def _compute_trailer(key: str, value: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(value)
    return _SKIPPABLE_FRAME_HEADER + digest.digest()


class ChecksummedCache(lru_cache.LRUCache):
    """JAX's file cache, in which an entry without a valid checksum is deleted and is a miss."""

    # The number of bytes that this process has stored since it last scanned the directory.
    _bytes_since_scan: int | None = None

    def get(self, key: str) -> bytes | None:
        """Returns the value stored under `key`, or `None` if it has to be compiled."""
        entry = super().get(key)
        if entry is None:
            return None
        value = entry[:-_TRAILER_SIZE]
        if entry[-_TRAILER_SIZE:] == _compute_trailer(key, value):
            return value
        with self.lock if self.eviction_enabled else contextlib.nullcontext():
            (self.path / f"{key}{lru_cache._CACHE_SUFFIX}").unlink(missing_ok=True)
        return None

    def put(self, key: str, value: bytes) -> None:
        """Stores `value` and its checksum under `key`."""
        super().put(key, value + _compute_trailer(key, value))

    def _evict_if_needed(self, *, additional_size: int = 0) -> None:
        """Scans the directory on the first write, and then once per `_SCAN_FRACTION` of `max_size`.

        JAX scans it on every write, which takes longer than a small compilation once there are
        about a thousand entries.
        """
        if self.eviction_enabled and self._bytes_since_scan is not None:
            self._bytes_since_scan += additional_size
            if self._bytes_since_scan <= _SCAN_FRACTION * self.max_size:
                return
        super()._evict_if_needed(additional_size=additional_size)
        self._bytes_since_scan = 0


def enable_cache_checksums() -> None:
    """Makes JAX use a `ChecksummedCache`. Call it before the first compilation."""
    compilation_cache.LRUCache = ChecksummedCache  # type: ignore[misc]
