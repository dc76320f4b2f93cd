"""PPO over tokens, wholly on the device. Every token has its own value and its own advantage."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.batching import select, take
from policy_jax.devices import AXIS
from policy_jax.evaluation.episodes import EpisodeState, Turn, new_episodes, play_turns
from policy_jax.game import Game, State
from policy_jax.loops import short_scan
from policy_jax.nn.decoding import Decoded
from policy_jax.nn.model import Model
from policy_jax.randomness import Purpose, root_key
from policy_jax.rewards import imagined_reward, shaped_reward
from policy_jax.training.learner import Learner, Sums, TrainState
from policy_jax.training.settings import ReinforcementSettings, TrainingSettings

EXPLORING = Sampling(temperature=1, top_k=0)


class _Games(NamedTuple):
    """The games in play. Lane `l` plays games `l`, `l + lanes`, and so on."""

    number: Int[Array, " lanes"]
    state: State
    turn: Int[Array, " lanes"]


class _Experience(NamedTuple):
    state: State
    decoded: Decoded
    advantages: Float[Array, "... length"]
    targets: Float[Array, "... length"]


def estimate_advantages(
    values: Float[Array, "turns lanes length"],
    is_live: Bool[Array, "turns lanes length"],
    rewards: Float[Array, "turns lanes"],
    discounts: Float[Array, "turns lanes"],
    last_value: Float[Array, " lanes"],
    trace: float,
) -> Float[Array, "turns lanes length"]:
    """GAE along the live tokens. A turn's reward and discount come after its last token."""

    def token_back(later: tuple[Array, Array], token: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (next_value, next_advantage), (value, live) = later, token
        advantage = next_value - value + trace * next_advantage
        return select(live, (value, advantage), later), advantage * live

    def turn_back(later: tuple[Array, Array], turn: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        values, live, reward, discount = turn
        after = reward + discount * later[0], discount * later[1]
        first, advantages = short_scan(token_back, after, (values.T, live.T), reverse=True)
        return first, advantages.T

    return jax.lax.scan(
        turn_back, (last_value, jnp.zeros_like(last_value)), (values, is_live, rewards, discounts), reverse=True
    )[1]


class PPO:
    name = "reinforcement"

    def __init__(
        self, game: Game, model: Model, settings: ReinforcementSettings, run: TrainingSettings, mesh: Mesh, seed: int
    ) -> None:
        if settings.lanes % mesh.size:
            raise UserError(f"{settings.lanes} lanes do not split over {mesh.size} devices")
        self.game, self.settings, self.seed, self.steps = game, settings, seed, settings.steps
        self.samples_per_step = settings.lanes * settings.turns
        self.batches = self.samples_per_step // settings.batch
        self.learner = Learner(model, settings, run, self.steps * settings.epochs * self.batches, mesh)
        self.decoder = model.decoder(self.learner.precision, remat=run.remat)
        self.reward = settings.reward | {"discount": settings.discount}
        self.steps_per_call = self.learner.steps_per_call(self.steps, self.samples_per_step * settings.epochs)
        self.call = self.learner.many_steps(self._one_step, self.steps_per_call)
        opening = jax.eval_shape(lambda: game.init(jax.random.key(0)))
        jax.eval_shape(partial(shaped_reward, game, settings.reward), opening, opening)  # refuses unknown rewards

    def _new_episodes(self, number: Int[Array, " lanes"]) -> EpisodeState:
        return new_episodes(self.game, root_key(self.seed, Purpose.TRAINING), number)

    def _new_games(self, number: Int[Array, " lanes"]) -> _Games:
        return _Games(number, self._new_episodes(number).state, jnp.zeros_like(number))

    def begin(self, params: PyTree) -> TrainState:
        numbers = jnp.arange(self.settings.lanes, dtype=jnp.int32)
        return self.learner.begin(params, self.learner.on_each_device(self._new_games, numbers))

    def update(self, state: TrainState, first: int, count: int) -> tuple[TrainState, dict[str, Array], int]:
        state, metrics = self.call(state, np.int32(first), np.int32(count), None, None)
        return state, metrics, count

    def validate(self, params: PyTree) -> dict[str, float]:
        return {}

    def _play(self, params: PyTree, games: _Games) -> tuple[_Games, _Experience, tuple[Array, Array]]:
        """One device's lanes play their turns. Lanes are the first axis of every result."""
        game, settings, variables = self.game, self.settings, {"params": params, "tables": self.learner.tables}
        observe, first_numbers = jax.vmap(game.observe), games.number
        # Every episode that an env could begin in these turns, made in one batch and not once a turn.
        later = settings.lanes * jnp.arange(1, settings.turns + 1, dtype=jnp.int32)
        waiting = self._new_episodes((first_numbers[:, None] + later[None]).ravel())

        def decide(_: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> tuple[Array, tuple]:
            action_keys, future_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            decoded = self.decoder.sample(variables, observe(episodes.state), action_keys, EXPLORING)
            return decoded.tokens, (decoded, future_keys)

        def after_turn(resets: Int[Array, " envs"], turn: Turn) -> tuple[Array, EpisodeState, tuple]:
            decoded, future_keys = turn.extras
            before, after, ended = turn.before.state, turn.after.state, turn.after.ended
            if settings.futures:
                imagined = partial(imagined_reward, game, settings.reward, settings.futures)
                rewards = jax.vmap(imagined)(before, decoded.tokens, future_keys)
            else:
                rewards = jax.vmap(partial(shaped_reward, game, settings.reward))(before, after)
            record = before, decoded, rewards, ended, jax.vmap(game.outcome)(after).won
            fresh = take(waiting, jnp.arange(len(resets)) * settings.turns + resets)
            return resets + ended, select(ended, fresh, turn.after), record

        episodes = self._new_episodes(first_numbers)._replace(state=games.state, turn=games.turn)
        no_resets = jnp.zeros_like(first_numbers)
        resets, episodes, records = play_turns(game, decide, after_turn, episodes, settings.turns, no_resets)
        games = _Games(first_numbers + settings.lanes * resets, episodes.state, episodes.turn)
        states, decoded, rewards, ended, won = records
        last_value = self.decoder.first(variables, observe(games.state)).values[:, 0]
        is_live = self.decoder.is_live(decoded.tokens)
        discounts = jnp.where(ended, 0, jnp.float32(settings.discount))
        advantages = estimate_advantages(decoded.values, is_live, rewards, discounts, last_value, settings.trace)
        squares, tokens = jax.lax.psum(((advantages**2).sum(), is_live.sum(dtype=jnp.float32)), AXIS)
        scaled = advantages / (jnp.sqrt(squares / tokens) + 1e-8)
        experience = _Experience(states, decoded, scaled, advantages + decoded.values)
        experience, results = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (experience, (ended, won)))
        return games, experience, results

    def _loss(self, variables: PyTree, batch: _Experience, _: Key[Array, ""], exploration: Float[Array, ""]) -> Sums:
        settings, old = self.settings, batch.decoded
        new = self.decoder.score(variables, jax.vmap(self.game.observe)(batch.state), old.tokens)
        is_live = self.decoder.is_live(old.tokens)
        log_ratio = jnp.where(is_live, new.log_probabilities - old.log_probabilities, 0)
        ratio = jnp.exp(log_ratio)
        gain = jnp.minimum(
            ratio * batch.advantages, jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip) * batch.advantages
        )
        value_error = (new.values - batch.targets) ** 2
        per_token: dict[str, ArrayLike] = {
            "loss": settings.value_weight * value_error - gain - exploration * new.entropies,
            "value_error": value_error,
            "entropy": new.entropies,
            "divergence": ratio - 1 - log_ratio,
            "tokens": is_live,
        }
        return {name: jnp.where(is_live, values, 0).sum(dtype=jnp.float32) for name, values in per_token.items()}

    def _one_step(self, state: TrainState, step: Int[Array, ""], *_: None) -> tuple[TrainState, dict[str, Array]]:
        settings, learner = self.settings, self.learner
        games, experience, (ended, won) = learner.with_weights(self._play, state.params, state.games, out_specs=P(AXIS))
        key = jax.random.fold_in(root_key(self.seed, Purpose.OPTIMISER), step)
        exploration = settings.entropy * (1 - step / self.steps)

        # Each batch takes the same number of turns from every lane, so no data crosses between devices.
        order = jax.random.uniform(key, (settings.epochs, settings.lanes, settings.turns), jnp.float32).argsort(-1)
        order = order.reshape(settings.epochs, settings.lanes, self.batches, -1).swapaxes(1, 2)

        def pick(own: tuple[_Experience, Int[Array, "lanes turns"]]) -> _Experience:
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.vmap(take)(*own))

        def learn(state: TrainState, turns: Int[Array, "lanes turns"]) -> tuple[TrainState, Sums]:
            return learner.step(self._loss, state, learner.on_each_device(pick, (experience, turns)), key, exploration)

        state, sums = jax.lax.scan(learn, state._replace(games=None), order.reshape(-1, *order.shape[2:]))
        tokens = sums.pop("tokens").sum()
        metrics = {name: values.sum() / tokens for name, values in sums.items()}
        metrics["training_win_rate"] = won.sum() / jnp.maximum(ended.sum(), 1)
        return learner.placed(state._replace(games=games)), metrics
