"""Checks that each task model's simulator agrees with its likelihood, and recovers its parameters.

If the simulator draws from the likelihood, the derivative of a trial's log likelihood at the true
parameters has mean 0. `max_z` is the largest z-score of that mean among the parameters.
"""

import jax
import numpy as np
import tyro

import jaxplan
from jaxplan import rl
from jaxplan.runtime.pytrees import take_rows

# Each case is a task, a model and the settings of its design.
_CASES: list[tuple[str, str, dict[str, str]]] = [
    *(("two_step", name, {}) for name in ("hybrid+choice+side", "mb", "mf")),
    ("two_step", "hybrid+choice+stages+instructed", {}),
    *(("two_step", name, {"version": "novel"}) for name in ("hybrid+choice+side", "mb", "mf")),
    *(("go_no_go", name, {}) for name in ("rl", "rl+valence", "adaptive")),
    *(("rlwm", name, {}) for name in ("rlwm", "shared-bias", "no-rl-loss+wm-bias", "habit")),
    *(("iowa", name, {}) for name in ("pvl-delta", "pvl-decay", "vpp", "orl")),
    ("selection", "delta+two-rate", {}),
    ("selection", "delta", {"feedback": "chosen"}),
    ("selection", "rlddm", {}),
    ("selection", "rlddm+two-rate+nonlinear+modulated", {}),
]
_RELATIVE_STEP = 1e-3


def compute_max_score(recovery: jaxplan.Recovery) -> float:
    """Returns the largest absolute z-score of the mean derivative, by central differences."""
    fitted = recovery.fit
    rows_by_name = recovery.estimates.groupby("parameter")
    true_params = {name: rows["true"].to_numpy() for name, rows in rows_by_name}
    trial_params = take_rows(true_params, fitted.owner)
    z_scores = []
    for name, values in trial_params.items():
        low, high = (
            jaxplan.log_likelihood(
                fitted.model, trial_params | {name: factor * values}, fitted.trials
            )
            for factor in (1 - _RELATIVE_STEP, 1 + _RELATIVE_STEP)
        )
        differences = np.sign(values) * (high.value - low.value)
        z_scores.append(differences.sum() / np.linalg.norm(differences))
    return float(np.abs(z_scores).max())


def main(participants: int = 40, cases: tuple[int, ...] = ()) -> None:
    """Prints each model's `max_z`, its mean coverage, and each parameter's correlation.

    Args:
        participants: The number of simulated participants, who are fitted hierarchically.
        cases: The indices of the cases to run. The default is all of them.
    """
    key = jax.random.key(0)
    for index in cases or range(len(_CASES)):
        task, name, settings = _CASES[index]
        design = rl.sample_design(task, key=key, participants=participants, **settings)
        model = rl.build_task_model(name, design.trials)
        recovery = jaxplan.recover(model, design, key=key, prior="group")
        table = recovery.table.set_index("parameter")
        correlations = ", ".join(
            f"{row} {value:.2f}" for row, value in table["correlation"].items()
        )
        print(
            index,
            task,
            *settings.values(),
            f"{name}: max_z {compute_max_score(recovery):.1f};",
            f"coverage {table['coverage'].mean():.2f}; {correlations}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
