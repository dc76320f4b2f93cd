import random
from dataclasses import replace

import jax
import numpy as np
import pytest

import battle_jax
import hive_jax
from hive_jax.maps import Cell, make_board
from hive_jax.state import Memory
from mousehive_core.battle import ACTIONS
from mousehive_core.errors import UserError
from policy_jax import Policy, check_game, rollout
from policy_jax.batching import take
from policy_jax.two_player import TwoPlayerState
from tests.reference import battle, hive
from tests.replaying import hive_record, stack

HIVE, DUEL, SWARM = hive_jax.HiveGame(), battle_jax.BattleGame(), hive_jax.swarm_game()
KEYS = jax.random.split(jax.random.key(0), 32)
QUICK_HERO = hive_jax.minimax(HIVE, depth=1)


@jax.jit
def step(game, states, actions, keys):
    return jax.vmap(game.step)(states, actions, keys)


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize("game", [hive_jax.HiveGame(hive_jax.Rules(swarm_weights=(1.005, -0.2, 2))), DUEL])
def test_a_one_player_game_is_the_two_player_one_with_its_opponent_bound(game):
    bound, rng = game.against(game.default_opponent), np.random.default_rng(0)
    plain, states = (jax.jit(jax.vmap(each.init))(KEYS) for each in (game, bound))
    for turn in range(game.max_turns + 1):
        actions = rng.integers(game.grammar.vocabulary + 1, size=(len(KEYS), 1), dtype=np.int32)
        keys = jax.random.split(jax.random.key(turn), len(KEYS))
        plain, states = step(game, plain, actions, keys), step(bound, states, actions, keys)
        for name in {*plain._fields} - {"memory"}:
            assert_same(getattr(states, name), getattr(plain, name))
    assert plain.terminated.all()


@pytest.fixture(scope="module")
def hunts():
    """After each move of some games: the states, and what the plain reference says of them."""
    game, rng = hive_jax.TwoPlayerHive(), random.Random(0)
    plain = [hive.Hive(game.rules, rng) for _ in KEYS]

    def start(floor, gem, exit):
        position = HIVE.start(make_board(floor, Cell.of(gem), Cell.of(exit)))._replace(memory=Memory.blank())
        return TwoPlayerState(position, np.int32(0), np.zeros(2, np.float32))

    def towards_hero(reference, cell):
        return min(range(5), key=lambda way: hive.distance(hive.moved(cell, way), reference.hero) + 3 * rng.random())

    def move(reference, side):
        if reference.outcome:
            return [0, 0, 0], [0, 0]
        if side == 0:
            action = [reference.search(depth=1)[0] if rng.random() < 0.9 else rng.randrange(6), 0, 0]
            reference.hero_moves(action[0])
        else:
            action = [towards_hero(reference, cell) for cell in reference.monsters]
            reference.swarm_moves(lambda monster, cells, _: cells[action[monster]])
        return action, {"victory": [1, 0], "defeat": [-1, 50 - reference.turn]}.get(reference.outcome, [0, 0])

    floors = np.array([[cell in each.floor for cell in sorted(hive.GRID)] for each in plain]).reshape(-1, 10, 10)
    states = jax.jit(jax.vmap(start))(floors, np.array([g.gem for g in plain]), np.array([g.exit for g in plain]))
    play, moves = jax.jit(jax.vmap(game.step)), []
    for number in range(100):
        actions, rewards = zip(*(move(reference, number % 2) for reference in plain), strict=True)
        states = jax.device_get(play(states, np.array(actions, np.int32), KEYS))
        moves.append((states, rewards, [(g.record(), g.outcome, g.swarm_observation()) for g in plain]))
    return moves


observe = jax.jit(jax.vmap(SWARM.observe))


def test_the_two_player_hive_is_in_lockstep_with_the_plain_one(hunts):
    for number, (states, rewards, expected) in enumerate(hunts):
        np.testing.assert_array_equal(states.rewards, rewards)
        assert (states.terminated | (states.to_play == (number + 1) % 2)).all()
        pictures = np.zeros((len(KEYS), 10, 10, 14))
        for index, (record, outcome, channels) in enumerate(expected):
            assert hive_record(take(states.position, index)) == record
            assert states.terminated[index] == bool(outcome)
            for channel, values in enumerate(channels):
                for cell, value in values.items():
                    pictures[index, *cell, channel] = value
        np.testing.assert_allclose(observe(states.position), pictures, rtol=1e-6)
    assert {outcome for _, outcome, _ in expected} >= {"victory", "defeat"}


