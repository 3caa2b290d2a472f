"""The line network as a `Model`, with an optional embedding for each participant.

Its parameters are `members`, the ensemble's stacked weights, and `people`, the participants'
embeddings. Both are keys in stored checkpoints.
"""

import functools
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from jaxplan import board as boards
from jaxplan.board import UNKNOWN, Position
from jaxplan.board.history import HISTORY_CHANNELS
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.params import Normal, Param, as_arrays, check_known_names
from jaxplan.core.trials import Trials
from jaxplan.nets.embeddings import assign_embedding_indices, get_embedding, parse_participants
from jaxplan.nets.line_layers import EMBEDDING_SIZE, LineLayers
from jaxplan.nets.recipes import Recipe, build_training
from jaxplan.runtime import noise
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

# The architecture of the pretrained weights.
WIDTH = 32
ROUNDS = 3
MEMBERS = 3
LINE_RECIPE = Recipe(optimizer="muon", mirrors=False)
# Training masks these inputs in a fraction of the moves, so that the network works without them.
_EMBEDDING_MASK_RATE = 0.1
_PREVIOUS_MOVES_MASK_RATE = 0.05


def _choose_line_defaults(is_pretrained: bool, example_count: int) -> dict[str, Any]:
    """Returns the line network's default hyperparameters for `example_count` training moves."""
    return {
        "learning_rate": 3e-3 if is_pretrained else 5e-3,
        "weight_decay": 0.2,
        "batch_size": int(np.clip(2 ** round(np.log2(example_count / 300)), 64, 1024)),
        "epochs": int(np.clip(round(3e6 / example_count), 1, 6)),
    }


@functools.cache
def _load_pretrained_weights() -> PyTree:
    """Returns the pretrained weights, with a leading axis of ensemble members."""
    with resources.files(__package__).joinpath("line_net.npz").open("rb") as file:
        flat_weights = {name: array.astype(np.float32) for name, array in np.load(file).items()}
    return traverse_util.unflatten_dict(flat_weights, sep=".")


def _compute_ensemble_log_probs(
    layers: LineLayers, member_weights: PyTree, position: Position, embedding: Float[Array, " 16"]
) -> Float[Array, " 36"]:
    """Returns the log of each square's probability, averaged over the ensemble members."""

    def apply_member(weights: PyTree) -> Float[Array, " 36"]:
        return jnp.asarray(layers.apply({"params": weights}, position, embedding))

    member_log_probs = jax.vmap(apply_member)(member_weights)
    return jax.nn.logsumexp(member_log_probs, axis=0) - np.log(len(member_log_probs))


def line_net(
    participants: Trials | Iterable[Any] = (),
    *,
    width: int = WIDTH,
    rounds: int = ROUNDS,
    members: int = MEMBERS,
    pretrained: bool | None = None,
    previous: bool = True,
    history: bool = False,
    recipe: Recipe = LINE_RECIPE,
) -> Model:
    """Returns a network that passes messages between the board's lines and squares.

    Args:
        participants: The labels of the participants who get an embedding, or trials that contain
            their moves. Any other participant gets the zero embedding, which is trained to
            represent an unknown participant.
        width: The number of channels of each line and square. It must be even.
        rounds: The number of message-passing rounds between lines and squares.
        members: The ensemble size. Members are trained in parallel, and their probabilities are
            averaged.
        pretrained: Whether to start from the bundled weights, which were trained on the planner's
            self-play. By default they are used if `width`, `rounds` and `members` allow it.
        previous: Whether the last two moves are among the network's inputs.
        history: Whether the participant's earlier games are too, as `board.add_history` gives them.
        recipe: The training configuration. It must not set `mirrors` or `init_sd`.

    Returns:
        A model that maps a `Position` to the log probabilities of the 36 squares.

    Raises:
        InputError: If an argument is invalid, or `pretrained` is true for another architecture.
    """
    participant_labels = parse_participants(participants)
    check_count("width", width)
    check_count("rounds", rounds)
    check_count("members", members)
    if width % 2:
        raise InputError(f"width must be even, not {width}.")
    if not isinstance(recipe, Recipe) or recipe.mirrors or recipe.init_sd:
        raise InputError(
            "recipe must be a nets.Recipe with no mirrors or init_sd, such as nets.LINE_RECIPE, "
            f"not {recipe!r}."
        )
    has_pretrained_weights = width == WIDTH and rounds == ROUNDS and members <= MEMBERS
    if pretrained and not has_pretrained_weights:
        raise InputError(
            f"The pretrained weights require width={WIDTH}, rounds={ROUNDS} and "
            f"members<={MEMBERS}, not width={width}, rounds={rounds} and members={members}."
        )
    return _build_line_net(
        participant_labels=participant_labels,
        width=width,
        round_count=rounds,
        member_count=members,
        is_pretrained=has_pretrained_weights if pretrained is None else bool(pretrained),
        uses_previous_moves=bool(previous),
        uses_history=bool(history),
        recipe=recipe,
    )


