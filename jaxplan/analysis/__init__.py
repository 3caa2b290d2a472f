"""Tables, figures and reports that compare models."""

from jaxplan.analysis.approach_avoid import approach_behaviour
from jaxplan.analysis.choices import choice_behaviour
from jaxplan.analysis.differences import disagreements, examples, mean_difference
from jaxplan.analysis.discovery.discover import Discovery, discover
from jaxplan.analysis.discovery.families import build_grammar
from jaxplan.analysis.discovery.families.interface import Grammar
from jaxplan.analysis.discovery.gap import Gap, check_study, study_gap
from jaxplan.analysis.discovery.ranking import Ranking, rank_mechanisms
from jaxplan.analysis.plots.boards import plot_board, plot_example
from jaxplan.analysis.plots.choice_plots import plot_approach, plot_choice_behaviour
from jaxplan.analysis.plots.figures import (
    board_figure,
    gap_figures,
    gap_tables,
    panels,
    parameter_figure,
)
from jaxplan.analysis.plots.fit_plots import (
    plot_comparison,
    plot_confusion,
    plot_data_curve,
    plot_effort,
    plot_intervals,
    plot_levels,
    plot_recovery,
    plot_scaling,
)
from jaxplan.analysis.plots.measure_plots import plot_measure
from jaxplan.analysis.plots.move_plots import (
    plot_accuracy,
    plot_differences,
    plot_entropy,
    plot_ranking,
    plot_statistic,
)
from jaxplan.analysis.plots.task_plots import draw_task_figure
from jaxplan.analysis.predictions import Prediction, held_out, predict
from jaxplan.analysis.ratings import Ratings, estimate_ratings
from jaxplan.analysis.reports.choices import write_learning_report
from jaxplan.analysis.reports.covariates import CovariateStudy, study_covariates
from jaxplan.analysis.reports.discovery import write_discovery_report
from jaxplan.analysis.reports.methods import Methods, describe_methods
from jaxplan.analysis.reports.moves import write_report
from jaxplan.analysis.statistics import (
    STATISTICS,
    accuracy_by_move,
    entropy_by_move,
    move_statistics,
    statistics_by_move,
)
from jaxplan.analysis.task_behaviour import compute_task_behaviour, predict_task_behaviour

__all__ = [
    "STATISTICS",
    "CovariateStudy",
    "Discovery",
    "Gap",
    "Grammar",
    "Methods",
    "Prediction",
    "Ranking",
    "Ratings",
    "accuracy_by_move",
    "approach_behaviour",
    "board_figure",
    "build_grammar",
    "check_study",
    "choice_behaviour",
    "compute_task_behaviour",
    "describe_methods",
    "disagreements",
    "discover",
    "draw_task_figure",
    "entropy_by_move",
    "estimate_ratings",
    "examples",
    "gap_figures",
    "gap_tables",
    "held_out",
    "mean_difference",
    "move_statistics",
    "panels",
    "parameter_figure",
    "plot_accuracy",
    "plot_approach",
    "plot_board",
    "plot_choice_behaviour",
    "plot_comparison",
    "plot_confusion",
    "plot_data_curve",
    "plot_differences",
    "plot_effort",
    "plot_entropy",
    "plot_example",
    "plot_intervals",
    "plot_levels",
    "plot_measure",
    "plot_ranking",
    "plot_recovery",
    "plot_scaling",
    "plot_statistic",
    "predict",
    "predict_task_behaviour",
    "rank_mechanisms",
    "statistics_by_move",
    "study_covariates",
    "study_gap",
    "write_discovery_report",
    "write_learning_report",
    "write_report",
]
