"""Each interface on a small input, a usual one and one ten times as large. Nothing was tuned to these sizes."""

from functools import partial
from typing import Any

import gymnasium

import mousehive
import mousehive.pettingzoo
from benchmarks.timing import Figures, peak_gigabytes, seconds
from policy_jax import rollout

# A game, a policy, the game's rules, and the usual number of games.
ROLLOUTS: tuple[tuple[str, str, dict[str, Any], int], ...] = (
    ("mouse", "planner", {"maze": "random"}, 3000),
    ("mouse", "planner", {"maze": "rooms", "maze_size": 17, "cats": 4}, 300),
    ("mouse", "mouse-any", {"maze": "random"}, 300),
    ("swarm", "swarm", {}, 3000),
    ("hive", "hive+search", {}, 300),
)
ENVIRONMENTS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("Mouse-v0", {"maze": "random"}),
    ("Hive-v0", {"opponent": "swarm"}),
    ("Swarm-v0", {}),
)
SMALL, USUAL_ENVS = 30, 300


def _label(*words: Any) -> str:
    return " ".join(" ".join(map(str, word.values())) if isinstance(word, dict) else word for word in words).strip()


def rollout_sizes() -> Figures:
    figures = {}
    for name, player, rules, usual in ROLLOUTS:
        game = mousehive.make_game(name, **rules)
        policy = mousehive.load_policy(player, game)
        for games in SMALL, usual, 10 * usual:
            figures[f"{_label(player, rules)}, {games:,}: games/s"] = games / rollout(game, policy, games).seconds
    return figures | {"peak GB": peak_gigabytes()}


def _steps_per_second(envs: Any, count: int) -> float:
    """Random actions. A game restarts in the step that ends it, so every step is a live one."""
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(32)]
    return count * len(actions) / seconds(lambda: [envs.step(action)[1] for action in actions], budget=0.5)


def _single_steps_per_second(env: Any) -> float:
    """With the resets between games."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(200)]

    def play() -> None:
        for action in actions:
            if env.step(action)[2]:
                env.reset()

    return len(actions) / seconds(play, budget=0.5)


def _pettingzoo_turns(env: Any, turns: int) -> None:
    for _ in range(turns):
        observation, _, terminated, _, _ = env.last()
        if terminated:
            env.reset()
        else:
            env.step(env.action_space(env.agent_selection).sample(observation.get("action_mask")))


def environment_sizes() -> Figures:
    figures = {}
    for name, keywords in ENVIRONMENTS:
        label, name = _label(name, keywords), f"mousehive.gym:{name}"
        figures[f"{label}, single: steps/s"] = _single_steps_per_second(gymnasium.make(name, **keywords))
        for count in SMALL, USUAL_ENVS, 10 * USUAL_ENVS:
            envs = gymnasium.make_vec(name, num_envs=count, **keywords)
            figures[f"{label}, {count:,}: steps/s"] = _steps_per_second(envs, count)
    env = mousehive.pettingzoo.env("hive")
    env.reset(seed=0)
    figures["PettingZoo hive: steps/s"] = 200 / seconds(partial(_pettingzoo_turns, env, 200), budget=0.5)
    return figures | {"peak GB": peak_gigabytes()}
