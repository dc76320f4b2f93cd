"""ONNX files, and the input to Hailo's compiler."""

import jax
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import mousehive
from examples import auction
from mousehive.api import conversion
from mousehive.api.starting import first_custom_model
from mousehive.loading.models import open_model
from mousehive.options import TrainOptions
from mousehive_core.config import read_config
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig
from mousehive_pi import runtime
from mousehive_pi.options import SHIPPED_MODEL
from policy_jax.nn.checkpoints import save_model
from policy_jax.nn.model import new_model
from policy_torch.export import onnx_file
from tests.conftest import ROOT, finish, process
from tests.serving import OPENING, ask, client, serving, wait_for_version


@pytest.fixture(scope="module")
def battle_file(tmp_path_factory):
    return mousehive.export("battle", tmp_path_factory.mktemp("onnx") / "battle.onnx").destination


@pytest.mark.parametrize(("quantize", "saved"), [("fp16", 2), ("int8", 2.8)])
def test_quantised_files_are_smaller_and_pass_the_check(battle_file, command, tmp_path, quantize, saved):
    report = command("export", "battle", tmp_path / "battle.onnx", "--quantize", quantize)
    full = sum(weight.ByteSize() for weight in onnx.load(battle_file).graph.initializer)
    small = sum(weight.ByteSize() for weight in onnx.load(tmp_path / "battle.onnx").graph.initializer)
    assert report["logit_error"] > 1e-4 and full - small >= 0.99 * saved * 64 * 32


def test_a_failed_check_leaves_no_file(mistake, monkeypatch, tmp_path):
    monkeypatch.setattr(onnx_file, "to_int8", lambda matrix: (np.zeros_like(matrix, np.int8), matrix[:, 0]))
    assert "disagrees" in mistake("export", "battle", tmp_path / "battle.onnx", "--quantize", "int8")
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_is_refused_and_the_checksum_is_plain_metadata(battle_file):
    content = battle_file.read_bytes()
    assert [entry.key for entry in onnx.load_from_string(content).metadata_props] == ["mousehive", "crc32"]
    for bad in content[:-1], content[:-19], content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]:
        with pytest.raises(UserError, match="damaged"):
            runtime.Model(bad)


def test_the_file_claims_the_lowest_ir_version_that_its_opset_allows(battle_file):
    file = onnx.load(battle_file)
    assert (file.opset_import[0].version, file.ir_version) == (20, 9)


def test_rollout_and_the_service_play_either_file(battle_file, command, tmp_path):
    path, served = battle_file, tmp_path / "served.onnx"
    flags = "--difficulty", 0.6, "--batch", 128
    wins = [command("rollout", "--policy", file, *flags)["win_rate"] for file in (path, SHIPPED_MODEL)]
    assert wins[0] == wins[1]
    served.write_bytes(path.read_bytes())
    chances = []
    with serving(tmp_path, served) as server, client(server) as socket:
        for version in 1, 2:
            wait_for_version(socket, version)
            replies = [ask(socket, type="action", state=OPENING) for _ in range(100)]
            chances.append({reply["action"]: reply["probability"] for reply in replies})
            served.write_bytes(SHIPPED_MODEL.read_bytes())
    assert chances[0] == pytest.approx(chances[1], abs=1e-5)


def test_each_file_needs_only_its_own_back_end(battle_file):
    for path, other in (battle_file, "ai_edge_litert"), (SHIPPED_MODEL, "onnxruntime"):
        code = f"import sys; sys.modules.update(dict.fromkeys(['jax', 'torch', 'onnx', '{other}']));"
        code += "from mousehive_pi.cli import main; main()"
        assert "A battle action takes" in finish(process("-c", code, "latency", path, "--repeats", 1))


def check_hailo_folder(folder, model, as_observations):
    """Runs the graph in ONNX's own plain evaluator, on the calibration set, against Flax."""
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "calibration.npy", "compile.sh"}
    graph, calibration = onnx.load(folder / "model.onnx"), np.load(folder / "calibration.npy")
    assert {node.op_type for node in graph.graph.node} <= {"Gemm", "Conv", "Relu", "Reshape", "Flatten"}
    assert graph.ir_version == 8
    convolutions = [node for node in graph.graph.node if node.op_type == "Conv"]
    assert all(onnx.helper.get_node_attr_value(node, "kernel_shape") == [3, 3] for node in convolutions)
    observations = as_observations(calibration[:4])
    inputs = observations if observations.ndim == 2 else observations.transpose(0, 3, 1, 2)
    logits = [ReferenceEvaluator(graph).run(["logits"], {"observation": one[None]})[0][0] for one in inputs]
    np.testing.assert_allclose(logits, jax.jit(model.first_logits)(model.variables, observations), atol=1e-4)
    return calibration


def test_hailo_gets_the_battle_network_and_its_logged_states(command, tmp_path):
    log = ROOT / "examples/battles.csv"
    report = command("export", "battle", tmp_path / "hailo", "--for", "hailo", "--data", log)
    assert 0 < report["int8_error"] < 0.05 and report["int8_agreement"] > 0.95
    calibration = check_hailo_folder(tmp_path / "hailo", open_model("battle"), lambda states: states[:, 0, 0])
    logged = np.loadtxt(log, delimiter=",", skiprows=1, usecols=range(1, 8))
    assert len(calibration) + report["states"] == len(logged)
    unscaled = np.round(calibration[:, 0, 0] * [100, 100, 100, 100, 20, 5, 5])
    assert set(map(tuple, unscaled)) <= set(map(tuple, logged))


def test_hailo_gets_the_convolutional_network_without_its_mask(monkeypatch, tmp_path):
    monkeypatch.setattr(conversion, "CALIBRATION_STATES", 64)
    model = new_model(mousehive.make_game("hive"), ModelConfig(type="convolution", conv_channels=(4, 6), hidden_dim=8))
    model.variables["params"]["policy_head"]["kernel"] *= 100  # new logits are nearly 0, which would hide a mix-up
    save_model(model, tmp_path / "model")
    result = mousehive.export(tmp_path / "model", tmp_path / "hailo", for_="hailo")
    calibration = check_hailo_folder(tmp_path / "hailo", model, lambda states: states)
    assert calibration.shape == (64, *model.spec.config.picture_shape) and result.int8_error > 0


def test_hailo_refuses_the_rest_with_the_reason(mistake, tmp_path):
    save_model(new_model(mousehive.make_game("hive"), ModelConfig(type="mlp")), tmp_path / "cursor")
    options = TrainOptions(**read_config(ROOT / "examples/auction.yaml"), data="log.csv")
    save_model(first_custom_model(options, conversion.CustomBattle(options.battle_schema)), tmp_path / "own")
    (tmp_path / "short.csv").write_text(f"prize,lots_left,ai_coins,player_coins,action\n1,1,1,1,{auction.BIDS[0]}")
    out = tmp_path / "out"
    for arguments, cause in (
        (("mouse", out), "a second graph"),
        (("hive", out), "attention, gathers and casts"),
        ((tmp_path / "cursor", out), "its cursor gathers"),
        ((tmp_path / "own", out), "needs real states"),
        ((tmp_path / "own", out, "--data", tmp_path / "short.csv"), "calibration needs 128"),
        (("battle", out, "--quantize", "int8"), "quantize has no effect"),
        (("battle", tmp_path / "out.onnx"), "a new folder"),
    ):
        assert cause in mistake("export", *arguments, "--for", "hailo")
    assert not out.exists()
