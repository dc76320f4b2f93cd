import random
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hive_jax import ACTIONS, DEFAULT_MAP, FIXED_MAP, RANDOM_MAPS, HeroWeights, HiveGame, Map, Rules, minimax
from hive_jax.swarm import hundredths
from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.grid import bitboard
from tests.conftest import ROOT
from tests.reference.hive import GRID, Hive, distance, paths_from, random_map
from tests.replaying import replay_hive

AMBUSH = Map.load(ROOT / "examples" / "ambush.txt")
SIX = ((5, 5), (6, 6), (7, 2), (2, 2), (1, 7), (9, 0))


@pytest.mark.parametrize(
    ("rules", "depth", "weights", "ending", "games"),
    [
        (RANDOM_MAPS, 3, (10, 2, 1, 5), 10_000, 40),
        (Rules(AMBUSH, hp=150, ammo=10, range=4, damage=30), 2, (7, 5, 0, 9), 10_000, 12),
        (Rules(monsters=SIX, ammo=0, vision=3, monster_vision=7), 1, (10, 2, 1, 5), 10_000, 12),
        (Rules(monsters=SIX[:2], monster_health=3), 4, (10, 2, 1, 5), 10_000, 4),
        (Rules(monsters=SIX[:1], hp=40), 5, (10, 2, 1, 5), 10_000, 4),
        # Evaluations here pass 16 bits, so the ending's value is one more than the largest of them.
        (Rules(hp=5000, damage=900, monsters=SIX[:2]), 3, (50,) * 4, 50 * (200 + 46 + 5025 + 51) + 1, 12),
    ],
)
def test_lockstep_with_plain_alpha_beta(rules, depth, weights, ending, games):
    rng = random.Random(depth)

    def choose(game):
        return dict(zip(("action", "value", "nodes", "pruned"), game.search(depth, weights, ending), strict=True))

    swarms = [[round(rng.uniform(-1, 5), 3) for _ in range(3)] for _ in range(games)]
    recordings = [Hive(rules, rng, swarm).recording(choose) for swarm in swarms]
    assert replay_hive(rules, recordings, depth=depth, weights=HeroWeights(*weights)).terminated.all()


@pytest.mark.quick
def test_lockstep_through_illegal_actions_and_timeouts():
    rng, rules = random.Random(0), Rules(hp=400)
    recordings = [Hive(rules, rng).recording(lambda _: {"action": rng.randrange(-1, 8)}) for _ in range(60)]
    states = replay_hive(rules, recordings)
    assert {recording["outcome"] for recording in recordings} == {"defeat", "timeout"}
    assert states.invalid.any()


@pytest.mark.parametrize(("gem", "actions"), [((0, 0), [5, 1]), ((0, 1), [1, 5]), ((0, 0), [1, 3, 5, 1])])
def test_a_gem_on_the_start_or_the_exit_still_needs_interact(gem, actions):
    game, key = HiveGame(Rules(replace(DEFAULT_MAP, gem=gem, exit=(0, 1)))), jax.random.key(0)
    state, rewards = jax.jit(game.init)(key), []
    for action in [*actions, 0]:
        state = game.step(state, action, key)
        rewards.append(state.reward)
    assert rewards == [0] * (len(actions) - 1) + [1, 0]
    assert (state.won, state.turn) == (True, len(actions))


