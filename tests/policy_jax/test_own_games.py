"""What the contract carries into every tool: masks, fractions, the time limit, subclasses, wrappers and memory."""

import pickle
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import battle_jax
import hive_jax
import mousehive
from mousehive.table import change_rules
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from policy_jax import Policy, TimeLimit, Wrapper, check_game, devices, replay, rollout
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.nn import new_model, save_model
from policy_jax.opponents import make_pool
from tests.games import CHOICES, COUNTING, RECALLING, Cue, CueRules

DUEL, LONG_CUE = battle_jax.BattleGame(), Cue(CueRules(turns=4))
MLP = ModelConfig(type="mlp")


def attack(params, states, keys):
    return jnp.zeros(len(keys), jnp.int32)


def test_a_network_and_its_search_keep_to_the_legal_actions(tmp_path):
    game = Cue(CueRules(prize=0.0))  # so that only the mask keeps them from the fourth action
    check_game(game)
    save_model(new_model(game, MLP), tmp_path / "new")
    for name in "new", "new+search":
        states, actions = sample_turns(game, mousehive.load_policy(str(tmp_path / name), game), 256)
        is_fourth = actions[:, 0] == CHOICES
        assert not is_fourth[states.forbidden].any()
        assert is_fourth[~states.forbidden].any() or name == "new+search"


def test_an_exported_network_keeps_to_them_too(tmp_path, monkeypatch):
    game = Cue()
    monkeypatch.setitem(
        mousehive.table.GAMES, "cue", mousehive.table.Entry(Cue, {"": game.rules}, {"r": lambda _: RECALLING})
    )
    save_model(new_model(game, MLP), tmp_path / "new")
    mousehive.convert(tmp_path / "new", tmp_path / "new.pt")
    twin, own = (mousehive.load_policy(tmp_path / name, game) for name in ("new.pt", "new"))
    np.testing.assert_array_equal(rollout(game, twin, 256).score, rollout(game, own, 256).score)


def test_scores_may_be_fractions():
    results = rollout(LONG_CUE, RECALLING, 64)
    assert results.win_rate == 1 and results.mean_score == pytest.approx(0.4)


def test_a_score_that_is_not_the_total_reward_and_a_board_without_channels_are_refused():
    class Boastful(Cue):
        def outcome(self, state):
            return super().outcome(state)._replace(score=2 * state.total)

    class Board(Cue):
        def observe(self, state):
            return super().observe(state).reshape(2, 2)

    with pytest.raises(UserError, match="total reward"):
        check_game(Boastful())
    for refusing in check_game, new_model:
        with pytest.raises(UserError, match=r"not shape \[2, 2\]"):
            refusing(Board())


class Endless(Cue):
    def step(self, state, action, key):
        return state


@pytest.mark.parametrize("games", [2, 64], ids=["an env each", "refilled envs"])
def test_an_endless_game_is_an_error_in_every_loop(games):
    for play in (
        lambda: rollout(Endless(), attack, games),
        lambda: rollout(Endless(), Policy(attack, on_host=True), games),
        lambda: list(replay(Endless(), attack)),
        lambda: mousehive.generate_data(Endless(), attack, games),
    ):
        with pytest.raises(UserError, match="past its max_turns of 1"):
            play()


class Frail(battle_jax.BattleGame):
    def init(self, key):
        state = super().init(key)
        return state._replace(ai=state.ai._replace(health=jnp.int32(1)))


class Misere(battle_jax.BattleGame):
    def step(self, state, action, key):
        after = super().step(state, action, key)
        return after._replace(reward=-after.reward)

    def outcome(self, state):
        outcome = super().outcome(state)
        return outcome._replace(won=outcome.score < 0, score=-outcome.score)


@dataclass(frozen=True)
class Doubled(Wrapper):
    def outcome(self, state):
        outcome = self.game.outcome(state)
        return outcome._replace(score=2 * outcome.score)


@pytest.mark.parametrize(
    "game", [Frail(), Misere(), TimeLimit(DUEL, 3), Doubled(DUEL)], ids=lambda game: type(game).__name__
)
def test_a_subclass_or_a_wrapper_survives_an_opponent_a_pool_and_other_rules(game):
    def played(game):
        results = rollout(game, attack, 16)
        return results.score.tolist(), results.turns.tolist()

    usual = game.default_opponent
    assert played(game) != played(DUEL)
    assert played(game) == played(game.against(usual)) == played(make_pool(game, [usual]))
    changed = change_rules(game, opponent_skill=0.1)
    assert type(changed) is type(game) and changed.rules.opponent_skill == 0.1


