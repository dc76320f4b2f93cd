"""Networks with memory, as twins and exports."""

import jax
import numpy as np
import pytest
import torch

import mousehive
import policy_torch
from mousehive.api import conversion
from mousehive.loading.models import open_model
from mousehive.loading.twin import to_torch
from mousehive_core.ai_config import Hardware
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from mousehive_pi import runtime
from mousehive_pi.server.reloader import ModelReloader
from policy_jax import rollout
from policy_jax.nn import new_model


def test_the_contests_hero_plays_the_same_games_in_every_runtime(tmp_path):
    mousehive.convert("contest-hero", tmp_path / "hero.pt", states=8)
    for suffix in ".tflite", ".onnx":
        mousehive.export(tmp_path / "hero.pt", tmp_path / f"hero{suffix}", states=8)
    game = mousehive.make_game("hive", "contest")
    expected = rollout(game, mousehive.load_policy("contest-hero"), 16)
    assert len(set(expected.turns.tolist())) > 4
    for path in tmp_path.iterdir():
        assert rollout(game, mousehive.load_policy(path), 16).turns.tolist() == expected.turns.tolist(), path

    exported, (twin, _) = runtime.Model.load(tmp_path / "hero.tflite"), policy_torch.load(tmp_path / "hero.pt")
    for forgetful in lambda: exported.act(exported.samples[0]), lambda: twin.generate(torch.tensor(exported.samples)):
        with pytest.raises(UserError, match="new_memory"):
            forgetful()
    with pytest.raises(UserError, match="the service keeps none"):
        ModelReloader(tmp_path / "hero.tflite", Hardware(), 0)


def test_a_transformer_remembers_alike_in_flax_torch_tflite_and_onnx():
    sizes = {"hidden_dim": 8, "num_layers": 1, "num_heads": 1, "num_kv_heads": 1, "ff_dim": 8, "conv_channels": (1,)}
    model = new_model(mousehive.make_game("swarm", monsters=((5, 5), (6, 6))), ModelConfig(memory=4, **sizes))
    observations = np.random.default_rng(0).random((2, *model.spec.config.observation_shape), np.float32)
    probe = conversion.Probe(observations, np.int32([[1, 2], [4, 0]]))
    expected = conversion.outputs(model, probe)
    remembered = jax.jit(model.decoder().remember)(model.variables, observations, np.ones((2, 4), np.float32))
    twin = to_torch(model)
    np.testing.assert_allclose(conversion.outputs(twin, probe), expected, atol=1e-5)
    for suffix in ".tflite", ".onnx":
        exported, memory = runtime.Model(conversion.serialised(twin, model.spec, observations, suffix)), np.ones(4)
        np.testing.assert_allclose(conversion.outputs(exported, probe), expected, atol=1e-5)
        exported.act(observations[0], memory=memory)
        np.testing.assert_allclose(memory, remembered[0], atol=1e-5)


def test_a_network_that_is_given_memory_plays_as_it_did():
    plain = open_model("battle")
    remembering, probe = plain.with_memory(4), conversion.Probe(np.eye(7, dtype=np.float32), np.zeros((7, 1), np.int32))
    assert remembering.weight_count > plain.weight_count
    np.testing.assert_allclose(conversion.outputs(remembering, probe), conversion.outputs(plain, probe), atol=1e-6)
