"""What a reinforcement algorithm is, and the tools that the trainer hands it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.batching import select, take
from policy_jax.devices import AXIS
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, new_episodes, play_turns
from policy_jax.game import Game, State
from policy_jax.nn.agent import Agent
from policy_jax.randomness import game_key
from policy_jax.rewards import shaped_reward
from policy_jax.training.gradients import Descent, Metrics, Totals, TrainState, means_of, totals_of
from policy_jax.training.settings import ReinforcementSettings


class Algorithm(ABC):
    """A learning rule. Its methods are pure, and are written for one seed, as if on one device.

    Its attributes are its settings. Floats among them are traced, so that another value compiles nothing.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, lambda algorithm: ([dict(vars(algorithm))], None), cls._from_attributes)

    @classmethod
    def _from_attributes(cls, _: None, children: list[dict[str, Any]]) -> Self:
        algorithm = object.__new__(cls)
        vars(algorithm).update(children[0])
        return algorithm

    def init(self, learner: "Learner", state: TrainState) -> PyTree:
        """The arrays that the algorithm keeps from step to step, which it finds as `state.own`. By default, none."""
        return None

    @abstractmethod
    def update(self, learner: "Learner", state: TrainState, key: Key[Array, ""]) -> tuple[TrainState, Metrics]:
        """One step of training. Returns the new state, and numbers to log, among them `loss`."""


class Turns(NamedTuple):
    """What `Learner.collect` played. Each array has a row for each env, and a column for each turn.

    Attributes:
        extras: what `act` gave beside its actions. By default that is the `Decoded` from `agent.sample`.
        rewards: by the config's `reward`.
        next_state: after the action, before any new game begins.
        ended: whether the episode ended in this turn, by its rules or by a cut-off.
        memory: the network's, before the turn.
    """

    state: State
    actions: Int[Array, "envs turns length"]
    extras: PyTree
    rewards: Float[Array, "envs turns"]
    next_state: State
    ended: Bool[Array, "envs turns"]
    memory: PyTree


class Games(NamedTuple):
    """The games in play. Env `e` plays episodes `e`, `e + lanes`, and so on."""

    number: Int[Array, " envs"]
    state: State
    turn: Int[Array, " envs"]
    memory: PyTree


Act: TypeAlias = Callable[[Agent, State, Key[Array, " envs"]], tuple[Int[Array, "envs length"], PyTree]]
Loss: TypeAlias = Callable[[Agent, Turns, PyTree], dict[str, Array]]


