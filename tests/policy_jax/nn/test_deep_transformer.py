"""A deep transformer scans its blocks, and must then do what the same blocks do one by one."""

from functools import cache

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec as P

from mouse_jax import MouseGame
from mousehive_core.model_spec import ModelConfig
from mousehive_core.sampling import Sampling
from policy_jax import devices
from policy_jax.evolution.networks import FactoredLayers
from policy_jax.evolution.populations import Factors
from policy_jax.nn import new_model
from policy_jax.nn.shards import Shard

LAYERS, BATCH = 5, 8
OBSERVATIONS = np.random.default_rng(0).integers(0, 11, (BATCH, 828)).astype(np.float32)
ACTIONS = np.random.default_rng(1).integers(0, 4, (BATCH, 12), np.int32)


def deep_model(layers=LAYERS):
    sizes = {"hidden_dim": 16, "num_heads": 2, "num_kv_heads": 1, "ff_dim": 16}
    return new_model(MouseGame(), ModelConfig(**sizes, num_layers=layers, dropout=0.5, cursor=False))


model_of = cache(deep_model)


def one_by_one():
    """Within this, blocks are not scanned."""

    def interceptor(method, args, kwargs, context):
        return False if context.method_name == "scans_blocks" else method(*args, **kwargs)

    return nn.intercept_methods(interceptor)


def loss(decoder, params, key=None):
    scored = decoder.score({"params": params}, OBSERVATIONS, ACTIONS, key)
    return (scored.values + scored.entropies).mean()


def gradient(decoder, params):
    return ravel_pytree(jax.grad(loss, 1)(decoder, params))[0]


@cache
def plain_gradient():
    with one_by_one():
        return jax.jit(lambda params: gradient(model_of().decoder(), params))(model_of().variables["params"])


def test_more_layers_add_no_products_to_the_program():
    def products(layers):
        def train_and_play():
            model = deep_model(layers)
            decoder, keys = model.decoder(), jax.random.split(jax.random.key(0), BATCH)
            played = decoder.sample(model.variables, OBSERVATIONS, keys, Sampling())
            return played, gradient(decoder, model.variables["params"])

        return jax.jit(train_and_play).lower().as_text().count("dot_general")

    assert products(LAYERS) == products(LAYERS + 3) > 0


def test_scanned_decoding_agrees_with_one_pass_of_separate_blocks():
    model, keys = model_of(), jax.random.split(jax.random.key(0), BATCH)
    decoder = model.decoder()
    decoded = jax.jit(decoder.sample, static_argnums=3)(model.variables, OBSERVATIONS, keys, Sampling(1, 0))
    with one_by_one():
        scored = jax.jit(decoder.score)(model.variables, OBSERVATIONS, decoded.tokens)
    is_live = np.asarray(decoder.is_live(decoded.tokens))
    assert is_live[:, 5].any()
    for name in ("log_probabilities", "values"):
        np.testing.assert_allclose(getattr(decoded, name)[is_live], getattr(scored, name)[is_live], atol=1e-5)


def test_a_scan_keeps_the_gradient_with_rematerialisation_and_sharded_kernels():
    decoder, params = model_of().decoder(remat=True), model_of().variables["params"]
    mesh = devices.local_mesh(2)

    def spec_of(path, _):
        return P(None, devices.AXIS) if path[0].key.startswith("blocks") and path[-1].key == "kernel" else P()

    specs = jax.tree.map_with_path(spec_of, params)

    def own_loss(params):
        return loss(decoder, jax.tree.map(lambda leaf, spec: leaf if spec == P() else Shard(leaf), params, specs))

    sharded_loss = jax.shard_map(own_loss, mesh=mesh, in_specs=(specs,), out_specs=P(), check_vma=False)
    gradients = jax.device_get(jax.jit(jax.grad(sharded_loss))(params))
    assert abs(gradients["blocks_0"]["qkv"]["kernel"]).max() > 1e-4
    np.testing.assert_allclose(ravel_pytree(gradients)[0], plain_gradient(), atol=1e-6)


def test_each_scanned_block_draws_its_own_dropout():
    """Every block adds just its last bias, so a unit's output counts the blocks that kept it."""
    model = model_of()
    params = jax.tree.map(np.zeros_like, model.variables["params"])
    for layer in range(LAYERS):
        params[f"blocks_{layer}"]["narrow"]["bias"] += 0.5

    def last_stream(key):
        streams = []

        def interceptor(method, args, kwargs, context):
            streams.extend(args if context.module.name == "norm" and context.method_name == "__call__" else ())
            return method(*args, **kwargs)

        with nn.intercept_methods(interceptor):
            loss(model.decoder(training=True), params, key)
        return streams[0]

    counts = np.asarray(jax.jit(last_stream)(jax.random.key(0)))
    assert np.unique(counts).tolist() == list(range(LAYERS + 1))
    assert counts.mean() == pytest.approx(LAYERS / 2, abs=0.1)


def test_every_block_shows_its_attention_under_its_own_name():
    model = model_of()
    network = model.decoder().network
    _, sown = jax.eval_shape(lambda: network.apply(model.variables, OBSERVATIONS, ACTIONS, mutable="intermediates"))
    assert sorted(sown["intermediates"]) == [f"blocks_{layer}" for layer in range(LAYERS)]


def test_eggroll_copies_no_kernel_of_a_block():
    model, copied = model_of(), []

    def trace(mean):
        def rank_one(leaf):
            return Factors(np.ones((1, leaf.size // leaf.shape[-1])), np.ones((1, leaf.shape[-1])))

        layers = FactoredLayers(mean, [rank_one(leaf) for leaf in jax.tree.leaves(mean)])
        with nn.intercept_methods(layers):
            loss(model.decoder(), layers.params)
        copied.extend(id(layers.params[f"blocks_{n}"]["qkv"]["kernel"]) in layers.unfactored for n in range(LAYERS))

    jax.eval_shape(trace, model.variables["params"])
    assert copied == [False] * LAYERS
