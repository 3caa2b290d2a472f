"""Trials that are too many to hold in memory, and are read one chunk at a time."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.trials import Trials
from jaxplan.runtime import noise
from jaxplan.runtime.pytrees import concatenate_rows


def _hash_games(
    game: Int[np.ndarray, " trials"], seed: UInt32[np.ndarray, " 2"]
) -> Float[np.ndarray, " trials"]:
    """Returns a number in [0, 1) for each game code, which is the same in every chunk."""
    return noise.generate_bits_on_host(seed, game) / 2**32


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrialStream:
    """Checked trials in chunks, as from `stream_moves`. `train`, `fit` and `split_games` take one.

    Attributes:
        read: A function from a chunk's index to its `Trials`. Codes mean the same in all chunks.
        sizes: The number of trials in each chunk.
        participants: The labels of all participants.
        digest: A hash of the contents.
    """

    read: Callable[[int], Trials]
    sizes: Int[np.ndarray, " chunks"]
    participants: tuple[Any, ...]
    digest: str

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def __repr__(self) -> str:
        return f"TrialStream({len(self):,} rows in {len(self.sizes):,} chunks)"

    def fingerprint(self) -> str:
        """Returns a hash of the contents."""
        return self.digest

    def split(
        self, seed: UInt32[np.ndarray, " 2"], fractions: Sequence[float]
    ) -> list[TrialStream]:
        """Returns streams to which the games are assigned with the probabilities `fractions`."""
        edges = np.cumsum(fractions)[:-1]
        # Mixing in the digest gives a new assignment when a part is split again with the same seed.
        seed = seed ^ np.frombuffer(bytes.fromhex(self.digest), "<u4", count=2)

        def assign_parts(chunk: Trials) -> Int[np.ndarray, " trials"]:
            return np.searchsorted(edges, _hash_games(chunk.block, seed), side="right")

        def build_part(part_index: int, sizes: Int[np.ndarray, " chunks"]) -> TrialStream:
            def read_chunk(chunk_index: int) -> Trials:
                chunk = self.read(chunk_index)
                return chunk[np.flatnonzero(assign_parts(chunk) == part_index)]

            identity = repr((self.digest, seed.tolist(), edges.tolist(), part_index))
            digest = hashlib.sha256(identity.encode()).hexdigest()
            return TrialStream(read_chunk, sizes, self.participants, digest)

        chunks = map(self.read, range(len(self.sizes)))
        sizes = np.array(
            [np.bincount(assign_parts(chunk), minlength=len(fractions)) for chunk in chunks]
        )
        if not sizes.any(axis=0).all():
            raise InputError(f"These games are too few for {len(fractions)} parts.")
        return [build_part(part_index, column) for part_index, column in enumerate(sizes.T)]

    def load(self, most: int | None = None) -> Trials:
        """Returns the trials in memory.

        Args:
            most: The maximum number of trials, which are then evenly spaced. The default is all.
        """
        max_count = len(self) if most is None else most
        check_count("most", max_count)
        stride = -(-len(self) // max_count)
        chunk_starts = np.cumsum(self.sizes) - self.sizes
        chunks = []
        for chunk_index, (start, size) in enumerate(zip(chunk_starts, self.sizes, strict=True)):
            row_indices = np.arange(-start % stride, size, stride)
            if len(row_indices):
                chunks.append(self.read(chunk_index)[row_indices])
        return concatenate_rows(chunks)
