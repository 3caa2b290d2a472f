"""Planners, learners and neural networks as models of people's choices, behind one interface."""

# JAX takes a second to import, which `jaxplan --help` and `jaxplan check` can do without.
lazy from . import analysis as analysis
lazy from . import board as board
lazy from . import nets as nets
lazy from . import rl as rl
lazy from . import search as search
lazy from .analysis.loading import load_fit as load_fit
lazy from .analysis.loading import load_trained as load_trained
lazy from .board import Position as Position
lazy from .board.game import FOUR_IN_A_ROW as FOUR_IN_A_ROW
lazy from .core.combinators.mixtures import lapse as lapse
lazy from .core.combinators.mixtures import mix as mix
lazy from .core.combinators.parameters import fix as fix
lazy from .core.combinators.parameters import tie as tie
lazy from .core.combinators.parameters import vary as vary
lazy from .core.combinators.parameters import with_bounds as with_bounds
lazy from .core.combinators.parameters import with_prior as with_prior
lazy from .core.components import StdInflation as StdInflation
lazy from .core.components import Training as Training
lazy from .core.errors import InputError as InputError
lazy from .core.model import Model as Model
lazy from .core.model import masked_log_softmax as masked_log_softmax
lazy from .core.params import Normal as Normal
lazy from .core.params import Param as Param
lazy from .core.params import log_prior as log_prior
lazy from .core.streams import TrialStream as TrialStream
lazy from .core.task import Design as Design
lazy from .core.task import Task as Task
lazy from .core.trials import Trials as Trials
lazy from .core.trials import make_trials as make_trials
lazy from .inference.evaluation.comparison import compare as compare
lazy from .inference.evaluation.exceedance import exceedance as exceedance
lazy from .inference.evaluation.marginal_likelihood import (
    compare_integrated_bic as compare_integrated_bic,
)
lazy from .inference.evaluation.model_checks import check_model as check_model
lazy from .inference.evaluation.model_recovery import recover_models as recover_models
lazy from .inference.evaluation.parameter_recovery import Recovery as Recovery
lazy from .inference.evaluation.parameter_recovery import recover as recover
lazy from .inference.evaluation.refits import restrict_to_integers as restrict_to_integers
lazy from .inference.evaluation.refits import search_globally as search_globally
lazy from .inference.fitting import cross_validate as cross_validate
lazy from .inference.fitting import fit as fit
lazy from .inference.likelihood.scoring import Likelihood as Likelihood
lazy from .inference.likelihood.scoring import log_likelihood as log_likelihood
lazy from .inference.likelihood.scoring import log_probs as log_probs
lazy from .inference.options import FitOptions as FitOptions
lazy from .inference.results import CrossValidation as CrossValidation
lazy from .inference.results import Fit as Fit
lazy from .inference.simulation.regressors import regressors as regressors
lazy from .inference.simulation.rollout import rollout as rollout
lazy from .inference.simulation.sampling import simulate as simulate
lazy from .inference.splits import split_games as split_games
lazy from .inference.training.loop import Trained as Trained
lazy from .inference.training.loop import train as train
lazy from .inference.training.resource_estimates import training_needs as training_needs
lazy from .inference.training.resource_estimates import training_seconds as training_seconds
lazy from .inference.uncertainty.effects import Effects as Effects
lazy from .inference.uncertainty.effects import estimate_effects as estimate_effects
lazy from .inference.uncertainty.group_priors import GroupPrior as GroupPrior
lazy from .inference.uncertainty.nuts import sample_posterior as sample_posterior
lazy from .io.choices.approach_avoid import download_approach_avoid as download_approach_avoid
lazy from .io.choices.approach_avoid import read_approach_avoid as read_approach_avoid
lazy from .io.choices.reader import read_choices as read_choices
lazy from .io.moves.parquet import stream_moves as stream_moves
lazy from .io.moves.reader import make_moves as make_moves
lazy from .io.moves.reader import read_moves as read_moves
lazy from .io.moves.reader import read_outcomes as read_outcomes
lazy from .io.moves.writer import write_moves as write_moves
lazy from .io.parameters.param_files import ParamFile as ParamFile
lazy from .io.parameters.param_files import read_params as read_params
lazy from .io.parameters.param_files import write_params as write_params
lazy from .io.run_directory import ResultFolder as ResultFolder
lazy from .io.tables.writer import write_table as write_table
lazy from .io.tasks.reader import read_task as read_task
lazy from .runtime.devices import use_all_cores as use_all_cores
lazy from .runtime.executors import run_jobs as run_jobs
lazy from .runtime.executors import slurm as slurm
lazy from .search.emulator.training import train_emulator as train_emulator
lazy from .search.play.games import play_games as play_games
lazy from .search.play.games import self_play as self_play
lazy from .search.play.players import Player as Player
lazy from .search.play.records import tabulate_games as tabulate_games

__all__ = [name for name in dir() if not name.startswith("_")]
