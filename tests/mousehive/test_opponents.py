import json

import jax
import numpy as np
import pytest
import torch
from pettingzoo.test import api_test, seed_test
from pettingzoo.utils.wrappers import TerminateIllegalWrapper
from PIL import Image

import hive_jax
import mousehive
import mousehive.pettingzoo
from battle_jax import BattleGame
from battle_jax.game import TwoPlayerBattle
from mousehive.loading.policies import game_from, save_result
from mousehive.options.game import GameOptions
from mousehive.table import change_rules
from mousehive_core.errors import UserError
from policy_jax import rollout
from policy_jax.interop.pettingzoo import TwoPlayerEnv
from policy_jax.nn import cursor
from policy_torch import cursor as twin

HIVE, SWARM = mousehive.make_game("hive"), mousehive.make_game("swarm")


@pytest.mark.parametrize(
    "typed", [["1", "-0.2", "2"], ["1,", "-0.2,", "2"], "1, -0.2, 2", [1, -0.2, 2], [(1, -0.2, 2)]]
)
def test_weights_are_one_swarm_however_they_are_typed(typed):
    assert game_from(GameOptions(swarm=typed)) == mousehive.make_game("hive", swarm_weights=(1, -0.2, 2))


def test_flags_bind_an_opponent_that_other_rules_keep(tmp_path):
    save_result(tmp_path / "result.json", "swarm", HIVE, {}, {"best": [1, 2, 3]})
    assert mousehive.load_policy(tmp_path, SWARM).params.tolist() == [1, 2, 3]
    assert game_from(GameOptions(swarm=tmp_path)).opponent_name == "weights 1,2,3"

    game = change_rules(game_from(GameOptions(hero="hive")), hp=50)
    assert (game.name, game.opponent_name, game.rules.hp) == ("swarm", "hive", 50)
    assert game_from(GameOptions(swarm="random")).opponent_name == "random"
    assert change_rules(SWARM, hp=50).opponent.game.rules.hp == 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rollout --swarm 1 2", "3 numbers"),
        ("rollout --swarm 1,2,3 random", "one opponent"),
        ("rollout --swarm minimax", "unknown swarm policy"),
        ("rollout --swarm hive", "plays the hive game"),
        ("rollout --game mouse --swarm random", "no effect"),
        ("rollout --game hive --hero minimax", "no effect"),
        ("rollout --game swarm --swarm-weights 1 2 3", "--policy"),
        ("rollout --game hive --policy 1,2,3", "--swarm"),
        ("rollout --swarm random --hero minimax", "each name an opponent"),
        ("compare --policy minimax --swarm random random", "twice"),
    ],
)
def test_an_opponent_that_cannot_play_is_refused(mistake, arguments, cause):
    assert cause in mistake(*arguments.split())


def test_each_cell_of_a_table_is_the_rollout_of_its_pair(command, tmp_path):
    swarms, plot = ["1.5,0.8,2", "4,0.1,3"], tmp_path / "table.png"
    report = command("compare", "--policy", "minimax", "--depth", 1, "--swarm", *swarms, "--batch", 32, "--plot", plot)
    assert (report["policies"], report["opponents"]) == (["minimax"], swarms)
    hero = hive_jax.minimax(HIVE, depth=1)
    for cell, weights in zip(report["cells"][0], swarms, strict=True):
        alone = rollout(HIVE.against(hive_jax.weighted_swarm(HIVE, json.loads(f"[{weights}]"))), hero, 32)
        turns = [turns if score < 0 else 50 for turns, score in zip(alone.turns, alone.score, strict=True)]
        assert (cell["win_rate"], cell["turns_to_defeat"]) == (alone.win_rate, np.mean(turns))
    assert report["cells"][0][0]["turns_to_defeat"] != report["cells"][0][1]["turns_to_defeat"]
    with Image.open(plot) as picture:
        assert picture.format == "PNG"
    with pytest.raises(UserError, match="one player"):
        mousehive.compare("mouse", ["random"], opponents=["random"])


