import os
import subprocess
import sys

import pytest
from jax._src import compilation_cache

from jaxplan.runtime.compilation_cache import ChecksummedCache

EXECUTABLE = bytes(range(256)) * 4
COMMAND = """
import jax
from jaxplan import cli

def compile_and_print():
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.monitoring.register_event_listener(lambda event: "cache_hits" in event and print("hit"))
    print(jax.jit(lambda x: 3 * x + 1)(2))

cli.run_command(compile_and_print)
"""


def flip_bit(entry, index):
    return entry[:index] + bytes([entry[index] ^ 1]) + entry[index + 1 :]


@pytest.mark.parametrize("max_size", [-1, 10**6])
def test_any_flipped_bit_or_truncation_is_a_miss(max_size, tmp_path):
    cache = ChecksummedCache(str(tmp_path), max_size=max_size)
    value = compilation_cache.compress_executable(EXECUTABLE)
    cache.put("key", value)
    path = tmp_path / "key-cache"
    entry = path.read_bytes()
    for index in range(len(entry)):
        for corrupt_entry in (flip_bit(entry, index), entry[:index]):
            path.write_bytes(corrupt_entry)
            assert cache.get("key") is None
    cache.put("key", value)
    assert cache.get("key") == value


def test_directory_exceeds_max_size_by_at_most_five_percent(tmp_path):
    cache = ChecksummedCache(str(tmp_path), max_size=100_000)
    for index in range(300):
        cache.put(f"key{index}", EXECUTABLE)
        assert sum(path.stat().st_size for path in tmp_path.glob("*-cache")) <= 105_000
    assert cache.get("key0") is None
    assert cache.get("key299") == EXECUTABLE


def test_jax_decompresses_an_entry_that_has_a_checksum(tmp_path):
    cache = ChecksummedCache(str(tmp_path), max_size=-1)
    cache.put("key", compilation_cache.compress_executable(EXECUTABLE))
    entry = (tmp_path / "key-cache").read_bytes()
    assert compilation_cache.decompress_executable(entry) == EXECUTABLE


def test_a_command_rebuilds_a_corrupt_entry(tmp_path):
    def run_command():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        process = subprocess.run(
            [sys.executable, "-c", COMMAND], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0 and "warning" not in process.stderr, process.stderr
        return process.stdout.split()

    assert run_command() == ["7"]
    (path,) = tmp_path.glob("*-cache")
    path.write_bytes(flip_bit(path.read_bytes(), path.stat().st_size // 2))
    assert run_command() == ["7"]
    assert run_command() == ["hit", "7"]