def _sampling(agent: Agent, states: State, keys: Key[Array, " envs"]) -> tuple[Array, PyTree]:
    decoded = agent.sample(states, keys)
    return decoded.tokens, decoded


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Learner:
    """Plays and learns for an `Algorithm`, on every device. It also carries a network's memory.

    Give the functions that it takes their arrays with `functools.partial`, which sends those to each device.

    Attributes:
        step, steps: how many steps of the stage are done, and how many it has.
        root: names the family of games that this seed trains on.
    """

    game: Game
    descent: Descent
    step: Int[Array, ""]
    steps: Int[Array, ""]
    default_warm_up: Int[Array, ""]
    root: Key[Array, ""]

    @property
    def settings(self) -> ReinforcementSettings:
        """The config's `reinforcement` keys. Its floats are traced."""
        return self.descent.settings

    @property
    def warm_up(self) -> Int[Array, ""]:
        """For this many steps the value head is not to be trusted, since it learned another reward."""
        given = self.settings.value_warm_up
        return self.default_warm_up if given is None else jnp.int32(given)

    def reward(self, before: State, after: State) -> Float[Array, " envs"]:
        """The config's reward for a turn of each game in a batch."""
        return jax.vmap(partial(shaped_reward, self.game, self.settings.reward))(before, after)

    def _agent(self, variables: PyTree) -> Agent:
        return Agent(self.game, self.descent.decoder, variables)

    def map(self, work: Callable[[Agent, PyTree], PyTree], params: PyTree, rows: PyTree) -> PyTree:
        """`work(agent, rows)`, where each device takes its own envs. Both `rows` and the result have one for each."""
        return self.descent.on_each_device(partial(self._with_agent, work), params, rows, P(AXIS))

    def _with_agent(self, work: Callable[[Agent, PyTree], PyTree], variables: PyTree, rows: PyTree) -> PyTree:
        return work(self._agent(variables), rows)

    def begin(self, params: PyTree) -> TrainState:
        games = self.map(self._first_games, params, jnp.arange(self.settings.lanes, dtype=jnp.int32))
        return self.descent.begin(params)._replace(games=games)

    def _first_games(self, agent: Agent, numbers: Int[Array, " envs"]) -> Games:
        episodes = self._openings(agent, numbers)
        return Games(numbers, episodes.state, episodes.turn, episodes.memory)

    def _openings(self, agent: Agent, numbers: Int[Array, " envs"]) -> EpisodeState:
        memory = agent.decoder.initial_memory(agent.variables, len(numbers))
        return new_episodes(self.game, self.root, numbers)._replace(memory=memory)

    def _next_numbers(self, games: Games, count: int) -> Int[Array, "envs count"]:
        return games.number[:, None] + self.settings.lanes * jnp.arange(1, count + 1, dtype=jnp.int32)[None]

    def _next_levels(self, games: Games) -> Int[Array, "envs openings"]:
        """The numbers of the episodes whose openings each env plays next."""
        return self._next_numbers(games, self.settings.openings or self.settings.turns)

    def collect(self, state: TrainState, act: Act = _sampling) -> tuple[TrainState, Turns]:
        """Plays `turns` turns in each of `lanes` envs. An env starts a new game as its own ends.

        Args:
            act: `(agent, states, keys) -> (actions, extras)`. By default the network samples at temperature 1.
        """
        return self._collect(state, act, self._next_levels(state.games))

    def _collect(self, state: TrainState, act: Act, levels: Int[Array, "envs openings"]) -> tuple[TrainState, Turns]:
        games, turns, counts = self.map(partial(self._play, act), state.params, (state.games, levels))
        tally = None if state.tally is None else state.tally + counts.sum((0, 1), jnp.float32)
        return state._replace(games=games, tally=tally), turns

    def _play(self, act: Act, agent: Agent, own: tuple[Games, Array]) -> tuple[Games, Turns, Bool[Array, "_ _ 3"]]:
        (games, levels), game, turns = own, self.game, self.settings.turns
        # Every episode that an env could begin in these turns, made in one batch and not once a turn.
        waiting = jax.vmap(partial(self._openings, agent), in_axes=1, out_axes=1)(levels)
        # An episode's turn keys come from its own number, whichever level it plays.
        numbers = jnp.concatenate([games.number[:, None], self._next_numbers(games, turns)], 1)
        keys = jax.random.key_data(jax.vmap(jax.vmap(partial(game_key, self.root)))(numbers))
        envs = jnp.arange(len(levels))

        def decide(_: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            player = replace(agent, memory=episodes.memory)
            actions, extras = act(player, episodes.state, keys)
            return Decision(actions, player.after(episodes.state).memory, extras)

        def after_turn(resets: Int[Array, " envs"], turn: Turn) -> tuple[Array, EpisodeState, tuple[Turns, Array]]:
            before, after = turn.before, turn.after
            is_overlong = ~after.ended & (after.turn >= game.max_turns)
            ended, rewards = after.ended | is_overlong, self.reward(before.state, after.state)
            played = Turns(before.state, turn.actions, turn.extras, rewards, after.state, ended, before.memory)
            counts = jnp.stack([ended, ended & jax.vmap(game.outcome)(after.state).won, is_overlong], 1)
            fresh = take(waiting, (envs, resets % levels.shape[1]))._replace(key=keys[envs, resets + 1])
            return resets + ended, select(ended, fresh, after), (played, counts)

        episodes = EpisodeState(games.state, keys[:, 0], games.turn, games.memory)
        resets, last, records = play_turns(game, decide, after_turn, episodes, turns, jnp.zeros_like(games.number))
        games = Games(games.number + self.settings.lanes * resets, last.state, last.turn, last.memory)
        played, counts = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), records)
        return games, played, counts

    def fit(
        self, state: TrainState, loss: Loss, turns: Turns, targets: PyTree, key: Key[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        """Makes `epochs` passes over the turns, with a gradient step for each shuffled `batch` of them.

        Args:
            loss: `(agent, turns, targets) -> {"loss": ..., ...}`, for a batch with one leading axis. Each entry is an
                array with a number for each turn or token, and is logged as its mean. Where an entry `counted` is
                false, the others are left out.
            targets: any more arrays with a row for each env and a column for each turn.
        """
        descent, settings, (envs, columns) = self.descent, self.settings, turns.ended.shape
        if settings.batch % envs or columns % (settings.batch // envs):
            raise UserError(f"{envs} envs x {columns} turns do not split into batches of {settings.batch}")
        batches, data = envs * columns // settings.batch, (turns, targets)
        if descent.decoder.has_memory:  # a batch then has all the turns of a few envs
            data = jax.tree.map(lambda leaf: leaf.reshape(-1, batches, *leaf.shape[1:]), data)

        # Each batch takes equally much from every row, so no data crosses between devices.
        shape = settings.epochs, *data[0].ended.shape[:2]
        order = jax.random.uniform(key, shape, jnp.float32).argsort(-1).reshape(*shape[:2], batches, -1).swapaxes(1, 2)
        order, count = jax.lax.collapse(order, 0, 2), jnp.float32(settings.epochs * batches)

        def learn(state: TrainState, chosen: tuple[ArrayLike, Int[Array, "rows each"]]) -> tuple[TrainState, Totals]:
            index, picks = chosen
            batch = self.map(lambda _, own: _flat(jax.vmap(take)(*own)), None, (data, picks))
            done, in_all = self.step * count + index, self.steps * count
            return descent.step(state, partial(self._totals, loss), batch, key, done, in_all)

        numbered = jnp.arange(len(order), dtype=jnp.float32), order
        learned, totals = jax.lax.scan(learn, TrainState(state.params, state.optimiser), numbered)
        return state._replace(params=learned.params, optimiser=learned.optimiser), means_of(totals)

    def _totals(self, loss: Loss, variables: PyTree, batch: tuple[Turns, PyTree], _: Key[Array, ""]) -> Totals:
        agent, (turns, targets) = self._agent(variables), batch
        if agent.decoder.has_memory:
            turns, targets = _flat((turns._replace(memory=_remembered(agent, turns)), targets))
            agent = replace(agent, memory=turns.memory)
        return totals_of(loss(agent, turns, targets), agent.sown_losses(turns.state, turns.actions))


def _flat(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def _remembered(agent: Agent, turns: Turns) -> PyTree:
    """The memory before each turn, worked out anew from the first, so that gradients flow back through the turns."""
    blank = agent.decoder.initial_memory(agent.variables, len(turns.ended))

    def one_turn(memory: PyTree, turn: tuple[State, Bool[Array, " envs"]]) -> tuple[PyTree, PyTree]:
        states, ended = turn
        return select(ended, blank, replace(agent, memory=memory).after(states).memory), memory

    by_turn = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (turns.state, turns.ended))
    _, memories = jax.lax.scan(one_turn, take(turns.memory, (slice(None), 0)), by_turn)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), memories)
