"""PPO over tokens, wholly on the device. Every token has its own value and its own advantage."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, PyTree

from mousehive_pi.errors import UserError
from mousehive_pi.sampling import Sampling
from policy_jax import lanes
from policy_jax.batching import select, take
from policy_jax.devices import AXIS
from policy_jax.game import Game, State
from policy_jax.model.decoding import Decoded
from policy_jax.model.model import Model
from policy_jax.randomness import Purpose, root_key
from policy_jax.training.learner import Learner, Progress, Sums
from policy_jax.training.rewards import imagined_reward, shaped_reward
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
        first, advantages = jax.lax.scan(token_back, after, (values.T, live.T), reverse=True)
        return first, advantages.T

    return jax.lax.scan(
        turn_back, (last_value, jnp.zeros_like(last_value)), (values, is_live, rewards, discounts), reverse=True
    )[1]


class Reinforcement:
    name = "reinforcement"

    def __init__(
        self, game: Game, model: Model, settings: ReinforcementSettings, run: TrainingSettings, mesh: Mesh, seed: int
    ) -> None:
        if settings.lanes % mesh.size:
            raise UserError(f"{settings.lanes} lanes do not split over {mesh.size} devices")
        self.game, self.settings, self.seed, self.steps = game, settings, seed, settings.steps
        self.tables, self.decoder = model.variables["tables"], model.decoder(run.precision, remat=run.remat)
        self.samples_per_step = settings.lanes * settings.turns
        self.batches = self.samples_per_step // settings.batch
        updates = self.steps * settings.epochs * self.batches
        self.learner = Learner(settings, model.spec.config, updates, mesh, run.shard_weights)
        self.reward = settings.reward | {"discount": settings.discount}
        self.update = self.learner.jit(self._update)
        opening = jax.eval_shape(lambda: game.init(jax.random.key(0)))
        jax.eval_shape(partial(shaped_reward, game, settings.reward), opening, opening)  # refuses unknown rewards

    def _seats(self, index: Int[Array, " lanes"]) -> lanes.Seat:
        return lanes.new_games(self.game, root_key(self.seed, Purpose.TRAINING), index)

    def begin(self, params: PyTree) -> Progress:
        def deal(_: None, index: Int[Array, " lanes"]) -> _Games:
            return _Games(index, self._seats(index).state, jnp.zeros_like(index))

        games = self.learner.on_each_device(deal, result_is_split=True)(None, jnp.arange(self.settings.lanes))
        return self.learner.placed(Progress(params, self.learner.optimiser.init(params), games))

    def validate(self, params: PyTree) -> dict[str, float]:
        return {}

    def _play(self, params: PyTree, games: _Games) -> tuple[_Games, _Experience, tuple[Array, Array]]:
        """One device's lanes play their turns. Lanes are the first axis of every result."""
        game, settings, variables = self.game, self.settings, {"params": params, "tables": self.tables}
        observe = jax.vmap(game.observe)

        def turn(games: _Games, _: None) -> tuple[_Games, tuple]:
            seats = self._seats(games.number)._replace(state=games.state, turn=games.turn)
            player_keys, world_keys = lanes.turn_keys(seats)
            action_keys, future_keys = jax.vmap(jax.random.split, out_axes=1)(player_keys)
            decoded = self.decoder.sample(variables, observe(games.state), action_keys, EXPLORING)
            after = lanes.advance(game, seats, decoded.tokens, world_keys)
            if settings.futures:
                imagined = partial(imagined_reward, game, settings.reward, settings.futures)
                rewards = jax.vmap(imagined)(games.state, decoded.tokens, future_keys)
            else:
                rewards = jax.vmap(partial(shaped_reward, game, settings.reward))(games.state, after.state)
            ended, index = after.state.terminated | after.state.truncated, games.number + settings.lanes
            fresh = _Games(index, self._seats(index).state, jnp.zeros_like(index))
            record = games.state, decoded, rewards, ended, jax.vmap(game.outcome)(after.state).won
            return select(ended, fresh, _Games(games.number, after.state, after.turn)), record

        games, (states, decoded, rewards, ended, won) = jax.lax.scan(turn, games, length=settings.turns)
        last_value = self.decoder.first(variables, observe(games.state)).values[:, 0]
        is_live = self.decoder.is_live(decoded.tokens)
        advantages = estimate_advantages(
            decoded.values, is_live, rewards, settings.discount * ~ended, last_value, settings.trace
        )
        spread = jnp.sqrt(jax.lax.psum((advantages**2).sum(), AXIS) / jax.lax.psum(is_live.sum(), AXIS))
        experience = _Experience(states, decoded, advantages / (spread + 1e-8), advantages + decoded.values)
        experience, results = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (experience, (ended, won)))
        return games, experience, results

    def _loss(self, exploration: float, variables: PyTree, batch: _Experience, _: Key[Array, ""]) -> Sums:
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
            "tokens": 1.0,
        }
        return {name: jnp.where(is_live, values, 0).sum() for name, values in per_token.items()}

    def _update(self, progress: Progress, step: int) -> tuple[Progress, dict[str, Array]]:
        settings, learner = self.settings, self.learner
        games, experience, (ended, won) = learner.on_each_device(self._play, result_is_split=True)(
            progress.params, progress.games
        )
        key = jax.random.fold_in(root_key(self.seed, Purpose.OPTIMISER), step)
        loss = partial(self._loss, settings.entropy * (1 - step / self.steps))

        # Each batch takes the same number of turns from every lane, so no data crosses between devices.
        order = jax.random.uniform(key, (settings.epochs, settings.lanes, settings.turns)).argsort(-1)
        order = order.reshape(settings.epochs, settings.lanes, self.batches, -1).swapaxes(1, 2)

        def pick(_: None, own: tuple[_Experience, Int[Array, "lanes turns"]]) -> _Experience:
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.vmap(take)(*own))

        def learn(progress: Progress, turns: Int[Array, "lanes turns"]) -> tuple[Progress, Sums]:
            batch = learner.on_each_device(pick, result_is_split=True)(None, (experience, turns))
            return learner.step(loss, progress, self.tables, batch, key)

        progress, sums = jax.lax.scan(learn, progress._replace(games=None), order.reshape(-1, *order.shape[2:]))
        tokens = sums.pop("tokens").sum()
        metrics = {name: values.sum() / tokens for name, values in sums.items()}
        return learner.placed(progress._replace(games=games)), metrics | {
            "training_win_rate": won.sum() / jnp.maximum(ended.sum(), 1)
        }
