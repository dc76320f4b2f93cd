"""A user's own Flax module, in the decoder and in checkpoints."""

from collections.abc import Callable, Sequence

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import mousehive
from mousehive_core.card import DECODER_GRAMMAR
from mousehive_core.errors import UserError
from mousehive_core.sampling import Sampling
from policy_jax.devices import AXIS, local_mesh
from policy_jax.nn import MLP, load_model, new_model, previous_tokens, save_model
from policy_jax.nn.shards import Shard, is_shard

BATTLE, HIVE, MOUSE = (mousehive.make_game(name) for name in ("battle", "hive", "mouse"))


class Small(nn.Module):
    vocabulary: int = 3
    widths: Sequence[int] = (8,)
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, observations, tokens):
        x = observations.reshape(len(observations), 1, -1)
        for width in self.widths:
            x = self.activation(nn.Dense(width)(x))
        x = nn.Dropout(0.5, deterministic=not self.has_rng("dropout"))(x)
        return nn.Dense(self.vocabulary)(x), nn.Dense(1)(x)[..., 0]


class Summing(nn.Module):
    """Each position sees the sum of the tokens before it."""

    def setup(self):
        self.encoder, self.embed, self.head = nn.Dense(8), nn.Embed(113, 8), nn.Dense(114)

    def predict(self, x):
        outputs = self.head(jnp.tanh(x))
        return outputs[..., :-1], outputs[..., -1]

    def __call__(self, observations, tokens):
        assert tokens.shape[1] == 12
        return self.predict(self.encoder(observations)[:, None] + self.embed(previous_tokens(tokens)).cumsum(1))


class Cached(Summing):
    def prefill(self, observations):
        return self.decode_step(self.encoder(observations), jnp.zeros(len(observations), jnp.int32), 0)

    def decode_step(self, cache, token, position):
        cache += self.embed(token)
        return *self.predict(cache), cache


class Forgetful(Cached):
    def decode_step(self, cache, token, position):
        return *self.predict(cache + self.embed(token)), cache


class HalfCached(Summing):
    def prefill(self, observations):
        raise AssertionError


class Peeking(Summing):
    def __call__(self, observations, tokens):
        return self.predict(self.embed(tokens))


class Wrong(nn.Module):
    fault: str

    @nn.compact
    def __call__(self, observations, tokens):
        x = observations[:, None]
        if self.fault == "state":
            x = nn.BatchNorm(use_running_average=False)(x)
        if self.fault == "dropout":
            x = nn.Dropout(0.5, deterministic=False)(x)
        logits, values = nn.Dense(3)(x), nn.Dense(1, kernel_init=nn.initializers.zeros)(x + tokens[..., None])
        misshapen = {"logits": (logits[:, 0], values[..., 0]), "values": (logits, values), "pair": logits}
        return misshapen.get(self.fault, (logits, values[..., 0]))


def inputs(model, count=32):
    observations = np.random.default_rng(0).random((count, *model.spec.config.observation_shape), np.float32)
    return observations, jax.random.split(jax.random.key(0), count)


@pytest.fixture(scope="module")
def small():
    return new_model(BATTLE, network=Small(widths=[8]))


@pytest.mark.parametrize("network", [Summing(), Cached()], ids=["plain", "cached"])
def test_sampled_programs_are_valid_and_score_as_they_were_sampled(network):
    model = new_model(MOUSE, network=network)
    decoder, (observations, keys) = model.decoder(), inputs(model)
    decoded = jax.jit(decoder.sample, static_argnums=3)(model.variables, observations, keys, Sampling(1, 0))
    scored = jax.jit(decoder.score)(model.variables, observations, decoded.tokens)
    decoded, scored, is_live = jax.device_get((decoded, scored, jax.jit(decoder.is_live)(decoded.tokens)))
    assert DECODER_GRAMMAR.accepts(np.asarray(decoded.tokens)).all() and is_live[:, -2].any()
    np.testing.assert_allclose(decoded.log_probabilities[is_live], scored.log_probabilities[is_live], atol=1e-5)
    np.testing.assert_allclose(decoded.values[is_live], scored.values[is_live], atol=1e-5)


