"""Planning depth from default fits, against Elo ratings that are not inputs to the fits."""

import time
from typing import Literal

import jax
import numpy as np
import pandas as pd
import tyro
from scipy import stats

import jaxplan
from benchmarks.common import read_pooled_studies, read_study, read_visits
from jaxplan import search

# Each study's files, and the column that distinguishes one participant's visits.
STUDIES = {
    "learn": (("learn1", "learn2", "learn3"), "session"),
    "tai": (("tai1", "tai2"), "time_limit"),
}
POSITION_COUNT = 104


def summarize_depth(table: pd.DataFrame, column: str, visit_column: str) -> str:
    """Returns the mean of `column`, its correlation with Elo, its reliability and its slope."""
    by_visit = table.pivot(index="person", columns=visit_column, values=column)
    correlations = by_visit.corr().to_numpy()
    reliability = correlations[np.triu_indices_from(correlations, 1)].mean()
    slopes = np.polyfit(by_visit.columns, by_visit.T, 1)[0]
    low, high = stats.ttest_1samp(slopes, 0).confidence_interval(0.95)
    return (
        f"mean {table[column].mean():.2f}, r with Elo {table[column].corr(table['elo']):.3f}, "
        f"reliability {reliability:.3f}, slope {slopes.mean():.3f} [{low:.3f}, {high:.3f}]"
    )


def main(
    studies: tuple[str, ...] = tuple(STUDIES),
    optimum: Literal["best", "published"] = "best",
    samples: int = 10,
) -> None:
    """Fits each visit of a study without using its participant, session or rating.

    Args:
        studies: The studies to fit, from learn and tai.
        optimum: The optimum of the likelihood to fit around, as in `search.planner`.
        samples: The number of searches per position for measuring depth.
    """
    jaxplan.use_all_cores()
    planner = search.planner(optimum=optimum)
    positions = read_study("hvh")
    positions = positions[np.linspace(0, len(positions) - 1, POSITION_COUNT).astype(int)]
    visits = read_visits()
    visits["participant"] = visits["set"] + ":" + visits["participant"]
    key = jax.random.key(0)
    for study in studies:
        file_names, visit_column = STUDIES[study]
        start_time = time.perf_counter()
        fitted = jaxplan.fit(
            planner, read_pooled_studies(file_names), by="participant", key=key, repeats=0
        )
        print(f"{study}: {len(fitted.table)} fits in {time.perf_counter() - start_time:.0f} s")
        print(fitted.group.to_string(index=False))
        stopping_probability = fitted.table["stopping_probability"]
        print(
            "stopping_probability:", stopping_probability.quantile([0, 0.1, 0.5, 0.9, 1]).tolist()
        )
        print("at_bound:", fitted.table["at_bound"].value_counts().to_dict())
        depth = search.planning_depth(planner, fitted.params, positions, key=key, samples=samples)
        table = fitted.table.assign(depth=depth).merge(visits, on="participant")
        print("jaxplan:", summarize_depth(table, "depth", visit_column), flush=True)
        if table["published_depth"].notna().all():
            print("published:", summarize_depth(table, "published_depth", visit_column), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