@functools.lru_cache(maxsize=64)  # Equal arguments share one Model, and so its compiled code.
def _build_line_net(
    participant_labels: tuple[str, ...],
    width: int,
    round_count: int,
    member_count: int,
    is_pretrained: bool,
    uses_previous_moves: bool,
    uses_history: bool,
    recipe: Recipe,
) -> Model:
    """Builds the model for the validated and hashable arguments of `line_net`."""
    layers = LineLayers(width, round_count, recipe.dropout, uses_previous_moves)

    def init_member(key: PRNGKeyArray) -> PyTree:
        return layers.init(key, Position(boards.empty()), jnp.zeros(EMBEDDING_SIZE))["params"]

    def init_params(key: PRNGKeyArray) -> PyTree:
        if is_pretrained:
            member_weights = jax.tree.map(
                lambda leaf: jnp.asarray(leaf[:member_count]), _load_pretrained_weights()
            )
        else:
            member_weights = jax.jit(jax.vmap(init_member))(jax.random.split(key, member_count))
        if uses_history:
            member_weights["history"] = jnp.zeros((member_count, len(HISTORY_CHANNELS), width))
        params = {"members": member_weights}
        if participant_labels:
            params["people"] = jnp.zeros((len(participant_labels), EMBEDDING_SIZE))
        return params

    def prepare_trials(trials: Trials) -> Trials:
        boards.check_positions(trials.observation)
        if uses_history:
            trials = boards.add_history(trials)
        return (
            assign_embedding_indices(participant_labels, trials) if participant_labels else trials
        )

    def compute_log_probs(
        params: PyTree, position: Position, state: None = None
    ) -> Float[Array, " 36"]:
        embedding = get_embedding(params, position, EMBEDDING_SIZE)
        return _compute_ensemble_log_probs(layers, params["members"], position, embedding)

    def compute_loss(
        params: PyTree, key: PRNGKeyArray, position: Position, move: Int[ArrayLike, ""]
    ) -> Float[Array, ""]:
        def compute_member_loss(
            weights: PyTree, random_bits: UInt32[Array, "rows 2 2"]
        ) -> Float[Array, ""]:
            # Row 0 decides which inputs are masked. The other rows seed each round's dropout.
            mask_rates = np.array([_EMBEDDING_MASK_RATE, _PREVIOUS_MOVES_MASK_RATE])
            masks_embedding, masks_moves = noise.bits_to_uniform(random_bits[0, 0]) < mask_rates
            dropout_seeds = random_bits[1:] if recipe.dropout else None

            embedding = jnp.where(
                masks_embedding, 0, get_embedding(params, position, EMBEDDING_SIZE)
            )
            previous_moves = jnp.where(masks_moves, UNKNOWN, position.previous)
            masked_position = position._replace(previous=previous_moves)
            log_probs = layers.apply({"params": weights}, masked_position, embedding, dropout_seeds)
            return -jnp.asarray(log_probs)[move]

        random_bits = jax.random.bits(key, (member_count, 1 + round_count, 2, 2), jnp.uint32)
        return jax.vmap(compute_member_loss)(params["members"], random_bits).mean()

    def check_inputs(params: PyTree, positions: Position | None) -> None:
        boards.check_positions(positions)
        check_known_names(flatten_by_name(params), get_parameter_shapes(model))

    network_settings = {
        "network": "line_net",
        "participants": list(participant_labels),
        "width": width,
        "rounds": round_count,
        "members": member_count,
        "pretrained": is_pretrained,
        "previous": uses_previous_moves,
    }
    if uses_history:  # The settings of earlier checkpoints have no such entry.
        network_settings["history"] = True
    # The backward pass stores about 8 activations per channel, node and round.
    node_count = len(boards.LINES) + boards.SQUARES
    activation_count = member_count * round_count * 8 * width * node_count
    choose_defaults = functools.partial(_choose_line_defaults, is_pretrained)
    model = Model(
        init=init_params,
        log_probs=compute_log_probs,
        legal=boards.legal_moves,
        check=check_inputs,
        prepare=prepare_trials if participant_labels or uses_history else None,
        training=build_training(
            recipe, choose_defaults, compute_loss, network_settings, activation_count
        ),
    )
    return model


def new_person(network: Model, params: PyTree) -> Model:
    """Returns a trained line network with frozen weights and one free parameter, `embedding`.

    The embedding has 16 entries and a standard normal prior, so `fit` can estimate it for a new
    participant from a few games. Its coordinates are standard deviations along the principal axes
    of the trained participants' embeddings, in order of decreasing variance.

    Args:
        network: A model from `line_net` with two or more participants.
        params: The trained parameters of `network`.

    Raises:
        InputError: If `network` is not such a model, or `params` does not match its shapes.
    """
    settings = getattr(getattr(network, "training", None), "settings", {})
    if settings.get("network") != "line_net" or len(settings["participants"]) < 2:
        raise InputError("network must be a line_net with two or more participants.")
    params = as_arrays(params)
    parameter_shapes = {name: leaf.shape for name, leaf in flatten_by_name(params).items()}
    if parameter_shapes != get_parameter_shapes(network):
        raise InputError("params does not have the names and shapes of the weights of network.")
    layers = LineLayers(
        settings["width"], settings["rounds"], uses_previous_moves=settings["previous"]
    )
    trained_embeddings = params["people"]
    mean_embedding = trained_embeddings.mean(axis=0)
    variances, principal_axes = np.linalg.eigh(np.cov(trained_embeddings.T))
    # One row per axis, scaled by its standard deviation. `eigh` sorts in increasing order.
    scaled_axes = (principal_axes * variances.clip(min=0) ** 0.5).T[::-1]

    def compute_log_probs(
        free_params: PyTree, position: Position, state: None = None
    ) -> Float[Array, " 36"]:
        embedding = mean_embedding + jnp.asarray(free_params["embedding"]) @ scaled_axes
        return _compute_ensemble_log_probs(layers, params["members"], position, embedding)

    def check_inputs(free_params: PyTree, positions: Position | None) -> None:
        boards.check_positions(positions)
        check_known_names(free_params, ["embedding"])

    return Model(
        spec={"embedding": Param((0.0,) * EMBEDDING_SIZE, prior=Normal(0, 1))},
        log_probs=compute_log_probs,
        legal=boards.legal_moves,
        check=check_inputs,
        prepare=boards.add_history if settings.get("history") else None,
        starts=1,
    )
