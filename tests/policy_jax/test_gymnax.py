"""The games through gymnax's interface, with Rejax as the learner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rejax

import mousehive
import mousehive.gymnax
from mouse_jax import END, LOOP
from policy_jax import rollout
from tests.games import Cue, CueRules

KEY = jax.random.key(0)
SMALL = {"total_timesteps": 4096, "eval_freq": 4096, "num_envs": 16, "learning_rate": 0.01}
LEARNERS = {
    rejax.PPO: {"num_steps": 8, "num_epochs": 2, "num_minibatches": 1},
    rejax.DQN: {"buffer_size": 1024, "fill_buffer": 64, "batch_size": 64},
}


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.__name__)
def test_rejax_learns(learner):
    env, params = mousehive.gymnax.make(Cue())
    settings = SMALL | LEARNERS[learner]
    algorithm = learner.create(env=env, env_params=params, **settings).replace(eval_callback=lambda *_: None)
    state, _ = jax.jit(algorithm.train)(KEY)
    assert rollout(env.game, env.policy(algorithm.make_act(state)), 256).win_rate > 0.85  # by chance it is 0.25


def test_an_episode_restarts_when_its_game_or_its_time_ends():
    env, params = mousehive.gymnax.make(Cue(CueRules(turns=3)))
    for limit, ends in (3, [False, False, True, False]), (2, [False, True, False, True]):
        _, state = env.reset(KEY, params)
        for is_end in ends:
            seen, state, _, done, _ = env.step(KEY, state, 0, params.replace(max_steps_in_episode=limit))
            assert done == is_end == (state.game.turn == 0) == seen[:3].any()


def test_the_mouse_writes_one_token_a_step():
    env, params = mousehive.gymnax.make("mouse")
    assert (env.action_space(params).n, env.observation_space(params).shape) == (12, (960,))
    assert params.max_steps_in_episode == 20 * 11
    actions = jnp.array([1, 10, 4, 3, 11])  # DOWN, LOOP 104 RIGHT, END

    def act(observation, key):
        return actions[observation[828:].sum().astype(int)]

    _, state = env.reset(KEY, params)
    program = env.policy(act)(None, jax.tree.map(lambda leaf: leaf[None], state.game.game), KEY[None])[0]
    np.testing.assert_array_equal(program, [1, LOOP, 104, 3] + [END] * 8)
    expected = env.game.step(state.game.game, program, jax.random.split(KEY)[0])
    rewards = []
    for action in actions:
        _, state, reward, _, info = env.step(KEY, state, action, params)
        rewards.append(reward)
        assert not info["invalid"]
    assert rewards == [0, 0, 0, 0, expected.reward]
    np.testing.assert_equal(*jax.device_get((state.game.game, expected)))
