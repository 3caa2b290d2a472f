"""Finding moves that a table contains twice, as when a file was concatenated with itself."""

import numpy as np
import pandas as pd
lazy from jaxtyping import Bool, UInt64

# Consecutive rows that must repeat to count as a copy. Without response times, one participant can
# play a short game twice, so the run must be longer than nearly any game. Both are powers of two.
_RUN_LENGTH_WITH_TIMES = 4
_RUN_LENGTH_WITHOUT_TIMES = 32
_MIN_DISTINCT_ROWS = 3
_SAMPLE_ROW_COUNT = 200
_PROBE_COUNT = 8
# 2**64 divided by the golden ratio, as in Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _combine_hashes(
    first: UInt64[np.ndarray, " rows"], second: UInt64[np.ndarray, " rows"]
) -> UInt64[np.ndarray, " rows"]:
    """Returns an order-dependent hash of each pair of elements in `first` and `second`."""
    combined = first * _HASH_MULTIPLIER
    # Multiplication carries only upward, so the high bits are folded into the low ones.
    combined ^= combined >> np.uint64(32)
    combined += second
    return combined


def _hash_rows(table: pd.DataFrame) -> UInt64[np.ndarray, " rows"]:
    """Returns a hash of each row's participant, position, move and response time."""
    columns = [table[name].to_numpy(np.int64) for name in ("black", "white", "move")]
    if "response_time" in table:
        columns.append(table["response_time"].to_numpy(np.float64))
    hashes = table["participant"].cat.codes.to_numpy().astype(np.uint64)
    for column in columns:
        hashes = _combine_hashes(hashes, column.view(np.uint64))
    return hashes


def _has_precise_times(table: pd.DataFrame) -> bool:
    """Returns whether two different moves are unlikely to have the same response time."""
    if "response_time" not in table:
        return False
    sample = table.head(_SAMPLE_ROW_COUNT)[["black", "white", "move", "response_time"]]
    times = sample.dropna().drop_duplicates()["response_time"]
    return times.nunique() > max(len(times) / 2, 1)


def _find_repeated_runs(
    table: pd.DataFrame, hashes: UInt64[np.ndarray, " rows"]
) -> Bool[np.ndarray, " rows"]:
    """Returns the mask of rows in any run of consecutive rows that repeats an earlier run."""
    has_times = _has_precise_times(table)
    run_length = _RUN_LENGTH_WITH_TIMES if has_times else _RUN_LENGTH_WITHOUT_TIMES
    run_hashes = hashes
    # Each step doubles the number of rows that a hash covers.
    for shift in 2 ** np.arange(run_length.bit_length() - 1):
        run_hashes = _combine_hashes(run_hashes[:-shift], run_hashes[shift:])
    is_copy = np.zeros(len(hashes), bool)
    # Sorting is several times faster than a hash table, and nearly every file has no duplicate.
    if np.diff(np.sort(run_hashes)).all():
        return is_copy
    starts = np.flatnonzero(pd.Series(run_hashes).duplicated())
    if has_times:
        starts = starts[table["response_time"].notna().to_numpy()[starts]]
    for offset in range(run_length):
        is_copy[starts + offset] = True
    return is_copy


def _find_table_copies(hashes: UInt64[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Returns the mask of all but the first copy, if the entire table occurs several times."""
    is_copy = np.zeros(len(hashes), bool)
    # A single unique row rules out a copy, so a few probes usually avoid the slow grouping below.
    probes = hashes[np.linspace(0, len(hashes) - 1, _PROBE_COUNT).astype(int)]
    if any(np.count_nonzero(hashes == probe) == 1 for probe in probes):
        return is_copy
    groups = pd.Series(hashes).groupby(hashes)
    counts = groups.transform("size")
    copy_count = np.gcd.reduce(counts)
    if groups.ngroups < _MIN_DISTINCT_ROWS:
        return is_copy
    return (groups.cumcount() >= counts // copy_count).to_numpy()


def find_duplicate_rows(table: pd.DataFrame) -> Bool[np.ndarray, " rows"]:
    """Returns the mask of rows in a `table` of moves that are copies of earlier rows."""
    hashes = _hash_rows(table)
    is_copy = _find_table_copies(hashes)
    return is_copy if is_copy.any() else _find_repeated_runs(table, hashes)
