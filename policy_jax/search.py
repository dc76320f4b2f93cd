"""Networks that look ahead, with the game as their model.

Actions of one token get mctx's Gumbel search (Danihelka et al., 2022). Its trees are deterministic, so each of a game's
trees fixes one guess at what is hidden and one run of dice. Actions of several tokens are too many for a tree, so a few
are sampled from the network, and each is simulated.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree, UInt32

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.batching import take
from policy_jax.checks import typed_keys
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, play_turns, recording
from policy_jax.game import Game, SearchConfig, State
from policy_jax.nn.agent import Agent
from policy_jax.nn.decoding import MASKED, Decoder, Prediction
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.nn.transfer import changed_rules, levels_trained_on
from policy_jax.policy import Policy, Sight
from policy_jax.rewards import shaped_reward
from policy_jax.wrappers import Wrapper

VISITS_OFFSET = 50  # the paper's c_visit: values weigh more against the prior as visits grow past this
SMALLEST_PRIOR_WEIGHT = 1e-4
FUTURES_PER_GROUP = 16


def check_can_search(decoder: Decoder) -> None:
    if decoder.has_memory:
        raise UserError("a network with memory cannot search, since a search keeps no memory for each of its futures")


@dataclass(frozen=True, eq=False)
class Simulator:
    """Futures of a game, and a network's word on them in the terms that it was trained on.

    It is made inside `jit`, since the game and the weights may be traced.

    Attributes:
        weights, discount: of the reward that the value head predicts.
    """

    agent: Agent
    weights: dict[str, float]
    discount: Float[ArrayLike, ""]
    settings: SearchConfig

    def guess(self, state: State, key: Key[Array, ""]) -> State:
        """The state that one future starts from."""
        return self.agent.game.imagine(state, key) if self.settings.blind else state

    def reward(self, before: State, after: State) -> Float[Array, ""]:
        return shaped_reward(self.agent.game, self.weights, before, after)

    def step(self, state: State, action: Int[Array, " tokens"], key: Key[Array, ""]) -> tuple[Float[Array, ""], State]:
        after = self.agent.game.step(state, action, key)
        return self.reward(state, after), after

    def future(self, state: State, action: Int[Array, " tokens"], keys: Key[Array, "2"]) -> tuple[Array, State]:
        """The reward and the next state, from a key for what is hidden and one for the game's draws."""
        return self.step(self.guess(state, keys[0]), action, keys[1])

    def play_on(self, states: State, keys: Key[Array, " futures"]) -> Float[Array, " futures"]:
        """The rewards of the network's greedy play for `depth` turns, and then the value head's word on the rest."""
        agent, depth, discount = self.agent, self.settings.depth, jnp.float32(self.discount)

        def greedy(_: None, episodes: EpisodeState, keys: Key[Array, " futures"]) -> Decision:
            return Decision(agent.sample(episodes.state, keys, Sampling(temperature=0)).tokens)

        def discounted_reward(turn: Turn) -> Float[Array, " futures"]:
            return discount**turn.before.turn * jax.vmap(self.reward)(turn.before.state, turn.after.state)

        rewards = jnp.zeros((0, 1), jnp.float32)
        if depth:
            episodes = EpisodeState(states, keys, jnp.zeros(len(keys), jnp.int32))
            _, episodes, rewards = play_turns(agent.game, greedy, recording(discounted_reward), episodes, depth)
            states = episodes.state
        values = agent.predict(states).values[:, 0]
        return rewards.sum(0) + jnp.where(states.terminated, 0, discount**depth * values)


class Futures(NamedTuple):
    """What an action may lead to.

    Attributes:
        reward: the mean over all the futures.
        states: one future with a high reward and one with a low, which stand for the rest when values are wanted.
        shares: how many of the futures each of those stands for.
    """

    reward: Float[Array, ""]
    states: State
    shares: Float[Array, " 2"]


def sample_futures(
    future: Callable[[Key[Array, "2"]], tuple[Array, State]], count: int, key: Key[Array, ""]
) -> Futures:
    """Stratified sampling: a rare catch gets its true weight, at the cost of two values and not of `count`.

    `future` takes a key for what is hidden and one for the game's draws, and gives a reward and the next state.
    """
    rewards, states = jax.vmap(future)(jax.random.split(key, (count, 2)))
    is_low = rewards < (rewards.max() + rewards.min()) / 2
    low_share = jnp.where(is_low.any(), is_low.mean(dtype=jnp.float32), 0.5)
    # The first high one and the last low one, so that equal rewards still give two futures.
    chosen = jnp.stack([is_low.argmin(), count - 1 - is_low[::-1].argmax()])
    return Futures(rewards.mean(), take(states, chosen), jnp.stack([1 - low_share, low_share]))


class _Node(NamedTuple):
    """A child's key follows from its parent's alone, so all actions meet the same dice, and luck favours none."""

    state: State
    key: UInt32[Array, "trees 2"]


class Improved(NamedTuple):
    """The search's policy, which is the network's with the actions' values added, and the network's own value."""

    logits: Float[Array, "games vocabulary"]
    legal: Bool[Array, "games vocabulary"]
    values: Float[Array, " games"]


