"""Per-participant Q-learning fits, against cpm-toolbox and SciPy or at scale. Linux only."""

import functools
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import tyro
from jaxtyping import Float, Int
from scipy import optimize, signal

import jaxplan
from benchmarks.common import get_peak_kibibytes, measure_seconds, pin_to_one_core
from jaxplan import rl

TRIAL_COUNT = 200
START_COUNT = 5
SCIPY_START_COUNT = 20
# cpm-toolbox initializes both action values to one half.
INITIAL_VALUE = 0.5
LEARNER = rl.q_learning(initial_value=INITIAL_VALUE)


class PeerResult(NamedTuple):
    """The time that cpm-toolbox took, and the summed NLL that it reached for each participant."""

    seconds: float
    total_nll: list[float]


def simulate_choices(participant_count: int, seed: int) -> jaxplan.Trials:
    """Returns Q-learners' choices in a bandit with reward probabilities 0.7 and 0.3."""
    generator = np.random.default_rng(seed)
    params = {
        "alpha": generator.uniform(0.05, 0.95, participant_count),
        "beta": generator.uniform(0.5, 10, participant_count),
    }
    task = rl.bandit([0.7, 0.3], TRIAL_COUNT)
    key = jax.random.key(seed)
    return jaxplan.rollout(LEARNER, params, task, key=key, participants=participant_count)


def fit_with_scipy(
    action: Int[np.ndarray, " trials"],
    reward: Float[np.ndarray, " trials"],
    generator: np.random.Generator,
) -> float:
    """Returns one participant's lowest summed NLL from multistart L-BFGS-B in double precision."""
    prior_choice_counts = [np.cumsum(action == option) - (action == option) for option in (0, 1)]
    # The leading 0 gives the value before an option's first reward.
    centred_rewards = [np.r_[0, reward[action == option] - INITIAL_VALUE] for option in (0, 1)]

    def compute_nll(params: Float[np.ndarray, " 2"]) -> float:
        alpha, beta = params
        # The delta rule is a first-order linear filter of an option's rewards.
        first_value, second_value = (
            signal.lfilter([alpha], [1, alpha - 1], rewards)[counts]
            for rewards, counts in zip(centred_rewards, prior_choice_counts, strict=True)
        )
        return np.logaddexp(0, beta * (second_value - first_value) * (1 - 2 * action)).sum()

    alpha_starts = generator.random(SCIPY_START_COUNT)
    beta_starts = np.exp(generator.uniform(np.log(0.1), np.log(50), SCIPY_START_COUNT))
    return min(
        optimize.minimize(compute_nll, start, bounds=[(0, 1), (0, 50)]).fun
        for start in np.column_stack([alpha_starts, beta_starts])
    )


def fit_with_peer(peer_python: Path, choices: jaxplan.Trials) -> PeerResult:
    """Fits `choices` with cpm-toolbox, in a process of the interpreter `peer_python`."""
    table = pd.DataFrame(
        {"participant": choices.participant, "choice": choices.action, "reward": choices.outcome}
    )
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        command = [peer_python, Path(__file__).with_name("peer_cpm.py"), file.name, START_COUNT]
        return PeerResult(*json.loads(subprocess.check_output(list(map(str, command)))))


def compare_with_peer(peer_python: Path, seed: int, round_count: int) -> None:
    """Prints both libraries' times on one core, and how far their NLLs exceed SciPy's."""
    pin_to_one_core()
    choices = simulate_choices(200, seed)
    key = jax.random.key(seed)
    fit_participants = functools.partial(
        jaxplan.fit, LEARNER, choices, by="participant", key=key, starts=START_COUNT
    )
    cold_seconds = measure_seconds(fit_participants)
    warm_timings = []
    peer_results = []
    for _ in range(round_count):
        warm_timings.append(measure_seconds(fit_participants))
        peer_results.append(fit_with_peer(peer_python, choices))
    warm_seconds = statistics.median(warm_timings)
    peer_seconds = statistics.median(result.seconds for result in peer_results)
    print(
        f"jax {jax.__version__}: cpm-toolbox {peer_seconds:.2f} s; "
        f"jaxplan {warm_seconds:.3f} s = {peer_seconds / warm_seconds:.0f}x, "
        f"and cold {cold_seconds:.2f} s = {peer_seconds / cold_seconds:.1f}x"
    )

    generator = np.random.default_rng(seed)
    actions = choices.action.reshape(-1, TRIAL_COUNT)
    rewards = choices.outcome.astype(float).reshape(-1, TRIAL_COUNT)
    scipy_nll = [
        fit_with_scipy(action, reward, generator)
        for action, reward in zip(actions, rewards, strict=True)
    ]
    total_nll_by_library = {
        "jaxplan": fit_participants().table["nll"] * TRIAL_COUNT,
        "cpm-toolbox": peer_results[0].total_nll,
    }
    for library, total_nll in total_nll_by_library.items():
        excess = np.subtract(total_nll, scipy_nll)
        print(
            f"{library}: at most {excess.max():.2g} above SciPy; "
            f"{np.sum(excess > 1e-3)} participants over 1e-3"
        )


def time_large_fit(participant_count: int, seed: int) -> None:
    """Prints the cold and warm time and the peak memory of a default fit on all devices."""
    jaxplan.use_all_cores()
    choices = simulate_choices(participant_count, seed)
    fit_participants = functools.partial(
        jaxplan.fit, LEARNER, choices, by="participant", key=jax.random.key(seed)
    )
    cold_seconds = measure_seconds(fit_participants)
    warm_seconds = measure_seconds(fit_participants)
    print(
        f"{participant_count:,} participants on {jax.devices()}: cold {cold_seconds:.1f} s, "
        f"warm {warm_seconds:.1f} s, {get_peak_kibibytes() / 1e6:.2f} GB"
    )


def main(peer: Path | None = None, people: int = 10_000, seed: int = 0, rounds: int = 3) -> None:
    """Compares jaxplan with cpm-toolbox, or without `peer` times one large fit.

    Args:
        peer: A Python interpreter that has cpm-toolbox[numba].
        people: The number of participants in the large fit.
        seed: The random seed for the simulated participants and the starting points.
        rounds: The number of times that each library is timed.
    """
    if peer:
        compare_with_peer(peer, seed, rounds)
    else:
        time_large_fit(people, seed)


if __name__ == "__main__":
    tyro.cli(main)
