"""The paper's statistics, each with a bootstrap interval and its published value."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

LEVEL = 0.9
RESAMPLE_COUNT = 500
# The measures into which the paper splits the gain in rating, and the one that jaxplan adds.
PAPER_MEASURES = ("planning_depth", "feature_drop", "heuristic_quality")
MEASURES = (*PAPER_MEASURES, "win_length")

# The figures of van Opheusden et al. (2023), from the outputs in the authors' notebooks. The gains
# and the slopes are from a third party's summary of the paper.
PUBLISHED = {
    "modal_move_accuracy": 0.409,
    "response_time_spearman": 0.346,
    "response_time_fitted_spearman": 0.351,
    "response_time_pooled_spearman": 0.570,
    "choice_accuracy": 0.586,
    "choice_accuracy_oracle": 0.5526,
    "choice_accuracy_majority": 0.6049,
    "evaluation_correlation": 0.377,
    "evaluation_correlation_oracle": 0.297,
    "evaluation_correlation_others": 0.39,
    "elo_correlation_planning_depth": 0.618,
    "elo_correlation_feature_drop": -0.736,
    "elo_correlation_heuristic_quality": 0.109,
    "elo_multiple_correlation_learn": 0.755,
    "elo_multiple_correlation_tai": 0.741,
    "elo_gain": 90,
    "elo_gain_from_planning_depth": 36,
    "elo_gain_from_feature_drop": 46,
    "elo_gain_from_heuristic_quality": -6.6,
    "slope_session_elo": 21.6,
    "slope_session_planning_depth": 0.255,
    "slope_session_feature_drop": -0.0119,
    "slope_session_heuristic_quality": -0.0067,
    "slope_time_limit_elo": -2.0,
    "slope_time_limit_planning_depth": 0.042,
    "slope_time_limit_feature_drop": 0.0027,
}

Statistics = Mapping[str, float]


def bootstrap_statistics(
    table: pd.DataFrame, cluster_column: str, compute: Callable[[pd.DataFrame], Statistics]
) -> pd.DataFrame:
    """Returns `compute(table)` with percentile intervals, from resampling whole clusters."""
    clusters = list(table.groupby(cluster_column).indices.values())
    draws = np.random.default_rng(0).integers(len(clusters), size=(RESAMPLE_COUNT, len(clusters)))
    resamples = pd.DataFrame(
        compute(table.iloc[np.concatenate([clusters[index] for index in draw])]) for draw in draws
    )
    columns = {
        "estimate": pd.Series(compute(table)),
        "low": resamples.quantile((1 - LEVEL) / 2),
        "high": resamples.quantile((1 + LEVEL) / 2),
    }
    return pd.DataFrame(columns)


def average_participants(scores: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Returns the mean of each score over participants, by whom `scores` are indexed."""
    table = pd.DataFrame(scores).rename_axis("participant").reset_index()
    return bootstrap_statistics(table, "participant", lambda rows: rows[list(scores)].mean())


def correlate_within(
    table: pd.DataFrame, first: pd.Series, second: pd.Series, method: str = "pearson"
) -> pd.Series:
    """Returns each participant's correlation between two columns that are aligned with `table`."""
    return first.groupby(table["participant"]).corr(second, method=method)


def fit_log_times(rows: pd.DataFrame) -> pd.Series:
    """Returns one participant's fitted log times, without holding any out, as the paper does."""
    predictors = np.column_stack([np.ones(len(rows)), np.log(rows["expansions"] + 0.5)])
    weights = np.linalg.lstsq(predictors, np.log(rows["seconds"]))[0]
    return pd.Series(predictors @ weights, rows.index)


