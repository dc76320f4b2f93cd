"""A network with its weights, and the policy that plays it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig, ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax.game import Game, State, check_is_game, describe_game, levels_of, observation_shape
from policy_jax.nn import protocol, transfer
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.one_token import MLP, ConvolutionalNetwork
from policy_jax.nn.precision import Precision, compute_dtype
from policy_jax.nn.transformer import Transformer
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, root_key


@dataclass(frozen=True, eq=False)
class Model:
    """A network and its weights.

    Attributes:
        variables: the trained `params`, and the game's `tables`.
        network: a user's own module, which `spec.network` names; None for the one that `spec.config` describes.
    """

    spec: ModelSpec
    variables: dict[str, PyTree]
    network: nn.Module | None = None

    def __post_init__(self) -> None:
        check_same_network(self.spec, self.network)

    @property
    def weight_count(self) -> int:
        """Trained weights only, without the tables."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))

    def decoder(self, precision: Precision = "float32", remat: bool = False, training: bool = False) -> Decoder:
        """For sampling and scoring actions with `variables`, inside your own `jit`."""
        config, dtype = self.spec.config, compute_dtype(precision)
        module = built_in_network(config) if self.network is None else self.network
        if remat:
            if "remat" not in protocol.fields_of(module):
                raise UserError(f"remat has no effect on {type(module).__name__}, which has no `remat` field")
            module = module.clone(remat=True)
        network = module.clone(dtype=dtype) if self.network is None else protocol.UserNetwork(module, config, dtype)
        return Decoder(network, self.spec.grammar, config.observation_shape, training, config.memory)

    @property
    def tokens_per_sample(self) -> int:
        """The positions that one observation and its action take up, by which batches are split to fit memory."""
        return self.spec.config.state_tokens + self.spec.grammar.length

    @property
    def cpu_envs(self) -> int:
        return 256 if self.spec.config.hidden_dim <= 256 else 32

    def first_logits(
        self, variables: PyTree, observations: Float[Array, "batch ..."], precision: Precision = "float32"
    ) -> Float[Array, "batch vocabulary"]:
        return self.decoder(precision).first(variables, observations).logits[:, 0]

    def for_game(self, game: Game) -> "Model":
        """The same weights with this game's tables. A game that the inputs or the tokens do not fit is refused."""
        spec, tables = transfer.fitted(self.spec, self.variables["tables"], game)
        if spec.config != self.spec.config and not _fits(self.variables["params"], spec.config, tables, self.network):
            old, new = (list(config.observation_shape) for config in (self.spec.config, spec.config))
            cause = f"reads observations of shape {old}, not {new}" if old != new else "has other inputs or tokens"
            raise UserError(f"{spec.source} cannot play this game: it {cause}")
        return Model(spec, self.variables | {"tables": tables}, self.network)

    def after_training_in(self, game: Game) -> "Model":
        """With this game's fixed levels, such as its mazes, added to those that it has trained on."""
        return replace(self, spec=transfer.with_levels(self.spec, game, levels_of(game)))

    def with_memory(self, width: int, seed: int = 0) -> "Model":
        """A built-in network with a new GRU. That adds nothing until it has learned, so the network plays as before."""
        config = self.spec.config.model_copy(update={"memory": width})
        gru = initial_params(config, self.variables["tables"], root_key(seed, Purpose.OPTIMISER))["memory"]
        gru = gru | {"recall": jax.tree.map(jnp.zeros_like, gru["recall"])}
        variables = self.variables | {"params": self.variables["params"] | {"memory": gru}}
        return replace(self, spec=replace(self.spec, config=config), variables=variables)

    def playing_by(self, sampling: Sampling) -> "Model":
        """The same weights, which now play in this way by default."""
        return replace(self, spec=replace(self.spec, config=self.spec.config.model_copy(update=asdict(sampling))))

    def policy(
        self, game: Game, sampling: Sampling | None = None, name: str | None = None, precision: Precision = "float32"
    ) -> Policy:
        """The policy that plays this model in a game, which may have other rules than it was trained under."""
        name = name or ("transformer" if self.network is None else type(self.network).__name__)
        sampling, spec = sampling or self.spec.config.sampling(), replace(self.spec, source=name)
        model = replace(self, spec=spec).for_game(game)
        player = NetworkPlayer(model.decoder(precision), sampling)
        return Policy(
            Partial(player, game),
            model.variables,
            name,
            "observation",
            model.cpu_envs,
            game=game,
            settings=asdict(sampling) | {"precision": precision},
            build=partial(self.policy, sampling=sampling, name=name, precision=precision),
            transfer=tuple(transfer.changed_rules(spec, game).values()),
            trained_on=transfer.levels_trained_on(spec, game),
            initial_memory=Partial(Decoder.initial_memory, player.decoder) if player.decoder.has_memory else None,
        )


