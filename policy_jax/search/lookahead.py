"""A network that searches before it acts, as a policy."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.game import Game, SearchConfig, State
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.nn.transfer import changed_rules, levels_trained_on
from policy_jax.policy import Policy, Sight
from policy_jax.search.gumbel import gumbel_search
from policy_jax.search.sampled import sampled_search
from policy_jax.search.simulator import Simulator, check_can_search
from policy_jax.wrappers import Wrapper


@dataclass(frozen=True)
class _Revealing(Wrapper):
    """The game, with an observation that shows part of the hidden state."""

    reveal: Callable[[State], Float[Array, "..."]]

    def observe(self, state: State) -> Float[Array, "..."]:
        return self.reveal(state)


@dataclass(frozen=True)
class _Search:
    """Equal searches share a compiled program. `observe` replaces the game's own."""

    decoder: Decoder
    reward: tuple[tuple[str, float], ...]
    settings: SearchConfig
    sampling: Sampling
    observe: Callable[[State], Float[Array, "..."]] | None

    def __call__(
        self, game: Game, variables: PyTree, states: State, keys: Key[Array, " games"], k: int
    ) -> Int[Array, "games k length"]:
        agent = Agent(_Revealing(game, self.observe) if self.observe else game, self.decoder, variables)
        weights = dict(self.reward)
        discount = weights.pop("discount", 1.0)
        simulator = Simulator(agent, weights, discount, self.settings)
        if game.grammar.length == 1:
            logits, legal, _ = gumbel_search(simulator, states, keys)
            worth = jnp.where(legal, logits, -jnp.inf)
            actions = jax.lax.broadcasted_iota(jnp.int32, (*worth.shape, 1), 1)
        else:
            actions, worth = sampled_search(simulator, self.sampling, states, keys)
        if k > actions.shape[1]:
            raise UserError(f"this search compares {actions.shape[1]} actions, so it cannot give its best {k}")
        worth, best = jax.lax.top_k(worth, k)
        best = jnp.where(worth > -jnp.inf, best, best[:, :1])  # fewer than k are legal
        return jnp.take_along_axis(actions, best[..., None], 1)


def with_lookahead(
    model: Model, game: Game, settings: SearchConfig, sampling: Sampling, name: str, precision: Precision
) -> Policy:
    check_can_search(model.decoder())
    build = partial(with_lookahead, model, settings=settings, sampling=sampling, name=name, precision=precision)
    trained = replace(model.spec, source=name)
    model = replace(model, spec=trained).for_game(game)
    variables, observe = model.variables, None
    if settings.privileged_features and "encounters" in variables["tables"]:  # they stand in for one maze's tables
        tables, observe = settings.privileged_features(game.rules)
        variables = variables | {"tables": variables["tables"] | tables}
    reward = model.spec.reward or {"won": 1.0}  # a new or evolved network was trained on none
    search = _Search(model.decoder(precision), tuple(reward.items()), settings, sampling, observe)
    side_by_side = settings.futures if game.grammar.length == 1 else settings.candidates
    envs = max(1, model.cpu_envs // side_by_side)
    sees: Sight = "observation" if settings.blind else "state"
    given = asdict(sampling) | {"precision": precision}
    origin = {"transfer": tuple(changed_rules(trained, game).values()), "trained_on": levels_trained_on(trained, game)}
    return Policy.from_search(
        Partial(search, game), variables, name, envs, sees, game=game, settings=given, build=build, **origin
    )
