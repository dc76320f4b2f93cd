"""A network with its weights, and the policy that plays it."""

from dataclasses import asdict, dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.model_spec import ModelConfig, ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax.game import Features, Game, State, check_made_for, describe_game, observation_shape
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.network import Network
from policy_jax.nn.precision import Precision, compute_dtype
from policy_jax.policy import Act, Policy
from policy_jax.randomness import Purpose, root_key


@dataclass(frozen=True, eq=False)
class Model:
    """`variables` holds the trained `params` and the game's `tables`."""

    spec: ModelSpec
    variables: dict[str, PyTree]

    @property
    def weight_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))

    def decoder(self, precision: Precision = "float32", remat: bool = False, training: bool = False) -> Decoder:
        return Decoder(Network(self.spec.config, compute_dtype(precision), remat, training), self.spec.grammar)

    @property
    def cpu_lanes(self) -> int:
        return 256 if self.spec.config.hidden_dim <= 256 else 32

    def first_logits(
        self, variables: PyTree, observations: Float[Array, "batch ..."], precision: Precision = "float32"
    ) -> Float[Array, "batch vocabulary"]:
        return self.decoder(precision).first(variables, observations).logits[:, 0]

    def policy(
        self, game: Game, sampling: Sampling | None = None, name: str = "transformer", precision: Precision = "float32"
    ) -> Policy:
        check_made_for(self.spec.game, game, name)
        sampling = sampling or Sampling()
        act = _player(game, self.decoder(precision), sampling)
        settings = asdict(sampling) | {"precision": precision}
        return Policy(act, self.variables, name, "observation", self.cpu_lanes, game=game, settings=settings)


@lru_cache(maxsize=32)
def _player(game: Game, decoder: Decoder, sampling: Sampling) -> Act:
    def act(variables: PyTree, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
        return decoder.sample(variables, jax.vmap(game.observe)(states), keys, sampling).tokens

    return act


def initial_params(config: ModelConfig, tables: PyTree, key: Key[Array, ""]) -> PyTree:
    observations = jnp.zeros((1, *config.observation_shape), jnp.float32)
    actions = jnp.zeros((1, config.max_program_length), jnp.int32)
    return Network(config).apply({"tables": tables}, observations, actions, rngs=key, mutable="params")[1]["params"]


def new_model(game: Game, config: ModelConfig | None = None, seed: int = 0) -> Model:
    """Random weights for a game."""
    config, features = config or ModelConfig(), game.features()
    if not (config.cursor or features.masks_actions):
        features = Features({})
    config = config.for_game(observation_shape(game), game.grammar, features.tables)
    params = jax.jit(initial_params, static_argnums=0)(config, features.tables, root_key(seed, Purpose.OPTIMISER))
    spec = ModelSpec(config, game.grammar, describe_game(game), features.constants)
    return Model(spec, {"params": params, "tables": features.tables})