@dataclass(frozen=True)
class NetworkPlayer:
    """The function in a network's `Policy.act`, which is how `explain` finds the network."""

    decoder: Decoder
    sampling: Sampling

    def __call__(
        self, game: Game, variables: PyTree, states: State, keys: Key[Array, " games"], memory: PyTree = None
    ) -> Any:
        agent = Agent(game, self.decoder, variables, memory)
        actions = agent.sample(states, keys, self.sampling).tokens
        return (actions, agent.after(states).memory) if self.decoder.has_memory else actions


def built_in_network(config: ModelConfig) -> nn.Module:
    return _BUILDERS[config.type](config)


_BUILDERS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "transformer": Transformer,
    "mlp": lambda config: MLP(config.vocab_size, config.widths, config.dropout, config.cursor),
    "convolution": lambda config: ConvolutionalNetwork(
        config.vocab_size, config.conv_channels, config.hidden_dim, config.dropout
    ),
}


def check_same_network(spec: ModelSpec, network: nn.Module | None) -> None:
    given = None if network is None else protocol.describe(network)
    if given == spec.network:
        return
    if given is None:
        raise UserError(
            f"{spec.source} holds the weights of {spec.network}, and loading never imports code: "
            "give that module as network= in Python"
        )
    stored = spec.network or f"the built-in {spec.config.type} network"
    raise UserError(f"{spec.source} holds the weights of {stored}, not of {given}")


@jax.jit(static_argnames=("config", "network"))
def initial_params(
    config: ModelConfig, tables: PyTree, key: Key[Array, ""], network: nn.Module | None = None
) -> PyTree:
    if network is not None:
        return protocol.initial_params(network, config, key)
    observations = jnp.zeros((1, *config.observation_shape), jnp.float32)
    tokens = jnp.zeros((1, config.max_program_length), jnp.int32)
    inputs = observations, tokens, jnp.zeros((1, config.memory), jnp.float32) if config.memory else None
    _, variables = built_in_network(config).apply({"tables": tables}, *inputs, rngs=key, mutable="params")
    return variables["params"]


def _fits(params: PyTree, config: ModelConfig, tables: PyTree, network: nn.Module | None) -> bool:
    wanted = jax.eval_shape(partial(initial_params, config, network=network), tables, jax.random.key(0))
    return jax.tree.map(jnp.shape, wanted) == jax.tree.map(jnp.shape, params)


def new_model(game: Game, config: ModelConfig | None = None, seed: int = 0, network: nn.Module | None = None) -> Model:
    """Random weights for a game. `network`, a Flax module that follows `nn.protocol`, replaces `config`."""
    check_is_game(game)
    config = (config or ModelConfig()) if network is None else ModelConfig(cursor=False)
    features = game.features()
    features = features.for_network(config.reads_cursor or features.masks_actions)
    config = config.for_game(observation_shape(game), game.grammar, features.tables, features.segments)

    description = None
    if network is not None:
        network = protocol.hashable(network)
        protocol.check_network(network, config)
        description = protocol.describe(network)
    key = root_key(seed, Purpose.OPTIMISER)
    params = initial_params(config, features.tables, key, network)
    spec = ModelSpec(config, game.grammar, describe_game(game), features.constants, network=description, trained_on=())
    return Model(spec, {"params": params, "tables": features.tables}, network)
