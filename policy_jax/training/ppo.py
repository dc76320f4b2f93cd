"""PPO over tokens, wholly on the device. Every token has its own value and its own advantage."""

from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax import hosts
from policy_jax.batching import select, take
from policy_jax.devices import AXIS
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, new_episodes, play_turns
from policy_jax.game import Game, State
from policy_jax.loops import short_scan
from policy_jax.nn.decoding import Decoded, Scored
from policy_jax.nn.model import Model
from policy_jax.opponents import OpponentPool
from policy_jax.pytrees import Traced
from policy_jax.randomness import Purpose, game_key, root_key
from policy_jax.rewards import Futures, sample_futures, shaped_reward
from policy_jax.training import replay
from policy_jax.training.learner import Learner, Metrics, Seed, Sums, TrainState
from policy_jax.training.settings import ReinforcementSettings, TrainingSettings

EXPLORING = Sampling(temperature=1, top_k=0)
HOLD_WEIGHT, LONGEST_WARM_UP = 10.0, 30
REPLAY_DRAWS = 2**31 - 1  # folded into a round's key, as each device's number also is

Levels: TypeAlias = Int[Array, "envs openings"]
"""The numbers of the episodes whose openings each env plays next."""


class _Games(NamedTuple):
    """The games in play. Env `e` plays episodes `e`, `e + lanes`, and so on."""

    number: Int[Array, " envs"]
    state: State
    turn: Int[Array, " envs"]


class _Played(NamedTuple):
    """What happened in each turn. `state` is the one before it."""

    state: State
    decoded: Decoded
    rewards: Float[Array, "turns envs"]
    ended: Bool[Array, "turns envs"]
    won: Bool[Array, "turns envs"]


class _Experience(NamedTuple):
    state: State
    decoded: Decoded
    advantages: Float[Array, "... length"]
    targets: Float[Array, "... length"]


class Phase(NamedTuple):
    """What changes in the loss from round to round."""

    exploration: Float[ArrayLike, ""]
    is_warming_up: Bool[ArrayLike, ""] = False


