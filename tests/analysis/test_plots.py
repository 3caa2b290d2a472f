from matplotlib.figure import Figure

from jaxplan import analysis
from tests.support import reference_search

BLACK = (0, 0, 0, 1)
WHITE = (1, 1, 1, 1)


def test_legend_shows_model_names_verbatim(predictions):
    figures = analysis.gap_figures(*predictions)
    texts = figures["statistics"].axes[0].get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["people", "$x_1$", "_central", "random"]
    assert not any(text.get_parse_math() for text in texts)


def test_plot_board_draws_pieces_at_their_coordinates():
    board = reference_search.build_board([0, 10, 35])
    axes = analysis.plot_board(Figure().subplots(), board, played=12)
    colours = {patch.center: patch.get_facecolor() for patch in axes.patches}
    *_, ring_alpha = colours.pop((3, 1))
    assert ring_alpha == 0
    assert colours == {(0, 0): BLACK, (8, 3): BLACK, (1, 1): WHITE}