def test_what_the_swarm_has_not_seen_reaches_neither_its_observation_nor_its_guesses(hunts):
    imagine, changed = jax.jit(jax.vmap(SWARM.imagine)), set()
    for states, _, _ in hunts[:60:2]:
        real = states.position
        guessed = imagine(real, KEYS)
        assert_same(observe(guessed), observe(real))
        other_keys = jax.random.split(KEYS[0], len(KEYS))
        assert_same(imagine(guessed, other_keys), imagine(real, other_keys))
        for part in "board", "fight":
            pairs = zip(getattr(real, part)._asdict().items(), getattr(guessed, part), strict=True)
            changed |= {name for (name, old), new in pairs if not np.array_equal(*map(jax.tree.leaves, (old, new)))}
    assert changed == {"floor", "gem", "exit", "to_go", "hero", "has_gem"}


def test_the_two_player_duel_is_in_lockstep_with_the_plain_one():
    game, rng, results = battle_jax.TwoPlayerBattle(), random.Random(0), set()
    luck_of, look = jax.jit(lambda key: game.draw(key)[0]), jax.jit(game.observe, static_argnums=1)
    for number in range(30):
        state = game.init(KEYS[0])
        fighters = [{"health": 100, "energy": 100, "guarded": False, "afflicted": 0} for _ in range(2)]
        for move, key in enumerate(jax.random.split(KEYS[number], 40)):
            side, action = move % 2, rng.randrange(3)
            healths = look(state, side)[np.array([2, 0])] * 100
            assert healths.tolist() == pytest.approx([fighters[side]["health"], fighters[1 - side]["health"]])
            state = jax.device_get(game.step(state, np.int32(action), key))
            battle.act(fighters[side], fighters[1 - side], ACTIONS[action], int(luck_of(key)[side]))
            assert [state.position.ai._asdict(), state.position.player._asdict()] == fighters
            assert state.terminated == (move == 39 or not fighters[1 - side]["health"])
            if state.terminated:
                break
        lead = np.sign(fighters[0]["health"] - fighters[1]["health"])
        assert state.rewards.tolist() == [lead, -lead]
        assert [game.outcome(state, side).won for side in (0, 1)] == [lead > 0, lead < 0]
        results.add(lead)
    assert {-1, 1} <= results


def test_the_second_sides_keep_the_game_contract():
    check_game(SWARM.against(QUICK_HERO), games=16)
    check_game(DUEL.other_side(DUEL.default_opponent), games=16)


def test_the_swarm_scores_the_turns_that_the_ga_saves():
    game = SWARM.against(QUICK_HERO)
    results = rollout(game, hive_jax.weighted_swarm(game), 32)
    assert 0 < results.won.sum() < 32
    np.testing.assert_array_equal(50 - results.score, np.where(results.won, results.turns, 50))


def test_an_opponents_parameters_are_traced_and_its_batch_is_whole():
    batches = []

    def always(action, states, keys):
        batches.append(len(keys))
        return np.zeros((len(keys), 1), np.int32) + action

    def play(game):
        groups = jax.vmap(jax.vmap(game.init))(KEYS.reshape(4, 8))
        return jax.vmap(jax.vmap(game.step))(groups, np.zeros((4, 8, 1), np.int32), KEYS.reshape(4, 8)).reply

    games, compiled = [DUEL.against(Policy(always, np.int32(n), name=str(n))) for n in range(3)], jax.jit(play)
    assert [np.unique(compiled(game)).tolist() for game in games] == [[0], [1], [2]]
    assert (batches[-1], batches.count(32)) == (32, 1)
    assert games[0] != games[1] and games[0].describe_opponents() != games[1].describe_opponents()
    assert jax.jit(jax.vmap(play))(stack(games)).mean((1, 2)).tolist() == [0, 1, 2]


def test_an_unfit_opponent_is_refused():
    for opponent, cause in (
        (QUICK_HERO, "minimax plays the hive game, not swarm"),
        (hive_jax.weighted_swarm(hive_jax.HiveGame(hive_jax.Rules(hp=5))), "other rules"),
        (replace(HIVE.default_opponent, on_host=True), "outside JAX"),
        ((1, 2, 3), "an opponent is a policy"),
    ):
        with pytest.raises(UserError, match=cause):
            HIVE.against(opponent)
    with pytest.raises(UserError, match="3 numbers"):
        hive_jax.weighted_swarm(HIVE, (1, 2, np.nan))
