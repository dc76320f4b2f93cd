"""The environments, against Gymnasium's checker, its `SyncVectorEnv` and its wrappers."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as wrappers

import mousehive.gym
from examples import dice
from mouse_jax import END, LOOP, LightweightGameSimulator, MouseGame
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from policy_jax.interop.single import GameEnv
from policy_jax.interop.tokens import TokenGame
from policy_jax.interop.vector import AHEAD, GameVectorEnv
from policy_jax.restarts import RESTART_BLOCK

NAMES = ["Mouse", "MouseTokens", "Hive", "Battle"]
ENVS = 4  # one size, so that each game compiles once


def make(name, **keywords):
    return gymnasium.make(f"mousehive.gym:{name}-v0", **keywords)


def make_vec(name, num_envs=ENVS, **keywords):
    return gymnasium.make_vec(f"mousehive.gym:{name}-v0", num_envs, **keywords)


def make_sync(name, num_envs=ENVS, autoreset_mode=AutoresetMode.SAME_STEP, **keywords):
    return make_vec(
        name, num_envs, vectorization_mode="sync", vector_kwargs={"autoreset_mode": autoreset_mode}, **keywords
    )


def assert_has_info(info, expected):
    for name in (name for name in expected if name[0] != "_" and name != "t"):  # "t" is an episode's duration
        mask = expected.get(f"_{name}", np.ones(ENVS, bool))
        if isinstance(expected[name], dict):
            assert_has_info(info[name], expected[name])
        else:
            np.testing.assert_allclose(info[name][mask], np.stack(expected[name][mask]), 1e-6, err_msg=name)


def assert_same_steps(envs, reference, steps):
    """Returns how many games ended."""
    endings, mode = 0, envs.metadata["autoreset_mode"]
    reference.action_space.seed(0)
    for _ in range(steps):
        actions = reference.action_space.sample()
        (*results, info), (*expected, expected_info) = envs.step(actions), reference.step(actions)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, 1e-5, 1e-6)
        assert_has_info(info, expected_info)
        for name in "_final_obs", "_final_info", "_episode", *["_won"] * (mode != AutoresetMode.SAME_STEP):
            assert (info.get(name, False) == expected_info.get(name, np.zeros(envs.num_envs, bool))).all()
        ended = expected[2] | expected[3]
        endings += ended.sum()
        if mode == AutoresetMode.DISABLED and ended.any():
            np.testing.assert_allclose(*(e.reset(options={"reset_mask": ended})[0] for e in (envs, reference)), 1e-6)
    return endings


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_single_environments_pass_the_checker(name):
    env = make(name)
    check_env(env.unwrapped)
    env.reset(seed=0)
    terminated, rewards = False, 0
    while not terminated:
        observation, reward, terminated, _, info = env.step(env.action_space.sample())
        rewards += reward
    outcome = env.unwrapped.game.outcome(env.unwrapped.state)
    assert (info["won"], info["score"]) == outcome[:2] and rewards == info["score"]
    np.testing.assert_allclose(observation, jax.jit(env.unwrapped.game.observe)(env.unwrapped.state), 1e-6)
    assert env.unwrapped.action_masks().any()
    env.reset(seed=0)
    with pytest.raises(UserError, match="111"):
        env.step(np.full(env.action_space.shape, 111))


@pytest.mark.parametrize(
    ("name", "mode", "limit"),
    [(name, AutoresetMode.SAME_STEP, 30 if name == "MouseTokens" else None) for name in NAMES]
    + [("Battle", mode, limit) for mode in AutoresetMode for limit in (1, 11)],
)
def test_vector_environments_play_as_sync_vector_env_does(name, mode, limit):
    envs, reference = (maker(name, autoreset_mode=mode, max_episode_steps=limit) for maker in (make_vec, make_sync))
    if mode != AutoresetMode.DISABLED:  # SyncVectorEnv hides a reset_mask from this wrapper, which then miscounts
        envs, reference = map(wrappers.RecordEpisodeStatistics, (envs, reference))
    assert (envs.observation_space, envs.action_space) == (reference.observation_space, reference.action_space)
    for seed in 3, None, [7, None, 0, 7]:
        np.testing.assert_allclose(envs.reset(seed=seed)[0], reference.reset(seed=seed)[0], 1e-6)
        assert envs.np_random_seed == reference.np_random_seed
        assert assert_same_steps(envs, reference, max(52, AHEAD + 1))
    masks = reference.unwrapped.call("action_masks")
    np.testing.assert_array_equal(envs.unwrapped.action_masks(), masks)


def test_a_batch_larger_than_a_block_of_restarts_plays_as_sync_vector_env_does():
    envs, reference = (maker("Battle", RESTART_BLOCK + 3, max_episode_steps=9) for maker in (make_vec, make_sync))
    envs.reset(seed=0), reference.reset(seed=0)
    assert assert_same_steps(envs, reference, 20) >= 2 * envs.num_envs


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_reset_mask_restarts_only_its_games(mode):
    envs, reference = (maker("Battle", autoreset_mode=mode, max_episode_steps=3) for maker in (make_vec, make_sync))
    envs.reset(seed=0), reference.reset(seed=0)
    for steps, seed in (2, None), (1, 5), (3, None):
        assert_same_steps(envs, reference, steps)
        mask = np.arange(ENVS) % 2 == steps % 2
        observations = (e.reset(seed=seed, options={"reset_mask": mask})[0] for e in (envs, reference))
        np.testing.assert_allclose(*observations, 1e-6)
    assert assert_same_steps(envs, reference, 6)


@pytest.mark.quick
def test_by_default_a_game_restarts_in_the_step_that_ends_it():
    envs = make_vec("Battle", render_mode=None, max_episode_steps=-1, disable_env_checker=True)
    first, _ = envs.reset(seed=1)
    for _ in range(20):
        observations, _, terminated, truncated, info = envs.step(np.zeros(ENVS, int))
        np.testing.assert_array_equal((info["final_obs"] != observations).any(1), terminated)
        np.testing.assert_array_equal(observations[terminated], first[terminated])
        assert ("final_info" in info) == terminated.any() and info["_invalid"].all() and not truncated.any()


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward, "rescale"])
def test_wrappers_give_what_they_give_over_sync_vector_env(wrapper):
    if wrapper == "rescale":
        wrapper = lambda envs: wrappers.RescaleObservation(envs, np.float32(-1), np.float32(1))  # noqa: E731
    envs, reference = (wrapper(maker("Battle", autoreset_mode="NextStep")) for maker in (make_vec, make_sync))
    envs.reset(seed=0), reference.reset(seed=0)
    assert assert_same_steps(envs, reference, 24)


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        ("Battle", [0, 2, 3, -1, 2**32, 2**32 + 1, np.uint8(1), np.uint64(2**64 - 1), [1], 1.0, 1.5, True, "1", None]),
        ("MouseTokens", [0, 12, -1, 2**32, 0.5]),
        (
            "Mouse",
            [[0] * 12, [0, END] + [999] * 10, [LOOP, 100, 3], [], [LOOP] * 12, [2**32] * 12, [0.0] * 12, [0] * 13],
        ),
    ],
)
def test_vector_and_single_environments_accept_the_same_actions(name, actions):
    env, envs = make(name).unwrapped, make_vec(name)
    for action in actions:
        env.reset(seed=0), envs.reset(seed=0)
        try:
            expected = env.step(action)[0]
        except UserError:
            expected = None
        try:
            observations, *_, info = envs.step([action] * ENVS)
        except UserError:
            assert expected is None, action
            continue
        assert info["invalid"][0] == (expected is None), action
        if expected is not None:
            np.testing.assert_allclose(observations[0], expected, 1e-6)


def test_a_vector_environment_takes_programs_of_different_lengths_and_flags_only_the_bad():
    envs, programs = make_vec("Mouse"), [[0], [LOOP, 104, 2], [], [0, 0, END]]
    padded = np.array([program + [END] * (12 - len(program)) for program in programs])
    envs.reset(seed=0)
    expected = envs.step(padded)
    envs.reset(seed=0)
    assert data_equivalence(envs.step(programs), expected, exact=True)
    padded[1, 1] = LOOP
    assert envs.step(padded)[4]["invalid"].tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: make("Battle").reset(options={"hp": 3}), "option 'hp'"),
        (lambda: make_vec("Battle").reset(options={"hp": 3}), "option 'hp'"),
        (lambda: make_vec("Battle").reset(options={"reset_mask": np.ones(ENVS, int)}), "reset_mask"),
        (lambda: make_vec("Battle").reset(options={"reset_mask": np.ones(ENVS + 1, bool)}), "reset_mask"),
        (lambda: make_vec("Battle").reset(options={"reset_mask": np.zeros(ENVS, bool)}), "reset_mask"),
        (lambda: make_vec("Battle").reset(seed=[1, 2]), "list of 4"),
        (lambda: make_vec("Battle").reset(seed=-1), "seed"),
        (lambda: make_vec("Battle", 0), "num_envs"),
        (lambda: make_vec("Battle", max_episode_steps=0), "max_episode_steps"),
        (lambda: make_vec("Battle", autoreset_mode="never"), "NextStep"),
        (lambda: make_vec("Battle", render_mode="braille"), "rgb_array"),
        (lambda: mousehive.gym.Env("battle", render_mode="braille"), "rgb_array"),
        (lambda: make_vec("Battle", hp=3), "no rule 'hp'"),
    ],
)
def test_a_mistake_is_refused_by_name(mistake, cause):
    with pytest.raises(UserError, match=cause):
        mistake()


def test_a_game_that_needs_a_reset_says_so():
    envs, actions = make_vec("Battle", autoreset_mode="Disabled", max_episode_steps=1), np.zeros(ENVS, int)
    with pytest.raises(ResetNeeded):
        make("Battle").unwrapped.step(0)
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": np.arange(ENVS) > 0})
    with pytest.raises(ResetNeeded):
        envs.step(actions)
    envs.reset()
    with pytest.raises(UserError, match=r"shape \(4,\)"):
        envs.step(actions[1:])
    envs.step(actions)
    with pytest.raises(ResetNeeded, match="game 0 has ended"):
        envs.step(actions)


def test_a_seeded_space_of_programs_stays_seeded_in_a_batch():
    space = make("Mouse").action_space
    space.seed(5)
    first, second = (batch_space(space, 64).sample() for _ in range(2))
    assert (first == second).all() and MouseGame.grammar.accepts(first).all()


@pytest.mark.parametrize("maker", [make, make_vec])
@pytest.mark.parametrize("name", NAMES)
def test_a_pickled_environment_plays_on_like_the_original(name, maker):
    env = pickle.loads(pickle.dumps(maker(name, render_mode="ansi", max_episode_steps=3)))
    env.reset(seed=0)
    env.step(env.action_space.sample())

    def play(env):
        return [env.step(env.action_space.sample()) for _ in range(4)], env.render(), env.reset()

    copy = pickle.loads(pickle.dumps(env))
    assert data_equivalence(play(copy), play(env), exact=True)


def test_a_pickled_simulator_plays_on_like_the_original():
    simulator = LightweightGameSimulator(rules="standard", seed=0)
    simulator.execute_program([0, 2])
    copy = pickle.loads(pickle.dumps(simulator))
    for act in lambda game: game.execute_program([LOOP, 105, 2]), LightweightGameSimulator.reset:
        act(copy), act(simulator)
        assert copy.get_state_dict() == simulator.get_state_dict()


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
def test_a_vector_environment_renders_each_game(mode):
    envs, reference = (maker("Hive", render_mode=mode) for maker in (make_vec, make_sync))
    envs.reset(seed=0), reference.reset(seed=0)
    frames = envs.render()
    assert data_equivalence(frames, reference.render(), exact=True) and not np.array_equal(*frames[:2])


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("Mouse", {"rules": "original", "lives": 1, "max_steps": 41, "max_runs": 7, "wall_penalty": 10_000}),
        ("Hive", {"hp": 41, "damage": 1000, "ammo": 0, "max_turns": 7, "monster_health": 47}),
        ("Battle", {}),
    ],
)
def test_observations_stay_within_bounds_that_follow_the_rules(name, rules):
    env = make(name, **rules).unwrapped
    space = env.observation_space
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    for step in range(1000):
        # The hive's hero also stands still, to pile up visits.
        observation, _, terminated, *_ = env.step(5 if name == "Hive" and step < 100 else env.action_space.sample())
        seen += [observation, env.reset()[0]] if terminated else [observation]
    assert all(observation in space for observation in seen) and (space.low < space.high).all()
    assert space.low.min() >= 6 * np.min(seen) - 1e-6 and space.high.max() <= 6 * np.max(seen)


def test_the_hives_mask_is_its_legal_actions():
    env = make("Hive").unwrapped
    legal_actions = jax.jit(env.game.legal_actions)
    env.reset(seed=0), env.action_space.seed(0)
    for _ in range(100):
        mask, action = env.action_masks(), env.action_space.sample()
        np.testing.assert_array_equal(mask, legal_actions(env.state))
        *_, terminated, _, info = env.step(action)
        assert info["invalid"] != mask[action]
        if terminated:
            env.reset()


def test_the_mask_of_programs_has_the_tokens_that_occur_at_each_position():
    env = make("Mouse").unwrapped
    env.reset(seed=0), env.action_space.seed(0)
    programs = batch_space(env.action_space, 20_000).sample()
    occurs = [np.bincount(tokens, minlength=END + 1) > 0 for tokens in programs.T]
    np.testing.assert_array_equal(env.action_masks(), np.ravel(occurs))


def test_tokens_play_the_program_that_they_spell_and_every_action_writes_one():
    game, key, generator = TokenGame(MouseGame()), jax.random.key(0), np.random.default_rng(0)
    step, observe, start = jax.jit(game.step), jax.jit(game.observe), jax.jit(game.init)(key)
    tokens, grammar, lengths = game.tokens.tolist(), MouseGame.grammar, set()
    for actions in [[0] * 11, [11], *generator.integers(12, size=(30, 11)).tolist()]:
        state, program = start, []
        for action in actions:
            rows = observe(state)[828:].reshape(11, 12)
            assert [tokens[i] for i in np.nonzero(rows)[1]] == program and state.reward == 0 == state.game.run
            allowed = [token for token in tokens if grammar.first_error([*program, token]) is None]
            program.append(tokens[action] if tokens[action] in allowed else allowed[action % len(allowed)])
            state = step(state, np.int32([action]), key)
            assert state.invalid == (tokens[action] not in allowed)
            if program[-1] == END:
                break
        expected = game.game.step(start.game, program, key)
        jax.tree.map(np.testing.assert_array_equal, state.game, expected)
        assert state.reward == expected.reward and not observe(state)[828:].any()
        lengths.add(len(program))
    assert {1, 11} < lengths


@pytest.mark.parametrize("name", ["MouseTokens", "Hive", "Battle"])
def test_stable_baselines3_trains_with_ppo(name):
    ppo = pytest.importorskip("stable_baselines3").PPO
    model = ppo("MlpPolicy", make(name), n_steps=128, batch_size=128, n_epochs=1, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    after = model.learn(256).policy.parameters_to_vector()
    assert model.ep_info_buffer and np.isfinite(after).all() and (after != before).any()


@pytest.mark.parametrize("x64", [False, True])
def test_a_users_game_needs_no_view_and_no_bounds(x64, monkeypatch):
    monkeypatch.setitem(GAMES, "dice", dice.ENTRY)
    monkeypatch.setitem(gymnasium.registry, "Dice-v0", None)  # so that the registration is undone
    del gymnasium.registry["Dice-v0"]
    mousehive.gym.register("dice")
    with jax.enable_x64(x64), jax.numpy_rank_promotion("raise"):
        envs, reference = make_vec("Dice"), make_sync("Dice")
        assert envs.reset(seed=0)[0].dtype == reference.reset(seed=0)[0].dtype == np.float32
        assert assert_same_steps(envs, reference, 8) and envs.action_masks().all()
        assert reference.envs[0].reset()[0] in reference.single_observation_space
    drawn = make("Dice", render_mode="ansi")
    drawn.reset(seed=0)
    assert drawn.render().startswith("observation 1 0 0")


@pytest.mark.parametrize("name", NAMES)
def test_jax_settings_change_no_episode(name):
    def episodes():
        envs = make_vec(name)
        envs.action_space.seed(0)
        actions = np.tile([0, 2] + [END] * 10, (ENVS, 1)) if name == "Mouse" else envs.action_space.sample()
        return envs.reset(seed=0), *(envs.step(actions) for _ in range(3))

    usual = episodes()
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"), jax.default_prng_impl("rbg"):
        assert data_equivalence(episodes(), usual, exact=True)


@dataclass(frozen=True)
class EndlessQuarters(dice.DiceGame):
    def step(self, state, action, key):
        return state._replace(total=state.total + 1, reward=jnp.float32(0.25))

    def outcome(self, state):
        return super().outcome(state)._replace(score=state.total / 4)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_fractions_are_kept_and_a_game_that_outlasts_max_turns_is_cut_off(mode):
    game = EndlessQuarters()
    env, envs = GameEnv(game), GameVectorEnv(game, ENVS, autoreset_mode=mode)
    env.reset(seed=0)
    for turn in range(1, game.max_turns + 1):
        _, reward, terminated, truncated, info = env.step(0)
        assert (reward, info["score"], terminated, truncated) == (0.25, turn / 4, False, turn == game.max_turns)
    reference = gymnasium.vector.SyncVectorEnv([lambda: GameEnv(game)] * ENVS, autoreset_mode=mode)
    envs.reset(seed=0), reference.reset(seed=0)
    assert assert_same_steps(envs, reference, 2 * game.max_turns + 1) == 2 * ENVS


class Keepsakes(NamedTuple):
    wide: jax.Array
    precise: jax.Array
    half: jax.Array
    negative: jax.Array


@dataclass(frozen=True)
class OddTypes(dice.DiceGame):
    def init(self, key):
        return Keepsakes(jnp.int64([2**40, -1]), jnp.float64(0.1), jnp.float16([0.5, -1.5]), jnp.int8(-3))

    def observe(self, state):
        return state.half


def test_a_state_keeps_values_of_every_width():
    with jax.enable_x64(True):
        env, envs = GameEnv(OddTypes()), GameVectorEnv(OddTypes(), 1)
        assert env.reset()[0].tolist() == envs.reset()[0][0].tolist() == [0.5, -1.5]
        assert [leaf.tolist() for leaf in env.state] == [[2**40, -1], 0.1, [0.5, -1.5], -3]
