"""Hierarchical fits of two standard tasks, beside em-jax and hBayesDM's Stan model. Linux only.

All times are CPU seconds on one core. Run it without a compilation cache.
"""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import arviz
import jax
import numpy as np
import pandas as pd
import tyro
from jaxtyping import Float
from scipy.special import expit

import jaxplan
from benchmarks.common import pin_to_one_core
from benchmarks.task_studies import get_task_path, read_task_study
from jaxplan import GroupPrior, Normal, rl

_TWO_STEP_FILE = "kool2016-daw.csv.gz"
# The parameters of the Stan model, in its order, with the upper bounds of the bounded ones.
_STAN_NAMES = ("a_rew", "a_pun", "K", "beta_f", "beta_p")
_UPPER_BOUNDS = {"a_rew": 1, "a_pun": 1, "K": 5}
_CHAIN_COUNT = 2

type DrawsByName = dict[str, Float[np.ndarray, "chains draws"]]


def compare_with_em(peer_python: Path) -> None:
    """Prints the time and the population's medians of both hierarchical two-step fits."""
    trials = read_task_study(_TWO_STEP_FILE)
    start_time = time.process_time()
    model = rl.build_task_model("hybrid+choice", trials)
    fitted = jaxplan.fit(model, trials, by="participant", key=jax.random.key(0), prior="group")
    seconds = time.process_time() - start_time
    command = [peer_python, Path(__file__).with_name("peer_em.py"), get_task_path(_TWO_STEP_FILE)]
    peer = json.loads(subprocess.check_output(command).splitlines()[-1])
    medians = {"jaxplan": fitted.group.set_index("parameter")["center"], "em-jax": peer["medians"]}
    print(pd.DataFrame(medians).round(3))
    print(
        f"jaxplan {seconds:.1f} s, em-jax {peer['seconds']:.1f} s: {peer['seconds'] / seconds:.1f}x"
    )


def _make_bounded_prior(upper_bound: float) -> GroupPrior:
    return GroupPrior(
        lambda z: upper_bound * jax.nn.sigmoid(0.07056 * z**3 + 1.5976 * z), std=Normal(0, 0.2)
    )


def _sample_with_jaxplan(trials: jaxplan.Trials, warmup: int, draws: int) -> DrawsByName:
    """Returns the draws of each parameter's mean in the population."""
    priors = dict.fromkeys(_STAN_NAMES, GroupPrior(std=jax.scipy.stats.cauchy.logpdf))
    priors |= {name: _make_bounded_prior(bound) for name, bound in _UPPER_BOUNDS.items()}
    model = rl.build_task_model("orl", trials)
    result = jaxplan.sample_posterior(
        model,
        trials,
        key=jax.random.key(0),
        priors=priors,
        chains=_CHAIN_COUNT,
        warmup=warmup,
        draws=draws,
    )
    return {name: result.posterior[f"mean_{name}"].to_numpy() for name in _STAN_NAMES}


def _write_stan_data(path: Path, trials: jaxplan.Trials) -> None:
    table = pd.DataFrame(
        {"choice": trials.action + 1, "outcome": np.subtract(*trials.outcome) / 100}
    )
    groups = table.groupby(trials.participant)
    padded = table.set_index([trials.participant, groups.cumcount()]).unstack(fill_value=1)
    data = {name: padded[name].to_numpy().tolist() for name in table}
    data["sign_out"] = np.sign(data["outcome"]).tolist()
    counts = groups.size().tolist()
    path.write_text(json.dumps(data | {"N": len(counts), "T": max(counts), "Tsubj": counts}))


def _sample_with_stan(
    program: Path, trials: jaxplan.Trials, warmup: int, draws: int
) -> DrawsByName:
    """Returns the draws of each parameter's mean in the population, as jaxplan defines it."""
    chains = []
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "data.json")
        output_path = Path(directory, "draws.csv")
        _write_stan_data(data_path, trials)
        for seed in range(1, _CHAIN_COUNT + 1):
            arguments = f"sample num_warmup={warmup} num_samples={draws} adapt delta=0.9".split()
            arguments += ["random", f"seed={seed}", "data", f"file={data_path}"]
            arguments += ["output", f"file={output_path}"]
            subprocess.run([program, *arguments], check=True, capture_output=True)
            chains.append(
                pd.read_csv(
                    output_path,
                    comment="#",
                    usecols=lambda name: name.startswith(("mu_pr", "sigma")),
                )
            )
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    means = {}
    for number, name in enumerate(_STAN_NAMES, start=1):
        mean, std = (
            np.array([chain[f"{prefix}.{number}"] for chain in chains])
            for prefix in ("mu_pr", "sigma")
        )
        values = mean[..., None] + std[..., None] * nodes
        if name in _UPPER_BOUNDS:
            values = _UPPER_BOUNDS[name] * expit(0.07056 * values**3 + 1.5976 * values)
        means[name] = np.average(values, axis=-1, weights=weights)
    return means


def _summarize_draws(label: str, draws: DrawsByName, seconds: float) -> float:
    """Prints the posterior of the means, and returns their lowest effective sample rate."""
    table = pd.DataFrame(
        {"mean": values.mean(), "sd": values.std(), "ess": float(arviz.ess(values))}
        for values in draws.values()
    ).set_axis(list(draws))
    rate = table["ess"].min() / seconds
    print(f"{label}: {seconds:.0f} s, {rate:.2f} effective samples per second", flush=True)
    print(table.round(3).T, flush=True)
    return rate


def compare_with_stan(program: Path, group: str | None, warmup: int, draws: int) -> None:
    """Prints the effective sample rates and the means of both posteriors of the Iowa model ORL."""
    trials = read_task_study("ahn2014.csv")
    if group:
        trials = trials[trials.column("group") == group]
    start_time = time.process_time()
    posterior = _sample_with_jaxplan(trials, warmup, draws)
    rate = _summarize_draws("jaxplan", posterior, time.process_time() - start_time)
    start_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    posterior = _sample_with_stan(program, trials, warmup, draws)
    stan_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_time
    print(f"{rate / _summarize_draws('Stan', posterior, stan_seconds):.1f}x")


def main(
    em_python: Path | None = None,
    stan_program: Path | None = None,
    group: str | None = None,
    warmup: int = 400,
    draws: int = 1000,
) -> None:
    """Runs the comparison with each peer that is given.

    Args:
        em_python: A Python interpreter that can import em-jax's package, `pyem`.
        stan_program: CmdStan's executable of hBayesDM's `igt_orl`. Its compilation is not timed.
        group: The group of the Iowa study to use, such as `control`. The default is all of them.
        warmup: The number of warmup steps of each of the two chains.
        draws: The number of draws of each chain.
    """
    pin_to_one_core()
    if em_python:
        compare_with_em(em_python)
    if stan_program:
        compare_with_stan(stan_program, group, warmup, draws)


if __name__ == "__main__":
    tyro.cli(main)
