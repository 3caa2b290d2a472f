"""Whether discovery finds planted mechanisms, and how often it reports one that does not exist.

No planted mechanism is in `search.MECHANISMS` or among the parts of `rl`. A study is simulated with
one of them, and the baseline is fitted without it.
"""

from typing import Literal

import jax
import numpy as np
import tyro

import jaxplan
from jaxplan import Term, rl, search
from jaxplan.analysis.discovery.discover import LEVEL, fit_participants, prepare_study
from jaxplan.analysis.discovery.selection import TermSelector
from jaxplan.cli import run_command
from jaxplan.core.model import get_differentiable_model
from jaxplan.rl import history
from jaxplan.search.features import Pattern, Pieces, make_mechanisms

type FamilyName = Literal["moves", "choices"]

_PLANTED_TERMS = {
    "moves": [
        Term(Pattern("o?/*x", "rotated"), weight=1.0),
        Term(Pattern("*?/??/?o", "rotated") * Pieces(0, 5), weight=2.0),
        Term(Pattern("x*o", "diagonal"), weight=-2.0),
        Term(Pattern("x*o", "diagonal"), weight=2.0),
        Term(Pattern("*.O"), weight=1.0),
    ],
    "choices": [
        Term(history.Lag(history.choice, 3), weight=0.5),
        Term(history.Streak(history.no_reward), weight=-0.7),
        Term(
            history.Lag(history.choice, 1) * history.Total(history.Trace(history.reward, 0.1)),
            weight=1.5,
        ),
    ],
}
_PARTICIPANT_COUNT = 30


def simulate_study(family: FamilyName, term: Term | None, seed: int) -> jaxplan.Trials:
    """Returns 30 different participants, each with about 130 moves or with 200 choices."""
    key = jax.random.key(seed)
    z_scores = np.random.default_rng(seed).standard_normal((3, _PARTICIPANT_COUNT))
    terms = {"planted": term} if term else {}
    weights = {"planted": term.weight} if term else {}
    if family == "choices":
        params = {
            "alpha": jax.nn.sigmoid(z_scores[0] / 2 - 0.7),
            "beta": 3 * np.exp(z_scores[1] / 3),
        }
        model = history.add_terms(rl.q_learning(), terms)
        task = rl.bandit([0.7, 0.4], trials=40)
        return jaxplan.rollout(
            model, params | weights, task, key=key, participants=_PARTICIPANT_COUNT, blocks=5
        )
    planner = search.planner(extension=make_mechanisms(terms))
    params = search.planner().init(key) | {
        "center": 0.7 + 0.3 * z_scores[0],
        "feature_drop": 0.25 * np.exp(z_scores[1] / 3),
        "three": 4.5 + z_scores[2],
    }
    return jaxplan.rollout(
        planner,
        params | weights,
        jaxplan.FOUR_IN_A_ROW,
        key=key,
        participants=_PARTICIPANT_COUNT,
        blocks=10,
    )


def select_terms(family: FamilyName, trials: jaxplan.Trials) -> list[Term]:
    """Returns the terms of the first round of `discover`, without a network."""
    key = jax.random.key(0)
    baseline = search.planner() if family == "moves" else rl.q_learning()
    study = prepare_study(baseline, trials, key)
    fitted = fit_participants(baseline, study.training, key)
    model = get_differentiable_model(fitted.model)
    table = jaxplan.log_probs(model, fitted.params_for(study.training), study.training)
    selector = TermSelector(study.family, study.grammar, study.training, LEVEL)
    return selector.select_terms(table, None, [], study.limits)


def main(family: FamilyName = "choices", nulls: int = 20, first_planted: int = 0) -> None:
    """Prints the terms that each simulated study gives.

    Args:
        family: The kind of trials.
        nulls: The number of studies without a planted mechanism.
        first_planted: The index of the first planted mechanism to simulate.
    """
    for seed, term in list(enumerate(_PLANTED_TERMS[family], start=1000))[first_planted:]:
        print(f"Planted: {term.product.describe()}")
        for selected in select_terms(family, simulate_study(family, term, seed)):
            print(f"    {selected.weight:+.2f} {selected.product.describe()}", flush=True)
    counts = []
    for seed in range(nulls):
        terms = select_terms(family, simulate_study(family, None, seed))
        counts.append(len(terms))
        print(f"Null {seed}: {[term.product.describe() for term in terms]}", flush=True)
    print(f"{np.count_nonzero(counts)} of {nulls} null studies report a term")


if __name__ == "__main__":
    run_command(lambda: tyro.cli(main))
