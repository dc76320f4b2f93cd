"""A network that tries its own suggestions in the simulator before it picks one."""

from dataclasses import asdict
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.batching import take
from policy_jax.evaluation.episodes import EpisodeState, Turn, play_turns, recording
from policy_jax.game import Game, PrivilegedFeatures, SearchConfig, State, check_made_for
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.policy import Policy, Sight
from policy_jax.rewards import shaped_reward


class _Search:
    def __init__(
        self, model: Model, game: Game, settings: SearchConfig, sampling: Sampling, precision: Precision
    ) -> None:
        self.game, self.settings, self.sampling = game, settings, sampling
        self.decoder = model.decoder(precision)

        sight = PrivilegedFeatures(model.variables["tables"], game.observe)
        if settings.privileged_features and sight.tables:  # a network without a cursor has no use for them
            sight = settings.privileged_features(game.rules)
        self.variables = model.variables | {"tables": sight.tables}
        self.observe = jax.vmap(sight.observe)

        weights = dict(model.spec.reward)
        self.discount = weights.pop("discount", 1.0)
        self.reward = partial(shaped_reward, game, weights)

    def candidates(
        self, variables: PyTree, states: State, keys: Key[Array, " games"]
    ) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
        """Actions and their log-probabilities."""
        decoder, count = self.decoder, self.settings.candidates
        observations = self.observe(states)
        if decoder.grammar.length == 1:
            first = decoder.first(variables, observations)
            log_probabilities = jax.nn.log_softmax(first.logits[:, 0], where=first.legal[:, 0])
            log_probabilities, tokens = jax.lax.top_k(log_probabilities, min(count, decoder.grammar.vocabulary))
            return tokens[..., None], log_probabilities
        keys = jax.vmap(partial(jax.random.split, num=count))(keys)
        decoded = decoder.sample(variables, observations.repeat(count, 0), keys.ravel(), self.sampling)
        log_probabilities = (decoded.log_probabilities * decoder.is_live(decoded.tokens)).sum(-1)
        return decoded.tokens.reshape(*keys.shape, -1), log_probabilities.reshape(keys.shape)

    def simulate(self, state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> tuple[Array, State, Array]:
        """The mean reward, the best and worst futures, and the shares of those two that give the same mean."""
        futures = self.settings.futures

        def future(keys: Key[Array, "2"]) -> tuple[Array, State]:
            before = self.game.imagine(state, keys[0]) if self.settings.blind else state
            after = self.game.step(before, action, keys[1])
            return self.reward(before, after), after

        rewards, afters = jax.vmap(future)(jax.random.split(key, (futures, 2)))
        best = rewards.argmax()
        worst = futures - 1 - rewards[::-1].argmin()  # the last of equals, so that a tie gives two futures
        ranked = jnp.stack([best, worst])
        spread = rewards.max() - rewards.min()
        bad_luck = jnp.where(spread > 0, (rewards.max() - rewards.mean()) / spread, 0.5)
        shares = jnp.stack([1 - bad_luck, bad_luck]) if futures > 1 else jnp.ones(1, jnp.float32)
        return rewards.mean(), take(afters, ranked[: len(shares)]), shares

    def play_on(self, variables: PyTree, states: State, keys: Key[Array, " futures"]) -> Float[Array, " futures"]:
        """The rewards of the network's greedy play for `depth` turns, and then the value head's word on the rest."""
        depth = self.settings.depth

        def greedy(_: None, episodes: EpisodeState, keys: Key[Array, " futures"]) -> tuple[Array, None]:
            decoded = self.decoder.sample(variables, self.observe(episodes.state), keys, Sampling(temperature=0))
            return decoded.tokens, None

        def discounted_reward(turn: Turn) -> Float[Array, " futures"]:
            rewards = jax.vmap(self.reward)(turn.before.state, turn.after.state)
            return jnp.float32(self.discount) ** turn.before.turn * rewards

        rewards = jnp.zeros((0, 1), jnp.float32)
        if depth:
            episodes = EpisodeState(states, keys, jnp.zeros(len(keys), jnp.int32))
            _, episodes, rewards = play_turns(self.game, greedy, recording(discounted_reward), episodes, depth)
            states = episodes.state
        values = self.decoder.first(variables, self.observe(states)).values[:, 0]
        return rewards.sum(0) + jnp.where(states.terminated, 0, self.discount**depth * values)

    def propose(
        self, variables: PyTree, states: State, keys: Key[Array, " games"], k: int
    ) -> Int[Array, "games k length"]:
        sample_keys, future_keys, later_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
        actions, log_probabilities = self.candidates(variables, states, sample_keys)
        if k > actions.shape[1]:
            raise UserError(f"this search compares {actions.shape[1]} actions, so it cannot give its best {k}")

        # A game's candidates all meet the same futures, so that luck does not decide between them.
        rewards, afters, shares = jax.vmap(jax.vmap(self.simulate, (None, 0, None)))(states, actions, future_keys)
        afters = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), afters)
        values = self.play_on(variables, afters, later_keys.repeat(shares[0].size)).reshape(shares.shape)
        worth = rewards + self.discount * (shares * values).sum(-1) + self.settings.prior_weight * log_probabilities

        worth, best = jax.lax.top_k(jnp.where(log_probabilities > -jnp.inf, jnp.nan_to_num(worth), -jnp.inf), k)
        best = jnp.where(worth > -jnp.inf, best, best[:, :1])  # fewer than k are legal
        return jnp.take_along_axis(actions, best[..., None], 1)


def with_lookahead(
    model: Model, game: Game, settings: SearchConfig, sampling: Sampling, name: str, precision: Precision
) -> Policy:
    check_made_for(model.spec.game, game, name)
    search = _Search(model, game, settings, sampling, precision)
    envs = max(1, model.cpu_envs // settings.candidates)
    sees: Sight = "observation" if settings.blind else "state"
    given = asdict(sampling) | {"precision": precision}
    return Policy.from_search(search.propose, search.variables, name, envs, sees, game=game, settings=given)