def summarize_response_times(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rank correlations of the observed times with effort and with predicted times."""
    table = table.dropna(subset="seconds")
    fitted = pd.concat(fit_log_times(rows) for _, rows in table.groupby("participant"))
    table = table.assign(fitted=fitted)
    correlate = functools.partial(correlate_within, table, table["seconds"], method="spearman")
    scores = {
        "response_time_spearman": correlate(table["expansions"]),
        "response_time_fitted_spearman": correlate(table["fitted"]),
        "response_time_heldout_spearman": correlate(table["predicted_seconds"]),
    }

    def correlate_pooled(rows: pd.DataFrame) -> Statistics:
        correlations = rows[["seconds", "fitted"]].corr("spearman")
        return {"response_time_pooled_spearman": correlations.iloc[0, 1]}

    pooled = bootstrap_statistics(table, "participant", correlate_pooled)
    return pd.concat([average_participants(scores), pooled])


def average_other_participants(table: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Returns the mean of `values` in each row's position, over all other participants."""
    by_position = values.groupby([table["black"], table["white"]])
    by_own_position = values.groupby([table["black"], table["white"], table["participant"]])
    total = by_position.transform("sum") - by_own_position.transform("sum")
    return total / (by_position.transform("size") - by_own_position.transform("size"))


def score_choices(table: pd.DataFrame, preference: pd.Series, tie_score: float = 0) -> pd.Series:
    """Returns each participant's agreement with a `preference` that is positive for option 1."""
    agreement = preference * np.where(table["move"] == table["option1"], 1, -1)
    return ((agreement > 0) + tie_score * (agreement == 0)).groupby(table["participant"]).mean()


def summarize_choices(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the accuracy of each column `prediction*`, the majority and any oracle."""
    preferences = {
        f"choice_accuracy{name.removeprefix('prediction')}": table[name] - 0.5
        for name in table.filter(regex="^prediction")
    }
    # The order of the two options differs between trials.
    chose_lower = table["move"] == table[["option1", "option2"]].min(axis=1)
    lower_preference = average_other_participants(table, chose_lower) - 0.5
    preferences["choice_accuracy_majority"] = lower_preference * np.sign(
        table["option2"] - table["option1"]
    )
    # As published, a tie is wrong, except for the oracle.
    scores = {name: score_choices(table, preference) for name, preference in preferences.items()}
    if "outcome1" in table:
        outcome_difference = table["outcome1"] - table["outcome2"]
        scores["choice_accuracy_oracle"] = score_choices(table, outcome_difference, tie_score=0.5)
    return average_participants(scores)


def summarize_evaluations(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the correlation of each column `prediction*`, the others' mean and any oracle."""
    predictions = {
        name.removeprefix("prediction"): table[name] for name in table.filter(regex="^prediction")
    }
    predictions["_others"] = average_other_participants(table, table["rating"]).round()
    if "outcome" in table:
        predictions["_oracle"] = table["outcome"]
    return average_participants(
        {
            f"evaluation_correlation{suffix}": correlate_within(table, table["rating"], values)
            for suffix, values in predictions.items()
        }
    )


def summarize_behaviour(
    times: pd.DataFrame, choices: pd.DataFrame, evaluations: pd.DataFrame
) -> pd.DataFrame:
    """Returns the statistics of all three kinds of prediction."""
    summaries = [
        summarize_response_times(times),
        summarize_choices(choices),
        summarize_evaluations(evaluations),
    ]
    return pd.concat(summaries)


def summarize_rating_agreement(ratings: pd.DataFrame) -> pd.DataFrame:
    """Returns the correlation between `elo` and `published_elo` in each group of players."""

    def correlate_ratings(name: str, rows: pd.DataFrame) -> Statistics:
        return {f"rating_agreement_{name}": np.corrcoef(rows["elo"], rows["published_elo"])[0, 1]}

    return pd.concat(
        bootstrap_statistics(rows, "player", functools.partial(correlate_ratings, name))
        for name, rows in ratings.groupby(ratings["player"].str.partition("/")[0])
    )


def regress_elo(visits: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least-squares coefficients of the measures `names`, and the centered fit."""
    values = visits[[*names, "elo"]].to_numpy(float)
    centered = values - values.mean(axis=0)
    coefficients = np.linalg.lstsq(centered[:, :-1], centered[:, -1])[0]
    return coefficients, centered[:, :-1] @ coefficients


def compute_elo_correlations(visits: pd.DataFrame) -> Statistics:
    """Returns the correlation of each measure with the rating."""
    correlations = visits.filter(["elo", *MEASURES]).corr()["elo"].drop("elo")
    return correlations.add_prefix("elo_correlation_").to_dict()


def compute_study_statistics(name: str, covariate: str, visits: pd.DataFrame) -> Statistics:
    """Returns one study's multiple correlation, and its slopes with an intercept per person."""
    _, fitted_elo = regress_elo(visits, list(visits.filter(PAPER_MEASURES)))
    values = visits.filter([covariate, "elo", *MEASURES])
    centered = values - values.groupby(visits["person"].to_numpy()).transform("mean")
    covariances = centered.cov()[covariate]
    slopes = covariances.drop(covariate) / covariances[covariate]
    return {
        f"elo_multiple_correlation_{name}": np.corrcoef(fitted_elo, visits["elo"])[0, 1],
        **slopes.add_prefix(f"slope_{covariate}_"),
    }


def split_elo_gain(visits: pd.DataFrame) -> Statistics:
    """Returns the gain from the first session to the last, and each measure's part of it."""
    names = list(visits.filter(PAPER_MEASURES))
    sessions = visits.groupby("session")
    coefficients = np.mean([regress_elo(rows, names)[0] for _, rows in sessions], axis=0)
    means = sessions[["elo", *names]].mean()
    changes = means.iloc[-1] - means.iloc[0]
    parts = coefficients * changes[names]
    return {"elo_gain": changes["elo"], **parts.add_prefix("elo_gain_from_")}


def summarize_expertise(visits: pd.DataFrame) -> pd.DataFrame:
    """Returns the statistics that relate the measures to rating, practice and time pressure."""
    learn = visits[visits["study"] == "learn"]
    tai = visits[visits["study"] == "tai"]
    analyses: list[tuple[pd.DataFrame, Callable[[pd.DataFrame], Statistics]]] = [
        (visits, compute_elo_correlations),
        (learn, split_elo_gain),
        (learn, functools.partial(compute_study_statistics, "learn", "session")),
        (tai, functools.partial(compute_study_statistics, "tai", "time_limit")),
    ]
    return pd.concat(bootstrap_statistics(rows, "person", compute) for rows, compute in analyses)
