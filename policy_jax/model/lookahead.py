"""A network that tries its own suggestions in the simulator before it picks one."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_pi.errors import UserError
from mousehive_pi.sampling import Sampling
from policy_jax.batching import take
from policy_jax.game import Game, Lookahead, Policy, State
from policy_jax.model.decoding import Decoder
from policy_jax.model.model import Model, check_same_game
from policy_jax.training.rewards import shaped_reward


def _candidates(
    decoder: Decoder,
    search: Lookahead,
    sampling: Sampling,
    variables: PyTree,
    observations: Array,
    keys: Key[Array, " games"],
) -> tuple[Int[Array, "games k length"], Float[Array, "games k"]]:
    """Actions and their log-probabilities."""
    if decoder.grammar.length == 1:
        first = decoder.first(variables, observations)
        log_probabilities = jax.nn.log_softmax(first.logits[:, 0], where=first.legal[:, 0])
        return jnp.indices(log_probabilities.shape)[1][..., None], log_probabilities
    keys = jax.vmap(partial(jax.random.split, num=search.candidates))(keys)
    decoded = decoder.sample(variables, observations.repeat(search.candidates, 0), keys.ravel(), sampling)
    log_probabilities = (decoded.log_probabilities * decoder.is_live(decoded.tokens)).sum(-1)
    return decoded.tokens.reshape(*keys.shape, -1), log_probabilities.reshape(keys.shape)


def _propose(
    game: Game,
    decoder: Decoder,
    search: Lookahead,
    sampling: Sampling,
    reward: dict[str, float],
    variables: PyTree,
    states: State,
    keys: Key[Array, " games"],
    k: int,
) -> Int[Array, "games k length"]:
    sample_keys, future_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    actions, log_probabilities = _candidates(
        decoder, search, sampling, variables, jax.vmap(game.observe)(states), sample_keys
    )
    if k > actions.shape[1]:
        raise UserError(f"this search compares {actions.shape[1]} actions, so it cannot give its best {k}")
    weights = {name: weight for name, weight in reward.items() if name != "discount"}

    def simulate(state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> tuple[Array, State, Array]:
        """The mean reward, the best and worst futures, and the shares of those two that give the same mean."""

        def future(keys: Key[Array, "2"]) -> tuple[Array, State]:
            before = game.imagine(state, keys[0]) if search.blind else state
            after = game.step(before, action, keys[1])
            return shaped_reward(game, weights, before, after), after

        rewards, afters = jax.vmap(future)(jax.random.split(key, (search.futures, 2)))
        ranked = jnp.stack([rewards.argmax(), search.futures - 1 - rewards[::-1].argmin()])
        spread = rewards.max() - rewards.min()
        bad_luck = jnp.where(spread > 0, (rewards.max() - rewards.mean()) / spread, 0.5)
        return rewards.mean(), take(afters, ranked), jnp.stack([1 - bad_luck, bad_luck])

    # A game's candidates all meet the same futures, so that luck does not decide between them.
    rewards, afters, shares = jax.vmap(jax.vmap(simulate, (None, 0, None)))(states, actions, future_keys)
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), afters)
    values = decoder.first(variables, jax.vmap(game.observe)(flat)).values[:, 0] * ~flat.terminated
    worth = rewards + reward.get("discount", 1.0) * (shares * values.reshape(shares.shape)).sum(-1)
    worth = jnp.where(log_probabilities > -jnp.inf, jnp.nan_to_num(worth + search.trust * log_probabilities), -jnp.inf)
    best = jax.lax.top_k(worth, k)[1]
    best = jnp.where(jnp.take_along_axis(worth, best, 1) > -jnp.inf, best, best[:, :1])  # too few are legal
    return jnp.take_along_axis(actions, best[..., None], 1)


def with_lookahead(
    model: Model, game: Game, search: Lookahead, sampling: Sampling, name: str = "transformer+search"
) -> Policy:
    check_same_game(model.spec, game, name)
    propose = partial(_propose, game, model.decoder(), search, sampling, model.spec.reward)
    lanes = max(1, model.cpu_lanes // search.candidates)
    return Policy.from_search(propose, model.variables, name, lanes, "observation" if search.blind else "state")