def test_the_other_side_meets_the_subclass_and_keeps_the_wrapper_or_says_why_not():
    assert (rollout(Frail().other_side(attack), attack, 16).turns == 1).all()
    assert rollout(TimeLimit(DUEL, 3).other_side(attack), attack, 16).turns.max() == 3
    with pytest.raises(UserError, match="Misere replaces step"):
        Misere().other_side(attack)


def test_a_subclass_of_the_hive_survives_on_both_sides():
    class Unarmed(hive_jax.HiveGame):
        def init(self, key):
            state = super().init(key)
            return state._replace(fight=state.fight._replace(ammo=jnp.int16(0)))

    swarm = change_rules(Unarmed().other_side(attack), hp=50)
    for game in swarm, Unarmed().against(hive_jax.random_swarm(Unarmed())):
        assert jax.jit(game.init)(jax.random.key(0)).fight.ammo == 0


def test_params_that_were_given_to_a_policy_stay():
    mine = hive_jax.HeroWeights(*np.int32([0, 50, 0, 0]))
    assert replace(mousehive.load_policy("minimax"), params=mine).for_game(hive_jax.HiveGame()).params == mine


@pytest.mark.parametrize("on_host", [False, True])
def test_each_episode_starts_from_the_first_memory(on_host):
    policy = replace(RECALLING, on_host=on_host, cpu_envs=4)
    assert rollout(LONG_CUE, policy, 64).win_rate == 1
    with devices.accelerator_path():
        assert rollout(LONG_CUE, policy, 64).win_rate == 1
    assert [int(action[0]) for _, action, _, _ in replay(LONG_CUE, replace(COUNTING, on_host=on_host))] == [0, 1, 2, 0]


def test_an_opponent_remembers_on_either_side_and_in_a_pool():
    def replies(game):
        return [int(after.reply) for *_, after in replay(game, lambda _, states, keys: jnp.ones(len(keys), jnp.int32))]

    assert replies(DUEL.against(COUNTING))[:5] == [0, 1, 2, 0, 1]
    assert replies(DUEL.other_side(COUNTING))[:5] == [1, 2, 0, 1, 2]  # its first move opened the game
    states, _ = sample_turns(make_pool(DUEL, [Policy(attack), COUNTING]), attack, 256)
    later = states.round > 1
    is_counted, is_attack = states.reply == (states.round - 2) % 3, states.reply == 0
    assert (is_counted | is_attack)[later].all() and (is_counted & ~is_attack)[later].any()
    check_game(DUEL.against(COUNTING), games=8)


def test_a_host_policy_is_asked_only_about_games_that_go_on():
    asked = []
    policy = Policy(lambda _, states, keys: asked.append(len(keys)) or np.zeros(len(keys), int), on_host=True)
    results = rollout(DUEL, policy, 8)
    assert sum(asked) == results.turns.sum() < 8 * results.turns.max()


@pytest.mark.parametrize("answer", [None, "left", [[0], [0, 1]], (0.5, 0.5)], ids=repr)
def test_a_policy_that_returns_the_wrong_thing_gets_one_line(answer):
    with pytest.raises(UserError, match="a policy must return integers of shape"):
        rollout(DUEL, Policy(lambda *_: answer, on_host=True), 2)


def test_a_game_with_an_opponent_that_remembers_pickles_with_its_state():
    game = TimeLimit(DUEL.against(new_model(DUEL, ModelConfig(type="mlp", memory=4)).policy(DUEL)), 5)
    state = jax.device_get(jax.jit(game.init)(jax.random.key(0)))
    other_game, other_state = pickle.loads(pickle.dumps((game, state)))
    assert other_game == game and jax.tree.structure(other_state) == jax.tree.structure(state)


def test_a_decision_is_explained_with_the_memory_of_its_turn():
    cue = int(next(replay(LONG_CUE, RECALLING))[0].cue)
    assert mousehive.explain(LONG_CUE, RECALLING, turn=3).actions[0].tokens == (cue,)
    network = new_model(LONG_CUE, ModelConfig(type="mlp", memory=4)).policy(LONG_CUE)
    assert len({mousehive.explain(LONG_CUE, network, turn=turn).value for turn in (1, 2, 3)}) == 3
    with pytest.raises(UserError, match="by its memory too"):
        mousehive.explain(LONG_CUE, RECALLING, LONG_CUE.init(jax.random.key(0)))
