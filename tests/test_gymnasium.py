import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mousehive.table import GAMES
from mousehive_pi.errors import UserError


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_single_environments_pass_the_checker(name):
    env = gymnasium.make(f"mousehive.gym:{name.title()}-v0")
    check_env(env.unwrapped)
    env.reset(seed=0)
    terminated, rewards = False, 0
    while not terminated:
        observation, reward, terminated, _, info = env.step(env.action_space.sample())
        rewards += reward
    outcome = env.unwrapped.game.outcome(env.unwrapped.state)
    assert (info["won"], info["score"]) == outcome[:2] and (name != "mouse" or rewards == info["score"])
    np.testing.assert_allclose(observation, env.unwrapped.game.observe(env.unwrapped.state), 1e-6)
    env.reset(seed=0)
    with pytest.raises(UserError, match="111"):
        env.step(np.full(env.action_space.shape, 111))


@pytest.mark.parametrize("name", GAMES)
def test_vector_environments_restart_and_keep_the_last_observation(name):
    envs = gymnasium.make_vec(f"mousehive.gym:{name.title()}-v0", num_envs=16)
    first, _ = envs.reset(seed=1)
    envs.action_space.seed(1)
    ended = np.zeros(16, bool)
    for _ in range(envs.game.max_turns):
        observations, _, terminated, truncated, info = envs.step(envs.action_space.sample())
        assert observations in envs.observation_space and not truncated.any()
        assert name == "hive" or not info["invalid"].any()
        np.testing.assert_array_equal((info["final_obs"] != observations).reshape(16, -1).any(1), terminated)
        ended |= terminated
    assert ended.all()
    np.testing.assert_array_equal(envs.reset(seed=1)[0], first)
