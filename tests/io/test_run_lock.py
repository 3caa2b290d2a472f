"""Only one process at a time uses an output directory."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxplan import InputError, ResultFolder

# Locks each directory that it reads from standard input, and holds the locks until it exits.
LOCKING_SCRIPT = """
import sys
from jaxplan import InputError, ResultFolder
claims = []
for line in sys.stdin:
    try:
        claims.append(ResultFolder(line.strip(), {"seed": int(sys.argv[1])}))
        print("claimed", flush=True)
    except InputError as error:
        print(error, flush=True)
"""


@pytest.fixture
def start_process():
    """Yields a function that starts `LOCKING_SCRIPT`, and kills those processes afterwards."""
    processes = []

    def start_with_seed(seed):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(
            subprocess.Popen([sys.executable, "-c", LOCKING_SCRIPT, str(seed)], **pipes)
        )
        return processes[-1]

    yield start_with_seed
    for process in processes:
        process.kill()
        process.communicate()


def claim_concurrently(directory, *processes):
    """Sends `directory` to all `processes` at once, and returns their replies."""
    for process in processes:
        print(directory, file=process.stdin, flush=True)
    return [process.stdout.readline().strip() for process in processes]


def test_exactly_one_of_two_processes_claims_a_directory(start_process, tmp_path):
    processes = [start_process(seed) for seed in (0, 1)]
    for attempt in range(100):
        directory = tmp_path / str(attempt)
        replies = claim_concurrently(directory, *processes)
        record = json.loads((directory / "run.json").read_text())
        assert replies.count("claimed") == 1
        assert replies.index("claimed") == record["settings"]["seed"]


def test_the_same_run_is_locked_until_its_process_is_killed(start_process, tmp_path):
    process = start_process(0)
    assert claim_concurrently(tmp_path, process) == ["claimed"]
    with pytest.raises(InputError, match="locked by another running process"):
        ResultFolder(tmp_path, {"seed": 0})
    process.kill()
    process.wait()
    assert ResultFolder(tmp_path, {"seed": 0}).path == tmp_path


def test_the_lock_lasts_until_every_handle_is_closed(start_process, tmp_path):
    process = start_process(0)
    with ResultFolder(tmp_path, {"seed": 0}) as first:
        second = ResultFolder(tmp_path, {"seed": 0})
        job_copy = pickle.loads(pickle.dumps(first))
    job_copy.once("scores/a.json", lambda: 1)
    job_copy.close()
    assert "locked" in claim_concurrently(tmp_path, process)[0]
    assert second.stored("scores") == [1]
    del second
    assert claim_concurrently(tmp_path, process) == ["claimed"]


def test_exactly_one_of_two_threads_claims_a_directory(tmp_path):
    barrier = threading.Barrier(2)

    def claim_directory(directory, seed):
        barrier.wait()
        return ResultFolder(directory, {"seed": seed})

    with ThreadPoolExecutor(2) as threads:
        for attempt in range(20):
            futures = [
                threads.submit(claim_directory, tmp_path / str(attempt), seed) for seed in (0, 1)
            ]
            (error,) = filter(None, (future.exception() for future in futures))
            assert "differs in: seed" in str(error)


def test_a_rejected_directory_gets_no_lock_file(tmp_path):
    (tmp_path / "notes.txt").write_text("existing")
    with pytest.raises(InputError, match="another origin"):
        ResultFolder(tmp_path, {})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
