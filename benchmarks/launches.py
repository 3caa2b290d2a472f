"""Kernel launches and host round trips of the search, counted without a GPU."""

import collections
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax

import jaxplan
from benchmarks.common import load_parameter_set
from jaxplan.runtime import batching

SEARCH_COUNT = 2**20
GAME_COUNT = 50
# XLA fuses elementwise operations into their consumers. Each of these ends a fusion.
KERNEL_OPERATIONS = ("scatter", "optimization_barrier", "reduce", "sort")
HOST_OPERATIONS = ("custom_call", "infeed", "outfeed", "send", "recv")


def iterate_operations(operation: Any, functions: dict[str, Any]) -> Iterator[Any]:
    """Yields the MLIR operations inside `operation`, including those of the functions it calls."""
    for region in operation.regions:
        for block in region.blocks:
            for view in block.operations:
                child = view.operation
                yield child
                if child.name == "func.call":
                    child = functions[child.attributes["callee"].value]
                yield from iterate_operations(child, functions)


def count_operations(operation: Any, functions: dict[str, Any]) -> collections.Counter[str]:
    """Returns the number of each StableHLO operation inside `operation`."""
    names = (child.name for child in iterate_operations(operation, functions))
    return collections.Counter(name.removeprefix("stablehlo.") for name in names)


def print_lowered_counts() -> None:
    """Prints the operations that need a kernel or the host in a batch of searches for CUDA."""
    planner, params = load_parameter_set("geometric")

    def sample_move(key: jax.Array, board: jax.Array) -> jax.Array:
        return planner.sample(params, key, jaxplan.Position(board))

    keys = jax.ShapeDtypeStruct((SEARCH_COUNT,), jax.random.key(0).dtype)
    boards = jax.ShapeDtypeStruct((SEARCH_COUNT, jaxplan.board.SQUARES), "int8")
    traced = jax.jit(jax.vmap(sample_move)).trace(keys, boards)
    module: Any = traced.lower(lowering_platforms=("cuda",)).compiler_ir()
    functions = {
        view.attributes["sym_name"].value: view.operation for view in module.body.operations
    }
    loops = [
        count_operations(operation, functions)
        for operation in iterate_operations(functions["main"], functions)
        if operation.name == "stablehlo.while"
    ]
    # The loop over ticks is the innermost one that writes to the trees.
    tick = next(counts for counts in loops if counts["scatter"] and not counts["while"])
    details = ", ".join(f"{tick[name]} {name}" for name in KERNEL_OPERATIONS if tick[name])
    kernel_count = sum(tick[name] for name in KERNEL_OPERATIONS)
    print(f"One tick (an expansion and its backup): about {kernel_count} launches ({details})")
    program = count_operations(functions["main"], functions)
    print(f"Calls to the host or a library: {sum(program[name] for name in HOST_OPERATIONS)}")
    round_loop_count = sum(bool(counts["while"]) for counts in loops)
    print(f"Loops whose condition the host reads once per round of ticks: {round_loop_count}")


def count_round_trips(job: Callable[[], Any]) -> int:
    """Returns the number of times that `job` waits for the results of `map_rows`."""
    with mock.patch.object(batching, "_run_batches", wraps=batching._run_batches) as run_batches:
        job()
    return run_batches.call_count


def main() -> None:
    """Prints the counts for the lowered search, and those of the host's loops around it."""
    print_lowered_counts()
    planner, params = load_parameter_set("geometric")
    key = jax.random.key(0)

    def play_games() -> jaxplan.Trials:
        return jaxplan.self_play(planner, params, key=key, games=GAME_COUNT)

    print(f"Round trips in self_play of {GAME_COUNT} games: {count_round_trips(play_games)}")
    moves = play_games()
    trip_count = count_round_trips(lambda: jaxplan.log_likelihood(planner, params, moves, key=key))
    print(f"Round trips in log_likelihood of their {len(moves)} moves: {trip_count}")


if __name__ == "__main__":
    main()
