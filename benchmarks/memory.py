"""Peak memory for ten million draws, against that for one draw. Linux only."""

import math

import jaxplan
from benchmarks.common import (
    get_peak_kibibytes,
    measure_seconds,
    read_study,
    simulate_parameter_set,
)

DRAW_COUNT = 10**7


def get_peak_megabytes() -> float:
    """Returns the peak resident memory of this process."""
    return get_peak_kibibytes() * 1024 / 1e6


def main() -> None:
    """Prints the peak memory after one draw and after `DRAW_COUNT` draws."""
    jaxplan.use_all_cores()
    moves = read_study("hvh")
    simulate_parameter_set("geometric", moves[:1], 1)
    baseline = get_peak_megabytes()
    sample_count = math.ceil(DRAW_COUNT / len(moves))
    seconds = measure_seconds(simulate_parameter_set, "geometric", moves, sample_count)
    peak = get_peak_megabytes()
    print(
        f"one draw: {baseline:.0f} MB; {len(moves) * sample_count:,} draws: {peak:.0f} MB "
        f"= {peak / baseline:.2f}x, in {seconds:.0f} s"
    )


if __name__ == "__main__":
    main()
