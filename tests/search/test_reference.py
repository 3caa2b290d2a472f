"""Comparisons with the measured behaviour of the published C++ planner, and with its fits."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import search
from jaxplan.board import from_bitboards
from tests import TESTS_DIRECTORY

REFERENCE_DIRECTORY = TESTS_DIRECTORY / "reference"
SET_NAMES = ["typical", "geometric", "shallow", "deep", "inattentive", "defensive"]
MAX_CHI_SQUARE_RATIO = 1.25
MAX_MEAN_Z_SQUARED = 2.5


def read_reference(file_name, set_name):
    """Returns the rows of one parameter set in a reference file, and their boards."""
    rows = pd.read_csv(REFERENCE_DIRECTORY / file_name).query("set == @set_name")
    return rows, from_bitboards(rows.black, rows.white)


def test_values_and_gains_match_the_reference(parameter_sets):
    set_names = pd.read_csv(REFERENCE_DIRECTORY / "move-gains.csv")["set"].unique()
    max_error = 0
    for set_name in set_names:
        rows, boards = read_reference("move-gains.csv", set_name)
        _, params = parameter_sets[set_name]
        as_opponent = (rows.mover != "root").to_numpy()
        gains = jax.vmap(search.move_gains, (None, 0, 0))(params, boards, as_opponent)
        values = jax.vmap(search.board_value, (None, 0))(params, boards)
        actual = np.column_stack([values, gains])
        expected = rows.loc[:, "value":"g35"].to_numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)
        max_error = max(max_error, np.nanmax(np.abs(actual - expected)))
    print(f"largest error {max_error:.1e} over {len(set_names)} sets")


def compute_chi_square_ratio(actual_counts, expected_counts):
    """Returns the two-sample chi-square statistic over all positions, per degree of freedom."""
    statistic = 0
    degrees_of_freedom = 0
    for actual, expected in zip(actual_counts, expected_counts, strict=True):
        # The rare moves of a position are merged into one bin.
        is_rare = actual + expected < 10
        actual = np.append(actual[~is_rare], actual[is_rare].sum())
        expected = np.append(expected[~is_rare], expected[is_rare].sum())
        is_nonempty = actual + expected > 0
        differences = (actual - expected)[is_nonempty]
        statistic += (differences**2 / (actual + expected)[is_nonempty]).sum()
        degrees_of_freedom += is_nonempty.sum() - 1
    return statistic / degrees_of_freedom


def compute_mean_z_squared(samples, expected_counts, expected_means, expected_stds):
    """Returns the mean over positions of the squared z-score of the difference in means."""
    z_squared = []
    positions = zip(samples, expected_counts, expected_means, expected_stds, strict=True)
    for values, count, mean, std in positions:
        if min(len(values), count) < 30:
            continue
        total_count = len(values) + count
        difference = values.mean() - mean
        within_variance = (len(values) * values.var() + count * std**2) / total_count
        pooled_variance = within_variance + len(values) * count * (difference / total_count) ** 2
        if pooled_variance > 0:
            z_squared.append(difference**2 / (pooled_variance * (1 / len(values) + 1 / count)))
    assert len(z_squared) >= 5
    return np.mean(z_squared)


def compare_with_reference(planner, params, set_name, key, file_name="move-counts.csv"):
    """Returns the chi-square ratio of the moves, and each search statistic's mean squared z."""
    rows, boards = read_reference(file_name, set_name)
    positions = jaxplan.make_moves(boards)
    (sample_count,) = rows.samples.unique()
    summaries = search.summarize(planner, params, positions, key=key, samples=sample_count)
    # test_builtin_algorithms.py covers the shortcuts that `simulate` takes in the other algorithms.
    if planner.algorithm == search.BEST_FIRST:
        draws = jaxplan.simulate(planner, params, positions, key=key, samples=sample_count)
        np.testing.assert_array_equal(draws, summaries.move)

    def select_samples(values, masks):
        return [row[mask].astype(float) for row, mask in zip(values, masks, strict=True)]

    move_counts = [np.bincount(row, minlength=36) for row in summaries.move]
    solved_fraction = rows.solved / rows.searches
    is_search = ~summaries.lapsed
    is_unsolved = is_search & ~summaries.solved
    z_squared = {
        "expansions": compute_mean_z_squared(
            select_samples(summaries.expansions, is_search),
            rows.searches,
            rows.expansions_mean,
            rows.expansions_sd,
        )
    }
    # The reference has neither of the other two statistics for fixed depth and MCTS.
    if rows.solved.any():
        z_squared["solved"] = compute_mean_z_squared(
            select_samples(summaries.solved, is_search),
            rows.searches,
            solved_fraction,
            np.sqrt(solved_fraction * (1 - solved_fraction)),
        )
        z_squared["depth"] = compute_mean_z_squared(
            select_samples(summaries.depth, is_unsolved),
            rows.searches - rows.solved,
            rows.depth_mean,
            rows.depth_sd,
        )
    return compute_chi_square_ratio(move_counts, rows.loc[:, "n0":"n35"].to_numpy()), z_squared


@pytest.mark.parametrize("set_name", SET_NAMES)
def test_moves_and_search_statistics_match_the_reference(parameter_sets, set_name, key):
    ratio, z_squared = compare_with_reference(*parameter_sets[set_name], set_name, key)
    rounded_z_squared = np.round(list(z_squared.values()), 2)
    print(f"{set_name}: chi-square ratio {ratio:.3f}, mean z^2 {rounded_z_squared}")
    assert ratio < MAX_CHI_SQUARE_RATIO
    assert max(z_squared.values()) < MAX_MEAN_Z_SQUARED


@pytest.mark.parametrize(
    ("algorithm", "set_name"),
    [
        ("fixed_branching", "fixed_branching"),
        ("fixed_depth", "fixed_depth"),
        ("mcts", "mcts_symmetric"),
    ],
)
def test_other_algorithms_match_the_reference(algorithm, set_name, key):
    params = json.loads((REFERENCE_DIRECTORY / "variant-parameter-sets.json").read_text())[set_name]
    planner = search.planner(params.pop("budget", "geometric"), algorithm=algorithm)
    ratio, z_squared = compare_with_reference(
        planner, params, set_name, key, "variant-move-counts.csv"
    )
    rounded_z_squared = np.round(list(z_squared.values()), 2)
    print(f"{set_name}: chi-square ratio {ratio:.3f}, mean z^2 {rounded_z_squared}")
    assert ratio < MAX_CHI_SQUARE_RATIO
    assert max(z_squared.values()) < MAX_MEAN_Z_SQUARED


def test_comparison_detects_a_slightly_smaller_budget(parameter_sets, key):
    planner, params = parameter_sets["typical"]
    params = {**params, "stopping_probability": 0.0215}
    _, z_squared = compare_with_reference(planner, params, "typical", key)
    assert z_squared["expansions"] > 2.5


@pytest.mark.slow
def test_published_fits_reproduce_their_held_out_likelihood(data, key):
    moves = jaxplan.read_moves(data / "moves/hvh.tsv")
    fits = pd.read_csv(data / "published/fits.csv", dtype={"participant": str}).query(
        "set == 'hvh'"
    )
    params = moves.to_frame().merge(fits, how="left")[list(search.planner().spec)]
    result = jaxplan.log_likelihood(search.planner(), params, moves, key=key, repeats=4)
    print(f"held-out NLL {result.nll:.4f} +- {result.mc_se:.4f}")
    assert result.nll == pytest.approx(2.00, abs=0.02)
    assert np.corrcoef(-result.value, np.loadtxt(data / "published/hvh-move-nll.txt"))[0, 1] > 0.85