@pytest.mark.quick
def test_the_observation_matches_the_plain_game_and_hides_the_fog():
    rng = random.Random(4)
    games = [Hive(Rules(max_turns=12), rng) for _ in range(20)]
    states = replay_hive(games[0].rules, [game.recording(lambda g: {"action": g.search()[0]}) for game in games])
    hidden = 0
    for game, observation in zip(
        games, np.asarray(jax.jit(jax.vmap(HiveGame(games[0].rules).observe))(states)), strict=True
    ):
        expected = np.zeros((10, 10, 8))
        for cell in GRID:
            fog = distance(cell, game.hero) > 5
            health = sum(h for monster, h in zip(game.monsters, game.health, strict=True) if monster == cell)
            hidden += fog and health > 0
            hero, gem = game.visits[cell] / 12 + (cell == game.hero), cell == game.gem and not game.has_gem
            wall = cell not in game.floor
            expected[cell] = (
                hero,
                health / 2 * (not fog),
                gem,
                cell == game.exit,
                wall,
                game.hp / 100,
                game.ammo / 5,
                fog,
            )
        np.testing.assert_allclose(observation, expected, atol=1e-6)
    assert hidden


@pytest.mark.quick
def test_the_mask_shows_no_monster_in_the_fog_though_a_shot_hits_it():
    game, key = HiveGame(Rules(DEFAULT_MAP, monsters=((0, 7),), range=8)), jax.random.key(0)
    state = jax.jit(game.init)(key)
    assert jax.jit(game.legal_actions)(state).tolist() == [False, True, True, False, False, True]
    after = game.step(state, ACTIONS.index("FIRE"), key)
    assert (after.invalid, after.fight.ammo, after.fight.monster_health) == (False, 4, 1)


def test_random_maps_follow_the_plain_games_distribution_and_paths():
    count, rng = 4000, random.Random(5)
    boards = jax.device_get(jax.jit(jax.vmap(HiveGame().init))(jax.random.split(jax.random.key(5), count)).board)
    floors = np.asarray(bitboard.unpack(boards.floor, 100)).reshape(-1, 10, 10)
    plain = [random_map(rng, [(0, 0), (5, 5), (6, 6), (7, 2)]) for _ in range(count)]
    walls = Counter(cell for walls, _, _ in plain for cell in walls)
    assert all(abs((~floors[:, *cell]).sum() - walls[cell]) <= 4 * (2 * walls[cell]) ** 0.5 for cell in GRID)
    for ours, index in (boards.gem, 1), (boards.exit, 2):
        assert set(zip(*ours, strict=True)) == {board[index] for board in plain}
    for index in range(50):
        board, floor = take(boards, index), {cell for cell in GRID if floors[index][cell]}
        to_gem, to_exit = (paths_from(tuple(map(int, goal)), floor) for goal in (board.gem, board.exit))
        for cell in floor:
            assert board.to_go[:, cell[0] * 10 + cell[1]].tolist() == [
                to_gem[cell] + 1 + to_exit[board.gem],
                to_exit[cell],
            ]


def test_typed_weights_round_in_float64_and_traced_ones_vmap():
    assert hundredths((0.125, 1.005, 0.285)).tolist() == [round(100 * weight) for weight in (0.125, 1.005, 0.285)]
    init = jax.jit(jax.vmap(HiveGame(FIXED_MAP).init, (None, 0)))
    states = init(jax.random.key(0), jnp.array([[1.5, 0.8, 2], [0.1, 3, 5]]))
    assert states.swarm_weights.tolist() == [[150, 80, 200], [10, 300, 500]]


def test_a_tree_past_the_limit_is_refused():
    game = HiveGame(Rules(monsters=SIX[:4]))
    assert minimax(game, depth=4).name == "minimax"
    with pytest.raises(UserError, match="84,375,000 leaves"):
        minimax(game, depth=5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"monsters": ((0, 0),)}, r"start at \(0, 0\)"),
        ({"monsters": ((1, 2),)}, r"start at \(1, 2\)"),
        ({"monsters": ((3, 10),)}, "off the grid"),
        ({"monsters": ()}, "1 to 6 monsters"),
        ({"walls": ((9, 8), (8, 9))}, "cannot reach the exit"),
    ],
)
@pytest.mark.quick
def test_bad_maps_name_the_cause(changes, cause):
    with pytest.raises(UserError, match=cause):
        replace(DEFAULT_MAP, **changes)
