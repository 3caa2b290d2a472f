"""Neural networks that predict moves in four-in-a-row, and choices in learning tasks."""

from jaxplan.nets.line_network import LINE_RECIPE, line_net, new_person
from jaxplan.nets.mlp import residual_mlp
from jaxplan.nets.option_network import OPTION_RECIPE, build_option_network
from jaxplan.nets.recipes import PAPER_RECIPE, Recipe
from jaxplan.nets.recurrent_network import RECURRENT_RECIPE, recurrent

__all__ = [
    "LINE_RECIPE",
    "OPTION_RECIPE",
    "PAPER_RECIPE",
    "RECURRENT_RECIPE",
    "Recipe",
    "build_option_network",
    "line_net",
    "new_person",
    "recurrent",
    "residual_mlp",
]