def warm_up_steps(settings: ReinforcementSettings, has_other_values: bool) -> int:
    """Values that promise too much make the end of a game look like a loss, and a policy then learns to put it off."""
    if settings.value_warm_up is not None:
        return settings.value_warm_up
    return min(settings.steps // 10, LONGEST_WARM_UP) if has_other_values and not settings.search else 0


def estimate_advantages(
    values: Float[Array, "turns envs length"],
    is_live: Bool[Array, "turns envs length"],
    returns: Float[Array, "turns envs"],
    discounts: Float[Array, "turns envs"],
    trace: Float[ArrayLike, ""],
) -> Float[Array, "turns envs length"]:
    """GAE along the live tokens. `returns` follow each turn's last token: its reward, and the discounted next value."""

    def token_back(later: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        next_value, next_advantage = later
        value, live = token
        advantage = next_value - value + trace * next_advantage
        return select(live, (value, advantage), later), advantage * live

    def turn_back(next_advantage: Array, turn: tuple[Array, ...]) -> tuple[Array, Array]:
        values, live, returned, discount = turn
        advantages = short_scan(token_back, (returned, discount * next_advantage), (values.T, live.T), reverse=True)[1]
        return advantages[0], advantages.T

    return jax.lax.scan(turn_back, jnp.zeros_like(returns[0]), (values, is_live, returns, discounts), reverse=True)[1]


def ppo_loss(
    settings: ReinforcementSettings,
    phase: Phase,
    old: Decoded,
    new: Scored,
    advantages: Float[Array, "batch length"],
    targets: Float[Array, "batch length"],
    is_live: Bool[Array, "batch length"],
) -> Sums:
    """Totals over the live tokens. `old` is from the network that played, and `new` from the one that learns."""
    log_ratio = jnp.where(is_live, new.log_probabilities - old.log_probabilities, 0)
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    gain = jnp.minimum(ratio * advantages, clipped_ratio * advantages)
    value_error = (new.values - targets) ** 2
    divergence = ratio - 1 - log_ratio
    # In a warm-up the policy must be held where it was, since it may share its layers with the values.
    policy_loss = jnp.where(phase.is_warming_up, HOLD_WEIGHT * divergence, -gain - phase.exploration * new.entropies)
    per_token: dict[str, ArrayLike] = {
        "loss": settings.value_weight * value_error + policy_loss,
        "value_error": value_error,
        "entropy": new.entropies,
        "divergence": divergence,
        "tokens": is_live,
    }
    return {name: jnp.where(is_live, values, 0).sum(dtype=jnp.float32) for name, values in per_token.items()}


class PPO:
    name = "reinforcement"

    def __init__(
        self,
        game: Game,
        model: Model,
        settings: ReinforcementSettings,
        run: TrainingSettings,
        mesh: Mesh,
        seeds: list[int],
    ) -> None:
        if settings.lanes % mesh.size:
            raise UserError(f"{settings.lanes} lanes do not split over {mesh.size} devices")
        self.game, self.settings, self.seeds = game, settings, seeds
        self.steps = settings.steps
        self.samples_per_step = settings.lanes * settings.turns
        self.batches = self.samples_per_step // settings.batch
        self.learner = Learner(model, settings, run, self.steps * settings.epochs * self.batches, mesh)
        self.decoder = model.decoder(self.learner.precision, remat=run.remat)
        self.reward = settings.reward | {"discount": settings.discount}
        has_other_values = run.supervised is not None or model.spec.reward not in ({}, self.reward)
        self.warm_up = warm_up_steps(settings, has_other_values)
        self.steps_per_call = self.learner.steps_per_call(
            self.steps, self.samples_per_step * settings.epochs * len(seeds)
        )
        self.call = self.learner.many_steps(self._one_step, self.steps_per_call)
        opening = jax.eval_shape(lambda: game.init(jax.random.key(0)))
        jax.eval_shape(partial(shaped_reward, game, settings.reward), opening, opening)  # refuses unknown rewards
        self.pool: Traced | None = None
        if isinstance(game, OpponentPool):
            self.face(game)

    def face(self, pool: OpponentPool) -> None:
        """Plays against these opponents from now on. Their params are traced, so new ones compile nothing."""
        settings = self.settings
        if settings.futures or settings.search:
            name = "futures" if settings.futures else "search"
            raise UserError(f"reinforcement.{name} simulates one opponent, so it cannot be used against a pool")
        lanes = settings.lanes // self.learner.mesh.size
        if lanes < len(pool.opponents):
            raise UserError(f"{len(pool.opponents)} opponents need as many lanes on each device, not {lanes}")
        self.game, self.pool = pool, hosts.put(Traced(pool), self.learner.copied)  # type: ignore[assignment]

    def begin(self, params: PyTree, seed: Seed) -> TrainState:
        numbers = jnp.arange(self.settings.lanes, dtype=jnp.int32)
        episodes = new_episodes(self.game, root_key(seed, Purpose.TRAINING), numbers)
        replaying = replay.begin(self.settings, numbers) if self.settings.replay else None
        return self.learner.begin(params, _Games(numbers, episodes.state, episodes.turn), replaying)

    def update(self, states: list[TrainState], first: int, count: int) -> tuple[list[TrainState], list[Metrics], int]:
        seeds = [np.uint32(seed) for seed in self.seeds]
        states, metrics = self.call(states, np.int32(first), np.int32(count), [None] * len(seeds), seeds, self.pool)
        return states, metrics, count

    def validate(self, params: list[PyTree]) -> list[dict[str, float]]:
        return [{} for _ in params]

    def _value(self, variables: PyTree, states: State) -> Float[Array, " envs"]:
        return self.decoder.first(variables, jax.vmap(self.game.observe)(states)).values[:, 0]

    def _expected_return(self, variables: PyTree, turn: Turn, keys: Key[Array, " envs"]) -> Float[Array, " envs"]:
        """A turn's reward and the value after it, averaged over what the observation hides and over the dice."""
        game, settings = self.game, self.settings

        def imagine(state: State, action: Int[Array, " length"], key: Key[Array, ""]) -> Futures:
            def future(keys: Key[Array, "2"]) -> tuple[Array, State]:
                guess = game.imagine(state, keys[0])
                after = game.step(guess, action, keys[1])
                return shaped_reward(game, settings.reward, guess, after), after

            return sample_futures(future, settings.futures, key)

        futures = jax.vmap(imagine)(turn.before.state, turn.actions, keys)
        states = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), futures.states)
        values = jnp.where(states.terminated, 0, self._value(variables, states)).reshape(futures.shares.shape)
        return futures.reward + settings.discount * (futures.shares * values).sum(-1)

    def _rewards(self, variables: PyTree, turn: Turn, future_keys: Key[Array, " envs"]) -> Float[Array, " envs"]:
        """With `futures`, they include the value of what follows."""
        game, settings = self.game, self.settings
        if settings.futures:
            return self._expected_return(variables, turn, future_keys)
        before, after = turn.before.state, turn.after.state
        rewards = jax.vmap(partial(shaped_reward, game, settings.reward))(before, after)
        if getattr(game, "can_truncate", True):
            # An episode that is cut off would have gone on, so its last state's value stands for the rest of it.
            is_cut_off = after.truncated & ~after.terminated
            rewards += jnp.where(is_cut_off, settings.discount * self._value(variables, after), 0)
        return rewards

    def _sample(self, game: Game, variables: PyTree, states: State, keys: Key[Array, " envs"]) -> Any:
        """The `tokens` to play and their `values`, with whatever else `_loss` needs."""
        return self.decoder.sample(variables, jax.vmap(game.observe)(states), keys, EXPLORING)

    def _next_numbers(self, games: _Games, count: int) -> Int[Array, "envs count"]:
        return games.number[:, None] + self.settings.lanes * jnp.arange(1, count + 1, dtype=jnp.int32)[None]

    def _new_levels(self, games: _Games) -> Levels:
        return self._next_numbers(games, self.settings.openings or self.settings.turns)

    def _play(
        self, variables: PyTree, games: _Games, seed: Seed, levels: Levels, pool: Traced | None = None
    ) -> tuple[_Games, _Played]:
        """One device's envs play their turns."""
        game, settings = pool.value if pool else self.game, self.settings
        root = root_key(seed, Purpose.TRAINING)
        # Every episode that an env could begin in these turns, made in one batch and not once a turn.
        waiting = jax.vmap(partial(new_episodes, game, root), in_axes=1, out_axes=1)(levels)
        # An episode's turn keys come from its own number, whichever level it plays.
        waiting_keys = jax.vmap(game_key, (None, 0))(root, self._next_numbers(games, settings.turns).ravel())
        waiting_keys = jax.random.key_data(waiting_keys)
        envs, openings = jnp.arange(len(levels)), levels.shape[1]

        def decide(_: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> tuple[Array, tuple]:
            action_keys, future_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            decoded = self._sample(game, variables, episodes.state, action_keys)
            return Decision(decoded.tokens, None, (decoded, future_keys))

        def after_turn(resets: Int[Array, " envs"], turn: Turn) -> tuple[Array, EpisodeState, _Played]:
            decoded, future_keys = turn.extras
            ended = turn.after.ended
            rewards = self._rewards(variables, turn, future_keys)
            won = jax.vmap(game.outcome)(turn.after.state).won
            played = _Played(turn.before.state, decoded, rewards, ended, won)
            fresh = take(waiting, (envs, resets % openings))
            fresh = fresh._replace(key=waiting_keys[envs * settings.turns + resets])
            return resets + ended, select(ended, fresh, turn.after), played

        episodes = new_episodes(game, root, games.number)
        episodes = episodes._replace(state=games.state, turn=games.turn)
        no_resets = jnp.zeros_like(games.number)
        resets, episodes, played = play_turns(game, decide, after_turn, episodes, settings.turns, no_resets)
        return _Games(games.number + settings.lanes * resets, episodes.state, episodes.turn), played

    def _collect(
        self,
        params: PyTree,
        games: _Games,
        seed: Seed,
        levels: Levels | None = None,
        pool: Traced | None = None,
        is_warming_up: Bool[ArrayLike, ""] = False,
    ) -> tuple[_Games, _Experience, tuple[Array, Array]]:
        """One device's experience, and which of its turns ended and won an episode. Envs are the first axis."""
        settings, variables = self.settings, {"params": params, "tables": self.learner.tables}
        levels = self._new_levels(games) if levels is None else levels
        games, played = self._play(variables, games, seed, levels, pool)
        values, is_live = played.decoded.values, self.decoder.is_live(played.decoded.tokens)
        discounts = jnp.where(played.ended, 0, jnp.float32(settings.discount))
        returns = played.rewards
        if not settings.futures:  # which include their own next values
            returns += discounts * jnp.concatenate([values[1:, :, 0], self._value(variables, games.state)[None]])
        trace = jnp.where(is_warming_up, 1, jnp.float32(settings.trace))  # values that are wrong should not be trusted
        advantages = estimate_advantages(values, is_live, returns, discounts, trace)

        squares, tokens = jax.lax.psum(((advantages**2).sum(), is_live.sum(dtype=jnp.float32)), AXIS)
        scaled = advantages / (jnp.sqrt(squares / tokens) + 1e-8)
        experience = _Experience(played.state, played.decoded, scaled, advantages + values)
        experience, results = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (experience, (played.ended, played.won)))
        return games, experience, results

    def _loss(self, variables: PyTree, batch: _Experience, _: Key[Array, ""], phase: Phase) -> Sums:
        old = batch.decoded
        new = self.decoder.score(variables, jax.vmap(self.game.observe)(batch.state), old.tokens)
        is_live = self.decoder.is_live(old.tokens)
        return ppo_loss(self.settings, phase, old, new, batch.advantages, batch.targets, is_live)

    def _scored_levels(
        self, before: replay.ReplayState, levels: Levels, experience: _Experience, ended: Array, step: Int[Array, ""]
    ) -> replay.ReplayState:
        advantages = (experience.targets - experience.decoded.values)[..., 0]  # of whole turns, and not yet scaled
        gathered = jax.lax.with_sharding_constraint((levels, advantages, ended), self.learner.copied)
        in_play, played, scores = replay.score_episodes(before.in_play, *gathered)
        return replay.ReplayState(replay.remember(before.buffer, played.ravel(), scores.ravel(), step), in_play)

    def _one_step(
        self, state: TrainState, step: Int[Array, ""], _: None, seed: Seed, pool: Traced | None = None
    ) -> tuple[TrainState, Sums]:
        settings, learner = self.settings, self.learner
        key = jax.random.fold_in(root_key(seed, Purpose.OPTIMISER), step)
        levels, replaying = self._new_levels(state.games), state.replay
        if replaying:
            levels = replay.choose(settings, replaying.buffer, levels, step, jax.random.fold_in(key, REPLAY_DRAWS))

        def collect(params: PyTree, own: tuple[_Games, Levels], seed: Seed, *shared: Any) -> tuple:
            return self._collect(params, own[0], seed, own[1], *shared)

        is_warming_up = step < self.warm_up
        games, experience, (ended, won) = learner.with_weights(
            collect, state.params, (state.games, levels), seed, pool, is_warming_up, out_specs=P(AXIS)
        )
        if replaying:
            replaying = self._scored_levels(replaying, levels, experience, ended, step)
        phase = Phase(settings.entropy * (1 - step / self.steps), is_warming_up)

        # Each batch takes the same number of turns from every env, so no data crosses between devices.
        order = jax.random.uniform(key, (settings.epochs, settings.lanes, settings.turns), jnp.float32).argsort(-1)
        order = order.reshape(settings.epochs, settings.lanes, self.batches, -1).swapaxes(1, 2)

        def pick(own: tuple[_Experience, Int[Array, "envs turns"]]) -> _Experience:
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.vmap(take)(*own))

        def learn(state: TrainState, turns: Int[Array, "envs turns"]) -> tuple[TrainState, Sums]:
            return learner.step(self._loss, state, learner.on_each_device(pick, (experience, turns)), key, phase)

        state, sums = jax.lax.scan(
            learn, TrainState(state.params, state.optimiser), order.reshape(-1, *order.shape[2:])
        )
        tokens = sums.pop("tokens").sum()
        metrics = {name: values.sum() / tokens for name, values in sums.items()}
        metrics["training_win_rate"] = won.sum() / jnp.maximum(ended.sum(), 1)
        return learner.placed(state._replace(games=games, replay=replaying)), metrics
