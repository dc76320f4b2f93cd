"""The Flax network against its PyTorch twin, and the TFLite export against the same."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch

import mousehive
from benchmarks.timing import Figures, peak_gigabytes, seconds
from benchmarks.training import product_flops_per_second, step_flops, step_seconds
from mousehive.api.conversion import probe
from mousehive.loading.models import open_model
from mousehive.loading.twin import to_torch
from mousehive_core.config import read_config
from mousehive_core.model_spec import ModelConfig
from mousehive_core.sampling import Sampling
from mousehive_pi import runtime
from policy_jax.nn.model import new_model
from policy_torch.export.tflite import to_tflite

BATCH = 256
torch.set_num_threads(jax.device_count())


def _torch_seconds(work: Callable[[], object]) -> float:
    """With oneDNN on or off: which is faster depends on the processor."""
    times = []
    for enabled in True, False:
        torch.backends.mkldnn.enabled = enabled
        times.append(seconds(work))
    return min(times)


def _against_torch(work: str, ours: float, torch_work: Callable[[], object], compile: Callable[[], None]) -> Figures:
    eager = _torch_seconds(torch_work)
    compile()
    compiled = _torch_seconds(torch_work)
    rates = {"ours": ours, "torch eager": eager, "torch.compile": compiled}
    return {f"{name}: {work}/s": BATCH / time for name, time in rates.items()} | {"ratio": min(eager, compiled) / ours}


def decoding() -> Figures:
    model, twin = open_model("mouse"), to_torch(open_model("mouse"))
    observations = probe(model.spec, BATCH, 0).observations
    inputs = jax.device_put((model.variables, observations, jax.random.split(jax.random.key(0), BATCH)))
    ours = seconds(partial(jax.jit(model.decoder().sample, static_argnums=3), *inputs, Sampling()))

    def compile() -> None:
        twin.prefill, twin.decode_step = torch.compile(twin.prefill), torch.compile(twin.decode_step)

    return _against_torch("programs", ours, partial(twin.generate, torch.from_numpy(observations)), compile)


def training_step() -> Figures:
    model, twin = open_model("mouse"), to_torch(open_model("mouse"))
    observations, actions = probe(model.spec, BATCH, 0)
    # Neither side spends anything on the last token, which is always END.
    inputs, tokens = torch.from_numpy(observations), torch.from_numpy(actions[:, : model.spec.grammar.choices]).long()
    optimiser = torch.optim.AdamW(twin.parameters(), fused=True)

    def torch_step() -> None:
        logits, values, _ = twin(inputs, tokens)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()) + (values - 1).square().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimiser.step()

    return _against_torch("samples", step_seconds(model, observations, actions, "float32"), torch_step, twin.compile)


training_step_on_two_cores = training_step


def card_size_step() -> Figures:
    config = ModelConfig(**read_config(Path(__file__).parent.parent / "configs/card.yaml")["model"])
    model, rows = new_model(mousehive.make_game("mouse", "original"), config), 32
    observations, actions = probe(model.spec, rows, 0)
    sample = partial(jax.jit(model.decoder().sample, static_argnums=3), model.variables, observations)
    decoding = seconds(partial(sample, jax.random.split(jax.random.key(0), rows), Sampling()), 0)
    ours = step_flops(model, rows) / step_seconds(model, observations, actions, "float32", 0)
    peak = product_flops_per_second("float32", 2048)
    return {
        "weights": model.weight_count,
        "decoded programs/s": rows / decoding,
        "training GFLOP/s": ours / 1e9,
        "matrix product GFLOP/s": peak / 1e9,
        "% of the product's rate": 100 * ours / peak,
        "peak GB": peak_gigabytes(),
    }


def exported_program() -> Figures:
    """Whole greedy programs, one at a time, so that every runtime decodes the same tokens."""
    model = open_model("mouse")
    observations, twin = probe(model.spec, 64, 0).observations, to_torch(model)
    inputs = torch.from_numpy(observations)[:, None]
    eager = _torch_seconds(lambda: [twin.generate(state, temperature=0) for state in inputs])
    figures = {"torch eager: ms a program": 1000 * eager / len(inputs)}
    for quantize in None, "int8":
        exported = runtime.Model(to_tflite(twin, model.spec, observations[:1], quantize))
        ours = seconds(lambda act=exported.act: np.size([act(seen, 0)[0] for seen in observations]))
        figures |= {
            f"{quantize or 'fp32'}: ms a program": 1000 * ours / len(inputs),
            f"{quantize or 'fp32'}: ratio": eager / ours,
        }
    return figures