def test_each_position_sees_from_its_own_monster_in_both_frameworks():
    tables, monsters = SWARM.features().tables, [(5, 5), (0, 9)]
    picture = np.zeros((1, 10, 10, 14), np.float32)
    for index, cell in enumerate(monsters):
        picture[0, *cell, 11 + index] = 1
    picture[0, 5, 4, 1] = 1  # the target, which only the first is near
    views, _ = jax.jit(cursor.cursor_features)(tables, picture, np.zeros((1, 2), np.int32))
    assert views[0, :2, :100].argmax(1).tolist() == [55, 9]
    assert views[0, :, 100:161].sum(1).tolist() == [1, 0, 0]
    assert not views[0, 2].any()  # it is dead

    team = twin.TeamTables({name: table.shape for name, table in tables.items()})
    team.load_state_dict({name: torch.tensor(table) for name, table in tables.items()})
    state = team.begin(torch.tensor(picture).flatten(1))
    for position in range(3):
        np.testing.assert_array_equal(team.features(state), views[:, position])
        state = team.follow(state, torch.zeros(1))


@pytest.mark.filterwarnings("ignore::UserWarning")  # its advice on style, such as to name agents player_0
@pytest.mark.parametrize("name", ["hive", "battle"])
def test_pettingzoos_own_tests_pass(name):
    api_test(mousehive.pettingzoo.env(name, render_mode="ansi"), num_cycles=100)
    seed_test(lambda: mousehive.pettingzoo.env(name), num_cycles=50)


def play_out(env, choose):
    """Each agent's moves, total reward and last `terminated` and `truncated`."""
    played = dict.fromkeys(env.agents, (0, 0))
    for agent in env.agent_iter(1000):
        observation, reward, terminated, truncated, _ = env.last()
        moves, total, *_ = played[agent]
        played[agent] = moves + (not (terminated or truncated)), total + reward, terminated, truncated
        env.step(None if terminated or truncated else choose(agent, observation["action_mask"]))
    assert not env.agents
    return played


@pytest.mark.parametrize("stopped", [["ai", "player"], ["ai"], ["player"]])
def test_pettingzoo_retires_agents_that_a_wrapper_truncates(stopped):
    env = mousehive.pettingzoo.env("battle")
    env.reset(seed=0)
    env.truncations |= dict.fromkeys(stopped, True)
    assert all(last[2:] == (False, True) for last in play_out(env, lambda *_: 0).values())


def test_pettingzoo_can_end_a_game_at_an_illegal_move():
    env = TerminateIllegalWrapper(mousehive.pettingzoo.env("hive"), illegal_reward=-7)
    env.reset(seed=0)
    assert play_out(env, lambda *_: 0) == {"hero": (1, -7, True, True), "swarm": (0, 0, True, True)}
    env.reset(seed=0), env.action_space("hero").seed(0), env.action_space("swarm").seed(0)
    played = play_out(env, lambda agent, mask: env.action_space(agent).sample(mask))
    assert all(moves > 1 and not truncated for moves, _, _, truncated in played.values())


class Quarters(BattleGame):
    def outcome(self, state):
        return super().outcome(state)._replace(score=state.round / 4)


class EndlessDuel(TwoPlayerBattle):
    def side(self, side):
        return Quarters(self.rules)

    def start(self, key):
        return super().start(key)._replace(round=np.int32(0))

    def move(self, position, side, action, dice):
        return position._replace(round=position.round + 1)


def test_pettingzoo_keeps_fractions_and_cuts_off_a_game_that_outlasts_max_turns():
    env, turns = TwoPlayerEnv(EndlessDuel()), BattleGame().max_turns
    env.reset(seed=0)
    env.step(0)
    assert env.infos["ai"]["score"] == env.rewards["ai"] == 0.25
    env.reset(seed=0)
    assert set(play_out(env, lambda *_: 0).values()) == {(turns, turns / 2, False, True)}


def test_pettingzoo_pays_each_side_its_own_reward():
    env, rewards = mousehive.pettingzoo.env("battle", render_mode="ansi"), {}
    env.reset(seed=0)
    for agent in env.agent_iter():
        _, rewards[agent], terminated, _, info = env.last()
        assert info["won"] == (rewards[agent] > 0)
        env.step(None if terminated else {"ai": 1, "player": 0}[agent])  # one only defends, and the other attacks
    assert rewards == {"ai": -1, "player": 1}
    assert "red health" in env.render()
    for arguments in {"game": "mouse"}, {"swarm_weights": (1, 2, 3)}:
        with pytest.raises(UserError):
            mousehive.pettingzoo.env(**arguments)
