import gc
import json
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import jaxplan
from jaxplan import rl, search
from jaxplan.runtime.compilation_cache import enable_cache_checksums

# Two devices on any machine, so that the tests always cover sharded work.
jax.config.update("jax_num_cpu_devices", 2)
# With the default threshold, scanning JAX's long-lived objects takes a tenth of the run time.
gc.set_threshold(200_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Keeps the commands' cache out of the user's own, and shares it among all processes."""
    run_directory = tmp_path_factory.getbasetemp()
    run_directory = run_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else run_directory
    default_directory = str(run_directory / "compiled")
    cache_directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", default_directory)
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    enable_cache_checksums()  # An entry that another worker has half written is then a miss.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("JAXPLAN_DATA"):
        pytest.skip("JAXPLAN_DATA is not set")
    return Path(os.environ["JAXPLAN_DATA"]) / "four-in-a-row"


@pytest.fixture(scope="session")
def parameter_sets():
    sets = json.loads((Path(__file__).parent / "reference/parameter-sets.json").read_text())
    return {name: (search.planner(params.pop("budget")), params) for name, params in sets.items()}


@pytest.fixture(scope="session")
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def start(key):
    return {name: float(value) for name, value in search.planner().init(key).items()}


@pytest.fixture(scope="session")
def moves(start, key):
    return jaxplan.self_play(search.planner(), start, key=key, games=200)


@pytest.fixture(scope="session")
def choices(key):
    task = rl.bandit([0.7, 0.3], trials=50)
    params = {"alpha": 0.3, "beta": 4.0}
    return jaxplan.rollout(rl.q_learning(), params, task, key=key, participants=20, blocks=2)
