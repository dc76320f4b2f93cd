import json

import chex
import jax
import numpy as np
import pytest
import torch

import mousehive
import policy_torch
from mouse_jax import END, ORIGINAL, LightweightGameSimulator, Maze, Rules, get_state_vector
from mousehive.api import conversion
from mousehive.loading.models import SHIPPED_FOLDER, open_model
from mousehive.loading.twin import to_torch
from mousehive.table import stock_game
from mousehive_core.config import read_config
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from mousehive_core.seal import sealed
from mousehive_pi import runtime
from mousehive_pi.options import SHIPPED_MODEL
from policy_jax import rollout
from policy_jax.nn.checkpoints import load_model
from policy_jax.nn.model import new_model
from policy_torch import StructureAwareTransformer2B
from policy_torch.export.tflite import to_tflite
from tests.conftest import ROOT, finish, process

SMALL_CARD = {"hidden_dim": 48, "num_layers": 2, "num_heads": 6, "num_kv_heads": 2, "ff_dim": 40, "dropout": 0.1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def made(name, suffix, quantize=None):
        path = folder / f"{name}-{quantize}.{suffix}"
        if not path.exists():
            conversion.convert(SHIPPED_FOLDER / name, path) if suffix == "pt" else conversion.export(
                made(name, "pt"), path, quantize
            )
        return path

    return made


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("mouse", {}),
        ("mouse", {"cursor": False}),
        ("hive", {}),
        ("hive", {"cursor": False}),
        ("hive", {"type": "mlp"}),
        ("hive", {"type": "convolution", "conv_channels": (4, 6)}),
        ("battle", {}),
    ],
)
def test_random_weights_agree_across_flax_torch_and_tflite(game, settings):
    model, rng = new_model(mousehive.make_game(game), ModelConfig(**SMALL_CARD, **settings)), np.random.default_rng(0)
    # Noise on every weight, since fresh biases and norm scales would hide a mix-up.
    params = jax.device_get(model.variables["params"])
    model.variables["params"] = jax.tree.map(lambda w: np.float32(w + 0.1 * rng.normal(size=w.shape)), params)
    probe = conversion.probe(model.spec, 64, 0)
    if game == "mouse":
        probe.actions[::2] = [110, 106, 0, 2, 110, 109, 2, 1, 3, END, END, END]
    expected, twin = conversion.outputs(model, probe), to_torch(model)
    for copy in twin, runtime.Model(to_tflite(twin, model.spec, probe.observations[:2])):
        np.testing.assert_allclose(conversion.outputs(copy, probe), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "suffix"), [("mouse", "pt"), ("hive", "safetensors"), ("battle", "pt")])
def test_a_round_trip_is_bit_exact(command, tmp_path, name, suffix):
    assert command("convert", name, tmp_path / f"model.{suffix}")["logit_error"] < 1e-4
    command("convert", tmp_path / f"model.{suffix}", tmp_path / "back")
    original, back = open_model(name), load_model(tmp_path / "back")
    chex.assert_trees_all_equal(original.variables, back.variables, strict=True)
    assert json.dumps(original.spec.to_dict()) == json.dumps(back.spec.to_dict())


@pytest.mark.parametrize("name", ["mouse", "hive"])
def test_whole_games_win_as_often_in_every_runtime(name, files):
    game = stock_game(open_model(name).spec.game)
    sources = name, files(name, "pt"), files(name, "tflite"), files(name, "tflite", "int8")
    flax, *copies, int8 = (rollout(game, mousehive.load_policy(source), 128) for source in sources)
    for copy in copies:  # they share the sampling noise, so only rounding can change a game
        assert (copy.score != flax.score).sum() <= 1 and (copy.turns != flax.turns).sum() <= 1
    assert abs(int8.win_rate - flax.win_rate) < 0.02


def test_a_model_converted_for_another_maze_plays_it_as_its_checkpoint_does(command, mistake, files, tmp_path):
    courtyard, moved = ROOT / "examples/courtyard.txt", tmp_path / "courtyard.pt"
    assert "exported for other rules" in mistake("rollout", "--policy", files("mouse", "pt"), "--maze", courtyard)
    command("convert", files("mouse", "pt"), moved, "--maze", courtyard)
    game = mousehive.make_game("mouse", maze=courtyard)
    flax, twin = (rollout(game, mousehive.load_policy(name, game), 8) for name in ("mouse", moved))
    assert twin.score.tolist() == flax.score.tolist()
    assert "the hive game has no rule 'maze'" in mistake("export", "hive", tmp_path / "hive.onnx", "--maze", "rooms")


def test_quantising_shrinks_the_weights_and_stores_them_once(files):
    full, half, quarter = (files("hive", "tflite", quantize).stat().st_size for quantize in (None, "fp16", "int8"))
    assert quarter < half < full
    assert files("mouse", "tflite").stat().st_size < 1.15 * files("mouse", "pt").stat().st_size


