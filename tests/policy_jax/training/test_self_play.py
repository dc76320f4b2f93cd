"""Pools of opponents, and self-play. The duel stands for both games where the test would otherwise compile for long."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from mousehive.api.callbacks import SILENT
from mousehive.loading.opponents import load_pool
from mousehive_core.errors import UserError
from policy_jax import Policy, Purpose, rollout
from policy_jax.evaluation.episodes import acting, new_episodes, play_turns, recording
from policy_jax.nn.checkpoints import load_model
from policy_jax.opponents import Between, make_pool
from policy_jax.randomness import root_key
from policy_jax.training.ppo import PPO
from policy_jax.training.self_play import rounds_in_pool
from policy_jax.training.trainer import Trainer

DUEL = mousehive.make_game("battle")
TINY = {
    "game": "battle",
    "model": {"type": "mlp"},
    "reinforcement": {"steps": 6, "lanes": 16, "turns": 4, "batch": 64, "checkpoint_every": 1, "evaluate_every": 1},
    "evaluation_games": 0,
    "opponents": ["0.2..0.9"],
    "self_play": {"rounds": 3, "pool": 3},
}


def repeat(action, states, keys):
    return jnp.full(len(keys), action, jnp.float32).astype(jnp.int32)


def always(action):
    return Policy(repeat, np.float32(action), f"always {action}")


def replies(game, envs):
    """The opponent's move in each of four rounds of each env."""

    def play():
        episodes = new_episodes(game, root_key(0, Purpose.TRAINING), jnp.arange(envs))
        return play_turns(game, acting(game, always(1)), recording(lambda turn: turn.after.state.reply), episodes, 4)[2]

    return np.asarray(jax.jit(play)())


def test_envs_are_dealt_in_turn_to_opponents_of_several_kinds():
    other_kind = Policy(lambda _, states, keys: jnp.ones(len(keys), jnp.int32))
    pool = make_pool(DUEL, [always(0), always(2), other_kind, other_kind])
    assert len(pool.groups.value) == 2
    assert (replies(pool, 7) == [0, 2, 1, 1, 0, 2, 1]).all()
    assert [share for _, share in pool.one_by_one()] == [0.25, 0.25, 0.5]


def test_a_range_is_drawn_evenly_and_once_for_each_game():
    moves = replies(make_pool(DUEL, [Between(always(0), np.float32(0), np.float32(3))]), 600)
    assert (moves == moves[0]).all()
    assert (abs(np.bincount(moves[0]) - 200) < 50).all()


def test_a_swarm_in_a_pool_plays_as_the_rules_with_those_weights_do():
    game = mousehive.make_game("hive")
    hero = mousehive.load_policy("random", game)
    pooled = rollout(load_pool(game, ["1, -0.2, 2"]), hero, 16)
    plain = rollout(mousehive.make_game("hive", swarm_weights=(1, -0.2, 2)), hero, 16)
    assert pooled.turns.tolist() == plain.turns.tolist() != rollout(game, hero, 16).turns.tolist()


@pytest.mark.parametrize("text", ["1,-0.5..0.5,2", "(1.0, -.5 .. .5, 2)", "1 -5E-1..+0.5 2"])
def test_ranges_are_read_as_people_type_them(text):
    (between,) = load_pool(mousehive.make_game("hive"), [text]).opponents
    assert (between.low.tolist(), between.high.tolist()) == ([1, -0.5, 2], [1, 0.5, 2])


def test_a_pool_holds_the_latest_weights_and_spreads_the_others_over_the_run():
    assert [rounds_in_pool(4, 10, now) for now in (0, 4, 9)] == [[0, 0, 0, 0], [0, 3, 4, 4], [0, 3, 6, 9]]
    assert rounds_in_pool(1, 10, 5) == [5]


def same_weights(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first.variables, second.variables))


def test_self_play_compiles_once_a_side_meets_past_selves_and_resumes_exactly(tmp_path, monkeypatch, command):
    traces, pools, one_step, face = [], [], PPO.update, Trainer.face
    monkeypatch.setattr(PPO, "update", lambda *given: traces.append(given[1].game.side) or one_step(*given))
    monkeypatch.setattr(Trainer, "face", lambda self, pool: pools.append(pool) or face(self, pool))
    whole = mousehive.train(TINY)
    assert traces == [0, 1]
    last_pool = pools[-1]
    assert len({past.fingerprint() for past in last_pool.opponents}) == 3
    assert last_pool.opponents[-1].fingerprint() == whole.policy.fingerprint()
    assert isinstance(pools[-2].opponents[0], Between)

    def stop_within_the_last_round(row):
        if (row["side"], row["step"]) == ("first", 6):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mousehive.train(TINY, out=tmp_path, callbacks=replace(SILENT, on_evaluation=stop_within_the_last_round))
    for changes, message in [({"self_play": {"pool": 2}}, "pool is 3"), ({"opponents": ["0.3..0.9"]}, "low is 0.2")]:
        with pytest.raises(UserError, match=message):
            mousehive.train(TINY, out=tmp_path, **changes)
    report = command("train", "--config", tmp_path / "settings.json", "--out", tmp_path, "--resume")
    assert same_weights(load_model(report["out"]), whole.model)
    assert same_weights(load_model(report["other_side"]["out"]), whole.other_side.model)
    assert mousehive.load_policy(report["out"]).settings == {"temperature": 1, "top_k": 0, "precision": "float32"}


def test_validation_plays_each_opponent_alone():
    settings = {key: value for key, value in TINY.items() if key != "self_play"} | {"evaluation_games": 64}
    passive, active = always(1), always(0)
    run = mousehive.train(settings, opponents=[passive, passive, active], reinforcement={"steps": 1})
    policy = run.last_model.policy(DUEL)
    rates = [rollout(DUEL.against(each), policy, 32, purpose=Purpose.VALIDATION).win_rate for each in (passive, active)]
    assert rates[0] != rates[1]
    assert run.history[-1]["win_rate"] == pytest.approx((2 * rates[0] + rates[1]) / 3)
    assert run.history[-1]["worst_win_rate"] == min(rates)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"opponents": ["0.9..0.2"]}, "from low to high"),
        ({"opponents": ["0..2"]}, "opponent_skill"),
        ({"opponents": ["1,2"]}, "has 2 numbers"),
        ({"opponents": []}, "1 to 256 opponents"),
        ({"opponents": ["0.5"] * 17}, "as many lanes"),
        ({"opponent_skill": 0.5}, "no effect beside opponents"),
        ({"reinforcement": {"futures": 2}}, "futures simulates one opponent"),
        ({"self_play": {"rounds": 7}}, "7 rounds need"),
        ({"self_play": {"other": {"game": "hive"}}}, "for the battle game"),
        ({"self_play": {"other": {"out": "elsewhere"}}}, "both sides share it"),
        ({"seeds": [0, 1]}, "one seed at a time"),
    ],
)
def test_mistakes_are_refused_and_leave_no_folder(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        mousehive.train(TINY, out=tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_a_game_with_one_side_takes_no_opponents():
    with pytest.raises(UserError, match="no other side"):
        load_pool(mousehive.make_game("mouse"), ["planner"])
