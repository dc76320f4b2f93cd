"""Every folder in mousehive/checkpoints as a twin and an export. One test a model, so each file is made only once."""

import json

import chex
import jax
import numpy as np
import pytest
import torch

import policy_torch
from mousehive.api import conversion
from mousehive.loading.models import SHIPPED_FOLDER, open_model
from mousehive.loading.twin import from_torch, to_torch
from mousehive.table import SHIPPED
from mousehive_core.sampling import Sampling, decode
from mousehive_pi import runtime
from policy_jax.nn.checkpoints import read_spec

STATES, ONNX_STATES, SAMPLED_STATES = 512, 64, 32
LARGE_MODELS_STATES = {"mouse-plain": 128}
WITHOUT_MEMORY = [name for name in SHIPPED if name != "contest-hero"]  # test_exported_memory.py has that one
# An ONNX graph is slow to make, and follows from the config alone.
ONE_OF_EACH_CONFIG = {read_spec(SHIPPED_FOLDER / name).config: name for name in reversed(WITHOUT_MEMORY)}.values()


def greedy_probe(model, states):
    """Real states with Flax's greedy actions, so that one pass of a copy checks its outputs and its own choices."""
    observations = conversion.probe(model.spec, states, 0).observations
    keys = jax.random.split(jax.random.key(0), states)
    greedy = jax.jit(model.decoder().sample, static_argnums=3)(model.variables, observations, keys, Sampling(0))
    return conversion.Probe(observations, np.array(greedy.tokens))


def check_outputs_and_greedy_actions(copy, grammar, probe, legal, expected):
    found = conversion.outputs(copy, probe)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)
    logits, no_noise = found[..., :-1], np.zeros(grammar.length)
    actions = decode(grammar, Sampling(0), no_noise, logits[:, 0], legal, lambda _, position: logits[:, position])
    assert (actions == probe.actions).all(1).mean() >= 0.999


def check_sampled_actions(twin, exported, observations):
    grammar = exported.spec.grammar
    noise = np.random.default_rng(0).gumbel(size=(grammar.length, len(observations), len(grammar.used_tokens)))
    expected = twin.sample(torch.from_numpy(observations), grammar, Sampling(5), noise)
    found = [exported.sample(seen, Sampling(5), noise[:, [game]]) for game, seen in enumerate(observations)]
    np.testing.assert_array_equal(found, expected)


def check_onnx_takes_a_batch(content, probe, expected):
    """As a user would call the file, without the Pi runtime."""
    import onnxruntime  # only now, since the Pi runtime has turned its telemetry off

    session, (states, length) = onnxruntime.InferenceSession(content), probe.actions.shape
    inputs = {"observation": probe.observations}
    if length > 1:
        inputs["memory"] = np.zeros((states, session.get_inputs()[1].shape[1]), np.float32)
        inputs["step"] = np.zeros(states + 1, np.int32)
    for position in range(length):
        logits, value, legal, *memory = session.run(None, inputs)
        np.testing.assert_allclose(np.hstack([logits, value]), expected[:, position], atol=1e-4, rtol=0)
        assert legal.shape == logits.shape
        if memory:
            inputs |= {"memory": memory[0], "step": np.int32([*probe.actions[:, position], position + 1])}


@pytest.mark.parametrize("name", WITHOUT_MEMORY)
def test_flax_torch_tflite_and_onnx_agree_on_real_states(name, tmp_path):
    model = open_model(name)
    probe = greedy_probe(model, LARGE_MODELS_STATES.get(name, STATES))
    expected = conversion.outputs(model, probe)
    policy_torch.save(to_torch(open_model(name)), model.spec, tmp_path / "model.pt")
    twin, spec = policy_torch.load(tmp_path / "model.pt")
    with torch.inference_mode():
        legal = twin.prefill(torch.from_numpy(probe.observations))[0].legal.numpy()
    check_outputs_and_greedy_actions(twin, spec.grammar, probe, legal, expected)

    stored = sum(leaf.nbytes for leaf in jax.tree.leaves(model.variables))
    formats = {".tflite": STATES} | ({".onnx": ONNX_STATES} if name in ONE_OF_EACH_CONFIG else {})
    for suffix, states in formats.items():
        content = conversion.serialised(twin, spec, probe.observations[:2], suffix)
        # The weights are there once, and nothing of the machine that made the file.
        assert len(content) < stored + max(400_000, stored // 2) and b"policy_torch" not in content
        exported = runtime.Model(content)
        assert json.dumps(exported.spec.to_dict()) == json.dumps(model.spec.to_dict())
        first = conversion.Probe(*(part[:states] for part in probe))
        check_outputs_and_greedy_actions(exported, spec.grammar, first, legal[:states], expected[:states])
        check_sampled_actions(twin, exported, probe.observations[:SAMPLED_STATES])
        if suffix == ".onnx":
            check_onnx_takes_a_batch(content, first, expected[:states])

    chex.assert_trees_all_equal(from_torch(twin, spec).variables, open_model(name).variables, strict=True)


def test_mouse_plain_wins_in_the_pi_runtime_after_convert_and_export(command, tmp_path):
    assert not open_model("mouse-plain").spec.config.cursor
    command("convert", "mouse-plain", tmp_path / "plain.pt", "--states", 8)
    command("export", tmp_path / "plain.pt", tmp_path / "plain.tflite", "--quantize", "int8", "--states", 8)
    assert command("rollout", "--policy", tmp_path / "plain.tflite", "--batch", 32)["win_rate"] > 0.85