def test_the_pis_own_model_is_the_shipped_one():
    model = open_model("battle")
    probe = conversion.probe(model.spec, 64, 0)
    found = conversion.outputs(runtime.Model.load(SHIPPED_MODEL), probe)
    np.testing.assert_allclose(found, conversion.outputs(model, probe), atol=1e-4, rtol=0)


def test_a_failed_check_leaves_no_file(mistake, monkeypatch, tmp_path):
    monkeypatch.setattr("policy_torch.layers.NORM_EPSILON", 0.1)
    assert "disagrees" in mistake("convert", "hive", tmp_path / "hive.pt")
    assert not list(tmp_path.iterdir())


def test_the_cards_quick_start_plays(files):
    torch.manual_seed(0)
    checkpoint = torch.load(files("mouse-original", "pt"), weights_only=True)
    model = StructureAwareTransformer2B(**checkpoint["model_config"])
    model.load_state_dict(checkpoint["model_state_dict"])
    game, wins = LightweightGameSimulator(level=3, rules=checkpoint["rules"], seed=0), 0
    assert game.game.rules == ORIGINAL
    for _ in range(10):
        game.reset()
        while not (game.win_sign or game.lose_sign):
            state = get_state_vector(game).unsqueeze(0)
            program = (
                model.eval()
                .generate(state, max_length=12, temperature=0.3, top_k=10, grammar_constrained=True)[0]
                .tolist()
            )
            assert program[0] == 0
            game.execute_program(program[1 : program.index(END)])
        summary = game.get_state_dict()
        assert (summary["score"], game.win_sign) == (game.score, not np.any(summary["sc"]))
        wins += game.win_sign
    assert wins >= 8


def test_the_cards_bare_config_builds_a_model_that_trains_and_keeps_the_grammar():
    card = read_config(ROOT / "configs/card.yaml")["model"]
    with torch.device("meta"):
        assert sum(weight.numel() for weight in StructureAwareTransformer2B(**card).parameters()) > 170e6
    torch.manual_seed(0)
    model, states = StructureAwareTransformer2B(**card | SMALL_CARD), torch.rand(200, 828).round()
    for length in 1, 3, 4, 7, 12:
        programs = model.generate(states, max_length=length, temperature=5)[:, 1:]
        assert programs.shape[1] == length and (programs[:, -1] == END).all()
        assert [model.grammar.first_error(program) for program in programs.tolist()] == [None] * 200
    assert model.generate(states, temperature=5, top_k=0, grammar_constrained=False).unique().numel() > 100
    logits, values, _ = model(states, programs)
    (logits.square().sum() + values.sum()).backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_the_cards_own_checkpoint_and_other_files_get_clear_errors(mistake, tmp_path):
    torch.save({"model_config": SMALL_CARD, "model_state_dict": {"x": torch.ones(1)}}, tmp_path / "model_best.pt")
    torch.save({"model": torch.nn.Linear(1, 1)}, tmp_path / "pickled.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "model_best.pt").read_bytes()[:300])
    for name, cause in ("model_best", "unpublished"), ("pickled", "never loaded"), ("cut", "damaged"):
        assert cause in mistake("convert", tmp_path / f"{name}.pt", tmp_path / "out")


def test_the_runtime_refuses_bad_files_and_observations(files):
    content = files("mouse", "tflite").read_bytes()
    newer = sealed(content[:-8].replace(b'"format_version": 1', b'"format_version": 9'))
    flipped = content[:50_000] + bytes([content[50_000] ^ 1]) + content[50_001:]
    for bad, cause in (
        (content[:-100], "partly copied"),
        (flipped, "damaged"),
        (b"hello", "not a TFLite"),
        (newer, "version 9"),
    ):
        with pytest.raises(UserError, match=cause):
            runtime.Model(bad)
    model = runtime.Model(content)
    other_maze = LightweightGameSimulator(rules=Rules(Maze.load(ROOT / "examples/courtyard.txt")))
    for bad, cause in (
        ([0] * 7, "shape"),
        (model.samples[0] * np.nan, "NaN"),
        ("x", "numbers"),
        (other_maze.observe(), "other walls"),
    ):
        with pytest.raises(UserError, match=cause):
            model.act(bad)
    with pytest.raises(UserError, match="other walls"):
        policy_torch.load(files("mouse", "pt"))[0].generate(get_state_vector(other_maze)[None])


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("policy_torch.export.tflite", {"jax", "onnx"}),
        ("mousehive_pi.server.service", {"jax", "torch", "ai_edge_litert", "onnxruntime"}),
        ("mousehive.cli.train", {"torch"}),
    ],
)
def test_packages_load_without_what_they_must_not_need(module, absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {module}; print('loaded')"
    assert finish(process("-c", code)) == "loaded\n"
