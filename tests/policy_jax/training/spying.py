"""Looks inside a run through the public methods of `PPO`."""

import jax

from mousehive_core.model_spec import ModelConfig
from policy_jax import PPO, Trainer
from policy_jax.nn import new_model
from policy_jax.training.settings import TrainingSettings

SEEN = []


class Spy(PPO):
    def targets(self, learner, params, turns):
        targets = super().targets(learner, params, turns)
        jax.debug.callback(lambda *arrays: SEEN.append(jax.device_get(arrays)), turns, targets, learner.warm_up)
        return targets


def steps_of(game, model=None, supervised=None, until=None, **stage):
    """The turns, their targets and the length of the warm-up, in each step of PPO."""
    SEEN.clear()
    model = model or new_model(game, ModelConfig(type="mlp"))
    settings = TrainingSettings(supervised=supervised, reinforcement={"steps": 1} | stage, evaluation_games=0)
    Trainer(game, model, settings, algorithm=Spy()).train(until=until)
    jax.effects_barrier()
    return list(SEEN)
