"""The twin under the things that PyTorch users do to a module, and its files under damage."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

import policy_torch
from mousehive.api import conversion
from mousehive.loading.models import open_model
from mousehive.loading.twin import to_torch
from mousehive_core.errors import UserError
from mousehive_pi import runtime
from mousehive_pi.options import SHIPPED_MODEL
from policy_torch.export.tflite import to_tflite

SUFFIXES = [".pt", ".safetensors"]


class Case:
    def __init__(self, name):
        model = open_model(name)
        self.name, self.spec, self.probe = name, model.spec, conversion.probe(model.spec, 16, 0)
        self.original, self.inputs = to_torch(model), tuple(map(torch.from_numpy, self.probe))
        self.logits = self.original(*self.inputs).logits.detach()
        self.greedy = self.original.generate(self.inputs[0], temperature=0)

    def twin(self):
        return copy.deepcopy(self.original)

    def check(self, model, tolerance=1e-4):
        found = model(*self.inputs).logits.float()
        torch.testing.assert_close(found, self.logits, atol=tolerance * self.logits.abs().max(), rtol=0)


@pytest.fixture(scope="module", params=["mouse", "hive", "battle"])
def case(request):
    return Case(request.param)


@pytest.fixture(scope="module")
def battle():
    return Case("battle")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.08)])
def test_a_cast_twin_predicts_generates_trains_and_saves(case, tmp_path, dtype, tolerance):
    twin, (observations, actions) = case.twin().to(dtype), case.inputs
    case.check(twin, tolerance)
    assert (twin.generate(observations.to(dtype), temperature=0) == case.greedy).all(1).float().mean() >= 0.75
    logits, values, _ = twin(observations.to(dtype), actions.to(torch.uint8))
    (logits.mean() + values.mean()).backward()
    assert logits.dtype == dtype and all(weight.grad.isfinite().all() for weight in twin.parameters())
    torch.testing.assert_close(dict(twin.named_buffers()), dict(case.original.named_buffers()), atol=0, rtol=0)
    for suffix in SUFFIXES:
        policy_torch.save(twin, case.spec, tmp_path / f"model{suffix}")
        loaded = policy_torch.load(tmp_path / f"model{suffix}")[0]
        torch.testing.assert_close(loaded.to(dtype).state_dict(), twin.state_dict(), atol=0, rtol=0)


def test_it_runs_under_autocast(case):
    with torch.autocast("cpu", torch.bfloat16):
        case.check(case.original, 0.08)
        assert (case.original.generate(case.inputs[0], temperature=0) == case.greedy).all(1).float().mean() >= 0.75


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_another_default_dtype_changes_nothing(case, tmp_path, dtype):
    torch.set_default_dtype(dtype)
    try:
        policy_torch.save(case.original, case.spec, tmp_path / "model.pt")
        loaded, checkpoint = policy_torch.load(tmp_path / "model.pt")[0], torch.load(tmp_path / "model.pt")
        case.check(loaded, 1e-6)
        assert loaded.generate(case.inputs[0], temperature=0).equal(case.greedy)
        built = policy_torch.StructureAwareTransformer2B(**checkpoint["model_config"])
        built.load_state_dict(checkpoint["model_state_dict"])
        case.check(built.eval(), 0.08)
    finally:
        torch.set_default_dtype(torch.float32)


def test_it_moves_and_pickles_and_takes_any_batch(case):
    twin = case.twin().to("meta", torch.float16)
    assert {tensor.device.type for tensor in twin.state_dict().values()} == {"meta"}
    assert twin(*(tensor.to("meta") for tensor in case.inputs)).logits.shape == case.logits.shape
    twin.float().to_empty(device="cpu").load_state_dict(case.original.state_dict())
    case.check(pickle.loads(pickle.dumps(twin)))
    assert twin(*(tensor[:0] for tensor in case.inputs)).logits.shape == case.logits[:0].shape


def test_it_compiles_as_one_graph_for_every_batch_size(case):
    observations, actions = case.inputs[0], case.inputs[1][:, :3]
    expected = case.original(observations, actions).logits
    compiled = torch.compile(case.twin(), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(observations, actions).logits, expected)
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    exported = torch.export.export(case.twin(), (observations[:3], actions[:3]), dynamic_shapes=shapes)
    torch.testing.assert_close(exported.module()(observations, actions).logits, expected)


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_distributed_training_reaches_every_weight(case, process_group, tmp_path):
    wrapped = nn.parallel.DistributedDataParallel(case.twin())
    for _ in range(2):  # the second pass fails if the first left a weight out
        logits, values, _ = wrapped(*case.inputs)
        (logits.mean() + values.mean()).backward()
    policy_torch.save(wrapped, case.spec, tmp_path / "model.pt")
    case.check(policy_torch.load(tmp_path / "model.pt")[0])


def with_compiled_head(twin):
    twin.policy_head = torch.compile(twin.policy_head)
    return twin


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        nn.DataParallel,
        lambda twin: torch.compile(nn.DataParallel(twin)),
        with_compiled_head,
        torch.optim.swa_utils.AveragedModel,
        lambda twin: twin.to(memory_format=torch.channels_last) if twin.config.picture_shape else twin,
    ],
)
def test_a_wrapped_twin_saves_as_a_plain_one(case, tmp_path, wrap, suffix):
    policy_torch.save(wrap(case.twin()), case.spec, tmp_path / f"model{suffix}")
    stored = torch.load(tmp_path / "model.pt")["model_state_dict"] if suffix == ".pt" else None
    assert stored is None or stored.keys() == case.original.state_dict().keys()
    loaded = policy_torch.load(tmp_path / f"model{suffix}")[0]
    torch.testing.assert_close(loaded.state_dict(), case.original.state_dict(), atol=0, rtol=0)


@pytest.mark.quick
def test_a_file_with_a_wrappers_keys_loads(battle, tmp_path):
    policy_torch.save(battle.original, battle.spec, path := tmp_path / "model.pt")
    torch.save(torch.load(path) | {"model_state_dict": nn.DataParallel(battle.twin()).state_dict()}, path)
    battle.check(policy_torch.load(path)[0])


@pytest.mark.quick
def test_a_wrapped_and_cast_twin_exports(battle):
    content = to_tflite(nn.DataParallel(battle.twin().double().train()), battle.spec, battle.probe.observations)
    found = conversion.outputs(runtime.Model(content), battle.probe)
    np.testing.assert_allclose(found[..., :-1], battle.logits, atol=1e-4)


def test_generate_uses_no_dropout_and_keeps_each_modules_mode(case):
    twin = case.twin().train()
    twin.value_head.eval()
    for module in twin.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.9
    modes = [module.training for module in twin.modules()]
    assert twin.generate(case.inputs[0], temperature=0).equal(case.greedy)
    assert [module.training for module in twin.modules()] == modes


def test_a_games_mask_forces_the_action_that_it_leaves(case):
    observations, actions = case.inputs
    only_these = nn.functional.one_hot(actions.long(), case.spec.grammar.vocabulary).bool()
    only_these[:, 1:] &= (actions[:, :-1] != (case.spec.grammar.end_token or -1))[..., None]  # none in the padding
    assert case.original.generate(observations, temperature=5, legal=only_these)[:, 1:].equal(actions.long())
    with pytest.raises(UserError, match="no token that the model may choose at position 0"):
        case.original.generate(observations, legal=only_these & (torch.arange(16) != 3)[:, None, None])
    with pytest.raises(UserError, match=r"must have the shape \(16, "):
        case.original.generate(observations, legal=only_these[0, 0])


@pytest.mark.quick
def test_the_pi_runtime_keeps_to_a_games_mask():
    model = runtime.Model.load(SHIPPED_MODEL, seed=0)
    for legal in [True, False, True], np.int8([[1, 0, 1]]):
        assert {model.act(model.samples[0], temperature=100, legal=legal)[0] for _ in range(50)} == {0, 2}
    for legal, cause in ([False] * 3, "no token"), ([True] * 2, r"\(3,\) or \(1, 3\), not"), ([0, 1, 2], "true or"):
        with pytest.raises(UserError, match=cause):
            model.act(model.samples[0], legal=legal)


def test_what_could_not_be_loaded_is_not_saved(battle, tmp_path):
    resized, diverged = battle.twin(), battle.twin()
    resized.policy_head, diverged.value_head.bias.data[0] = nn.Linear(32, 5), np.inf
    for model, spec, cause in (
        (resized, battle.spec, "do not fit"),
        (diverged, battle.spec, "not finite"),
        (battle.original, open_model("hive").spec, "another model"),
    ):
        with pytest.raises(UserError, match=cause):
            policy_torch.save(model, spec, tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_named_or_loads_unchanged(battle, tmp_path, suffix):
    policy_torch.save(battle.original, battle.spec, path := tmp_path / f"model{suffix}")
    content = path.read_bytes()
    for length in 0, 3, 100, len(content) // 2, len(content) - 30:
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=rf"model\{suffix} is damaged"):
            policy_torch.load(path)
    for at in range(0, len(content), 37):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        try:
            twin, spec = policy_torch.load(path)
        except UserError as error:
            assert str(path) in str(error) and "\n" not in str(error)
        else:  # the byte was padding
            torch.testing.assert_close(twin.state_dict(), battle.original.state_dict(), atol=0, rtol=0)
            assert spec.to_dict() == battle.spec.to_dict()


def test_a_file_with_a_key_missing_is_named(battle, tmp_path):
    policy_torch.save(battle.original, battle.spec, path := tmp_path / "model.pt")
    data = torch.load(path)
    fewer = dict(list(data["model_state_dict"].items())[1:])
    no_heads = {key: value for key, value in data["model_config"].items() if key != "num_heads"}
    partials = [data | {"model_state_dict": fewer}, data | {"model_config": no_heads}]
    for partial in partials + [{k: v for k, v in data.items() if k != key} for key in data]:
        torch.save(partial, path)
        with pytest.raises(UserError, match=r"model\.pt (is damaged|is not a mousehive|does not describe)"):
            policy_torch.load(path)
    safetensors.torch.save_file(fewer, tmp_path / "bare.safetensors")
    with pytest.raises(UserError, match="not a mousehive file"):
        policy_torch.load(tmp_path / "bare.safetensors")


def check_schema(content, versions):
    model = schema.ModelT.InitFromPackedBuf(content)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    assert {names[code.builtinCode]: code.version for code in model.operatorCodes if code.version > 1} == versions
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in model.buffers[1:]} == {0}


@pytest.mark.parametrize(
    ("quantize", "versions"),
    [
        (None, {"FULLY_CONNECTED": 5}),
        ("fp16", {"FULLY_CONNECTED": 5, "DEQUANTIZE": 3}),
        ("int8", {"FULLY_CONNECTED": 12}),
    ],
)
def test_exports_give_true_operator_versions_and_align_their_buffers(case, quantize, versions):
    check_schema(to_tflite(case.original, case.spec, case.probe.observations[:1], quantize), versions)


def test_the_pis_own_model_does_too():
    check_schema(SHIPPED_MODEL.read_bytes(), {"FULLY_CONNECTED": 5})
