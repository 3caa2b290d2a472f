"""JAX configuration, seeds and error reporting for commands and scripts."""

import contextlib
import gc
import platform
import sys
import warnings
from collections.abc import Callable, Iterator

lazy import jax
lazy import platformdirs
lazy from jax import Array

import jaxplan
from jaxplan.core.errors import InputError
lazy from jaxplan.runtime.compilation_cache import enable_cache_checksums

_MAX_CACHE_BYTES = 10**9
_MIN_CACHED_COMPILE_SECONDS = 0.05
_GARBAGE_COLLECTION_THRESHOLD = 200_000
_MAX_SEED = 2**32 - 1
# Shells report a process that SIGINT (signal 2) ended as 128 + 2.
_INTERRUPTED_EXIT_STATUS = 130


def print_message(message: object) -> None:
    """Prints a progress message or a warning to standard error, and flushes it.

    Args:
        message: The value to print.
    """
    print(message, file=sys.stderr, flush=True)


def make_seed_key(seed: int) -> Array:
    """Returns the PRNG key for the value of a `--seed` option.

    Args:
        seed: An integer from 0 to `2**32 - 1`.

    Raises:
        InputError: If `seed` is out of range.
    """
    if not 0 <= seed <= _MAX_SEED:
        raise InputError(f"--seed must be from 0 to {_MAX_SEED}, not {seed}.")
    return jax.random.key(seed)


@contextlib.contextmanager
def report_without_traceback() -> Iterator[None]:
    """Prints warnings without their source location, and exits with a message on user errors."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
            yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: there is not enough memory. Use fewer trials, or a larger machine.")
    except KeyboardInterrupt:
        print_message("Interrupted. Run the same command again to resume.")
        sys.exit(_INTERRUPTED_EXIT_STATUS)


def configure_jax() -> None:
    """Sets up a command's process, with all CPU cores and a persistent compilation cache."""
    # Imports and tracing allocate millions of long-lived objects, and with the default threshold
    # the garbage collector takes about a tenth of a short command's time to scan them.
    gc.set_threshold(_GARBAGE_COLLECTION_THRESHOLD)
    jaxplan.use_all_cores()
    enable_cache_checksums()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Code compiled for one processor may not run on another that shares the home directory.
        cache_directory = platformdirs.user_cache_path("jaxplan") / platform.node()
        # With a read-only home directory the command still works, without the cache.
        with contextlib.suppress(OSError):
            cache_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            jax.config.update("jax_compilation_cache_dir", str(cache_directory))
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_CACHED_COMPILE_SECONDS)


def run_command(main_function: Callable[[], None]) -> None:
    """Runs a script's main function with the configuration of the `jaxplan` command.

    The function uses all CPU cores and the persistent compilation cache. Invalid input and Ctrl-C
    end the process with a message instead of a traceback.

    Args:
        main_function: The function to run, which takes no arguments.
    """
    with report_without_traceback():
        configure_jax()
        main_function()