@pytest.mark.parametrize(
    ("game", "network", "cause"),
    [
        (BATTLE, Small, "an instance of a flax.linen.Module.* not the class Small"),
        (BATTLE, Small(widths=np.array([8])), "must be hashable"),
        (BATTLE, Small(vocabulary=4), r"logits of shape .* = \[2, 1, 3\], not shape \[2, 1, 4\]"),
        (BATTLE, Wrong("logits"), r"logits of shape .* not shape \[2, 3\]"),
        (BATTLE, Wrong("values"), r"values of shape .* not shape \[2, 1, 1\]"),
        (BATTLE, Wrong("pair"), r"must return \(logits, values\)"),
        (BATTLE, Wrong("state"), "'batch_stats'"),
        (BATTLE, Wrong("dropout"), "has_rng"),
        (BATTLE, Wrong("peeks behind a zero layer"), "sees the token that it is to predict"),
        (MOUSE, Peeking(), "sees the token that it is to predict"),
        (MOUSE, HalfCached(), "both prefill and decode_step"),
        (MOUSE, Forgetful(), "other logits or values"),
    ],
)
def test_a_module_that_breaks_the_protocol_is_refused(game, network, cause):
    with pytest.raises(UserError, match=cause):
        new_model(game, network=network)


def test_the_hives_mask_applies_to_any_network():
    model = new_model(HIVE, network=Small(HIVE.grammar.vocabulary))
    keys = jax.random.split(jax.random.key(0), 256)
    states = jax.jit(jax.vmap(HIVE.init))(keys)
    legal = np.asarray(jax.jit(jax.vmap(HIVE.legal_actions))(states))
    policy = model.policy(HIVE, Sampling(100, 0))
    assert not legal.all()
    assert np.take_along_axis(legal, np.asarray(jax.jit(policy)(policy.params, states, keys)), 1).all()


def test_dropout_is_on_only_in_training_with_a_key(small):
    (observations, keys), actions = inputs(small), np.zeros((32, 1), np.int32)

    def values(training, key):
        return jax.jit(small.decoder(training=training).score)(small.variables, observations, actions, key).values

    np.testing.assert_array_equal(values(True, None), values(False, keys[0]))
    assert (values(True, keys[0]) != values(True, keys[1])).any()


@pytest.mark.parametrize("network", [Small(), MLP(3)], ids=["cast", "dtype field"])
def test_bfloat16_takes_effect_and_remat_is_refused(network):
    model = new_model(BATTLE, network=network)
    observations, _ = inputs(model)
    plain, rough = (
        jax.jit(model.first_logits, static_argnums=2)(model.variables, observations, precision)
        for precision in ("float32", "bfloat16")
    )
    assert rough.dtype == jnp.float32
    assert 0 < np.linalg.norm(rough - plain) < 0.05 * np.linalg.norm(plain)
    with pytest.raises(UserError, match="no `remat` field"):
        model.decoder(remat=True)


def test_sharded_kernels_get_the_gradients_of_whole_ones(small):
    (observations, _), params = inputs(small), small.variables["params"]

    def gradient(kernel, rows):
        def loss(kernel):
            changed = params | {"Dense_0": params["Dense_0"] | {"kernel": kernel}}
            return small.decoder().first({"params": changed}, rows).values.sum()

        return jax.tree.map(
            lambda leaf: leaf.columns if is_shard(leaf) else leaf, jax.grad(loss)(kernel), is_leaf=is_shard
        )

    sharded = jax.shard_map(
        lambda columns, rows: gradient(Shard(columns), rows),
        mesh=local_mesh(),
        in_specs=(P(None, AXIS), P(AXIS)),
        out_specs=P(None, AXIS),
        check_vma=False,
    )
    kernel = params["Dense_0"]["kernel"]
    np.testing.assert_allclose(
        jax.jit(sharded)(kernel, observations), jax.jit(gradient)(kernel, observations), atol=1e-5
    )


def test_a_checkpoint_names_its_module_and_loads_only_with_it(small, tmp_path):
    save_model(small, path := tmp_path / "model")
    loaded = load_model(path, network=Small())
    assert loaded.spec.network == "Small(vocabulary=3, widths=(8), activation=relu)"
    chex.assert_trees_all_equal(loaded.variables, small.variables)
    with pytest.raises(UserError, match=r"weights of Small\(.*never imports code.*network="):
        load_model(path)
    for other in Small(activation=nn.gelu), MLP(3):
        with pytest.raises(UserError, match=r"weights of Small\(.*not of"):
            load_model(path, network=other)

    for make, suffix in (mousehive.convert, ".pt"), (mousehive.export, ".tflite"):
        with pytest.raises(UserError, match="no PyTorch twin"):
            make(path, path.with_suffix(suffix))

    class Edited(Small):
        @nn.compact
        def __call__(self, observations, tokens):
            return nn.Dense(3)(observations)

    Edited.__name__ = "Small"
    with pytest.raises(UserError, match="its layers have changed"):
        load_model(path, network=Edited())
