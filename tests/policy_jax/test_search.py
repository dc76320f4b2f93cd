"""The Gumbel search and training on it, mostly on a game whose best play is known."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from mousehive_core.sampling import Sampling
from policy_jax import Game, Outcome, Trainer, rollout
from policy_jax.game import SearchConfig
from policy_jax.nn.model import new_model
from policy_jax.search import with_lookahead
from policy_jax.training.settings import TrainingSettings

CARD, COIN, LOCK = range(3)


class State(NamedTuple):
    kind: int
    secret: int
    turns: int
    won: bool
    invalid: bool
    reward: float
    terminated: bool
    truncated: bool


@dataclass(frozen=True)
class Rules:
    bits: int = 3


@dataclass(frozen=True)
class Guessing(Game):
    """Name a hidden card, or a coin that is still to be tossed, or each bit of a lock's code, which is on show."""

    rules: Rules = field(default_factory=Rules)

    name, endings, grammar, max_turns = "guessing", ("card", "coin", "lock"), Grammar.single_choice(2), 3

    def init(self, key):
        word, false = jax.random.randint(key, (), 0, 24), jnp.bool(False)
        return State(word // 8, word % 8, jnp.int32(0), false, false, jnp.float32(0), false, false)

    def step(self, state, action, key):
        answer = jnp.where(state.kind == COIN, jax.random.bernoulli(key), state.secret >> state.turns & 1)
        is_right = action[0] == answer
        won = is_right & ((state.kind != LOCK) | (state.turns == self.rules.bits - 1))
        return state._replace(turns=state.turns + 1, won=won, reward=jnp.float32(won), terminated=won | ~is_right)

    def observe(self, state):
        shown = (state.kind == LOCK) * (2 * (state.secret >> state.turns & 1) - 1)
        return jnp.float32(jnp.stack([state.kind == LOCK, state.turns, shown]))

    def imagine(self, state, key):
        return state._replace(secret=jnp.where(state.kind == LOCK, state.secret, self.init(key).secret))

    def outcome(self, state):
        return Outcome(state.won, jnp.int32(state.won), state.turns, state.kind)


class Linear(nn.Module):
    """Begins with no opinion of any action or state."""

    @nn.compact
    def __call__(self, observations, tokens):
        outputs = nn.Dense(3, kernel_init=nn.initializers.zeros)(observations)[:, None]
        return outputs[..., :2], outputs[..., 2]


GAME = Guessing()


@cache
def searcher(blind):
    settings = SearchConfig(futures=1, simulations=16, prior_weight=0.01, blind=blind)
    return with_lookahead(new_model(GAME, network=Linear()), GAME, settings, Sampling(), "search", "float32")


def win_rates(results):
    return [results.won[results.ending == kind].mean() for kind in (CARD, COIN, LOCK)]


@pytest.mark.parametrize(("blind", "best_possible"), [(True, [0.5, 0.5, 1]), (False, [1, 0.5, 1])])
def test_the_search_looks_ahead_but_never_at_the_real_dice_and_at_the_card_only_if_told(blind, best_possible):
    assert win_rates(rollout(GAME, searcher(blind), 2048)) == pytest.approx(best_possible, abs=0.06)


def test_a_games_search_does_not_depend_on_the_other_games():
    many, fewer = (rollout(GAME, searcher(True), games) for games in (2048, 1500))
    np.testing.assert_array_equal(many.won[:1500], fewer.won)


def test_a_network_learns_from_its_own_search():
    stage = {"steps": 12, "lanes": 64, "turns": 4, "batch": 256, "learning_rate": 0.2, "search": {"simulations": 16}}
    settings = TrainingSettings(reinforcement=stage, evaluation_games=0)
    model = Trainer(GAME, new_model(GAME, network=Linear()), settings).run()
    observations = np.float32([[1, turn, shown] for turn in range(3) for shown in (-1, 1)])
    chances = jax.nn.softmax(model.first_logits(model.variables, observations))
    assert (chances[np.arange(6), [0, 1] * 3] > 0.8).all()


def test_training_on_search_refuses_what_it_cannot_use(mistake, tmp_path):
    flags = "train", "--game", "battle", "--reinforcement.search.simulations", 4, "--out", tmp_path
    assert "clip has no effect" in mistake(*flags, "--reinforcement.clip", 0.1)
    model = new_model(GAME, network=Linear())
    with pytest.raises(UserError, match="actions of one token"):
        Trainer(mousehive.make_game("mouse"), model, TrainingSettings(reinforcement={"search": {}}))


def test_the_hives_search_pays_against_the_evolved_swarm(optimised):
    hive = mousehive.make_game("hive")
    game = replace(hive, rules=replace(hive.rules, swarm_weights=(1.45, 0.29, 1.16)))
    alone = rollout(game, mousehive.load_policy("hive", game), 512)  # which is compiled for hive-robust's headline too
    searched = rollout(game, mousehive.load_policy("hive+search", game), 128)
    assert searched.sees == "observation" and searched.win_rate > alone.won[:128].mean() + 0.04
