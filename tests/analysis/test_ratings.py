import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, analysis


def compute_win_probability(lead):
    return 1 / (1 + 10 ** (-lead / 400))


def simulate_games(ratings, game_count, advantage=80, draw_margin=50):
    generator = np.random.default_rng(0)
    black = generator.integers(len(ratings), size=game_count)
    white = (black + generator.integers(1, len(ratings), game_count)) % len(ratings)
    lead = ratings[black] - ratings[white] + advantage
    uniform = generator.random(game_count)
    black_wins = uniform < compute_win_probability(lead - draw_margin)
    white_wins = 1 - uniform < compute_win_probability(-lead - draw_margin)
    return pd.DataFrame({"black": black, "white": white, "result": 1 * black_wins - white_wins})


def test_intervals_cover_the_true_ratings():
    true_ratings = np.linspace(-250, 250, 150)
    ratings = analysis.estimate_ratings(simulate_games(true_ratings, 9000))
    table = ratings.table.sort_values("player")
    y = 10 ** (-50 / 400)
    expected = true_ratings * 4 * y / (1 + y) ** 2
    assert 0.84 < np.mean((table.low < expected) & (expected < table.high)) < 0.96
    assert ratings.advantage == pytest.approx(80, abs=12)
    assert ratings.draw_margin == pytest.approx(50, abs=8)
    assert table.games.sum() == 18000


@pytest.mark.slow
def test_published_ratings_are_reproduced(data):
    tables = []
    published = {}
    for study in ("gen", "time"):
        moves = jaxplan.read_moves(data / f"games/{study}.csv.gz")
        ids = moves.column("participant")
        names = {name: ("agent" if int(name) >= 1000 else study) + f"/{name}" for name in ids}
        published |= dict(zip(map(names.get, ids), moves.column("elo"), strict=True))
        tables.append(jaxplan.tabulate_games(moves).replace({"black": names, "white": names}))
    ratings = analysis.estimate_ratings(pd.concat(tables))
    # Coulom's program gives these two values for the same games.
    assert (round(ratings.advantage, 1), round(ratings.draw_margin, 1)) == (86.2, 47.1)
    for prefix, minimum in (("gen", 0.99), ("time", 0.97)):
        table = ratings.table[ratings.table.player.str.startswith(prefix)]
        assert table.elo.corr(table.player.map(published)) > minimum


def test_one_sided_match_needs_a_given_draw_margin():
    games = pd.DataFrame({"black": ["a", "b"] * 5, "white": ["b", "a"] * 5, "result": [1, -1] * 5})
    with pytest.raises(InputError, match="do not determine draw_margin"):
        analysis.estimate_ratings(games)
    ratings = analysis.estimate_ratings(games, draw_margin=47, advantage=0)
    assert ratings.draw_margin == pytest.approx(47)
    assert ratings.table.player.tolist() == ["a", "b"]
    assert ratings.table.score.tolist() == [1, 0]
    assert 0 < ratings.table.low[0] < ratings.table.high[0] < 500


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b", 1), ("c", "d", -1)], "No chain of games links"),
        ([("a", "b", 0.5)], "invalid result"),
        ([("a", None, 1)], "lacks a player or a result"),
        ([("a", "a", 1)], "same player on both sides"),
        ([], "at least one row"),
    ],
)
def test_invalid_games_are_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        analysis.estimate_ratings(pd.DataFrame(rows, columns=["black", "white", "result"]))