def _prior_logits(prediction: Prediction) -> Float[Array, "batch vocabulary"]:
    return jnp.where(prediction.legal, jnp.nan_to_num(prediction.logits), MASKED)[:, 0]


def _expand(
    simulator: Simulator, _: None, __: Key[Array, ""], actions: Int[Array, " trees"], nodes: _Node
) -> tuple[mctx.RecurrentFnOutput, _Node]:
    dice, later_dice, keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(typed_keys(nodes.key))
    rewards, states = jax.vmap(simulator.step)(nodes.state, actions[:, None], dice)
    prediction = simulator.agent.predict(states)
    values = simulator.play_on(states, later_dice) if simulator.settings.depth else prediction.values[:, 0]
    output = mctx.RecurrentFnOutput(
        reward=rewards,
        discount=jnp.where(states.terminated, 0, jnp.float32(simulator.discount)),
        prior_logits=_prior_logits(prediction),
        value=jnp.where(states.terminated, 0, values),
    )
    return output, _Node(states, jax.random.key_data(keys))


def _search_one_game(
    simulator: Simulator, noise: float, state: State, prior: PyTree, key: Key[Array, ""]
) -> Float[Array, " vocabulary"]:
    """mctx draws a whole batch from one key, so its batch is one game's trees: other games then change nothing."""
    settings, trees = simulator.settings, simulator.settings.futures
    guess_key, dice_key, noise_key = jax.random.split(key, 3)
    guesses = jax.vmap(simulator.guess, (None, 0))(state, jax.random.split(guess_key, trees))
    nodes = _Node(guesses, jax.random.key_data(jax.random.split(dice_key, trees)))
    logits, legal, values = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (trees, *leaf.shape)), prior)
    # Values keep the reward's own scale. Stretched to 0..1, as by default, their noise outvotes a good prior.
    scaled_values = partial(
        mctx.qtransform_completed_by_mix_value,
        value_scale=1 / (VISITS_OFFSET * jnp.maximum(settings.prior_weight, SMALLEST_PRIOR_WEIGHT)),
        maxvisit_init=VISITS_OFFSET,
        rescale_values=False,
    )
    tree = mctx.gumbel_muzero_policy(
        None,
        noise_key,
        mctx.RootFnOutput(prior_logits=logits, value=values, embedding=nodes),
        partial(_expand, simulator),
        settings.simulations,
        invalid_actions=~legal,
        qtransform=scaled_values,
        max_num_considered_actions=min(settings.candidates, logits.shape[-1]),
        gumbel_scale=noise,
    ).search_tree
    return (logits + jax.vmap(scaled_values, (0, None))(tree, tree.ROOT_INDEX)).mean(0)


def gumbel_search(simulator: Simulator, states: State, keys: Key[Array, " games"], noise: float = 0.0) -> Improved:
    """With no `noise` it tries the likeliest actions. With 1 it samples those that it tries, as training should."""
    prediction = simulator.agent.predict(states)
    prior = _prior_logits(prediction), prediction.legal[:, 0], prediction.values[:, 0]
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):  # mctx is written for JAX's defaults
        logits = jax.vmap(partial(_search_one_game, simulator, noise))(states, prior, keys)
    return Improved(jnp.nan_to_num(logits), *prior[1:])


def _candidates(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions and their log-probabilities. The first is greedy, so that the others may be drawn boldly."""
    agent, count = simulator.agent, simulator.settings.candidates
    states = jax.tree.map(lambda leaf: leaf.repeat(count, 0), states)
    keys = jax.vmap(partial(jax.random.split, num=count))(keys)
    is_first = jnp.arange(keys.size) % count == 0
    decoded = agent.sample(states, keys.ravel(), sampling, is_first)
    log_probabilities = (decoded.log_probabilities * agent.is_live(decoded.tokens)).sum(-1)
    return decoded.tokens.reshape(*keys.shape, -1), log_probabilities.reshape(keys.shape)


def _simulate(simulator: Simulator, state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> Futures:
    """In groups, of each of which the value head will judge two."""
    future = partial(simulator.future, state, action)
    groups = max(simulator.settings.futures // FUTURES_PER_GROUP, 1)
    sample = partial(sample_futures, future, simulator.settings.futures // groups)
    return jax.vmap(sample)(jax.random.split(key, groups))


def sampled_search(
    simulator: Simulator, sampling: Sampling, states: State, keys: Key[Array, " games"]
) -> tuple[Int[Array, "games n length"], Float[Array, "games n"]]:
    """Actions, and what each is worth."""
    sample_keys, future_keys, later_keys = jax.vmap(partial(jax.random.split, num=3), out_axes=1)(keys)
    actions, log_probabilities = _candidates(simulator, sampling, states, sample_keys)

    # A game's candidates all meet the same futures, so that luck does not decide between them.
    simulate = jax.vmap(jax.vmap(partial(_simulate, simulator), (None, 0, None)))
    rewards, afters, shares = simulate(states, actions, future_keys)
    afters = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[4:]), afters)
    values = simulator.play_on(afters, later_keys.repeat(shares[0].size)).reshape(shares.shape)
    worth = (rewards + simulator.discount * (shares * values).sum(-1)).mean(-1)
    return actions, jnp.nan_to_num(worth + simulator.settings.prior_weight * log_probabilities)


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
