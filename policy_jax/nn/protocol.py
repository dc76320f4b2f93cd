"""What is asked of a user's Flax module, and how it is checked, named in files, and run.

    __call__(observations [batch, ...], tokens [batch, length])
        -> logits [batch, length, vocabulary], values [batch, length]

Position i sees only the tokens before i. For cached decoding, a module may also have both of

    prefill(observations) -> logits [batch, vocabulary], values [batch], cache
    decode_step(cache, token [batch], position) -> logits, values, cache
"""

import dataclasses
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from jaxtyping import Array, Key, PyTree

from mousehive_core.errors import UserError, one_line
from mousehive_core.model_spec import ModelConfig
from policy_jax.checks import check_shape
from policy_jax.nn.shards import gathered

TRIAL_BATCH = 2
TOLERANCE = 1e-3  # of the outputs' size


def fields_of(module: nn.Module) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(module) if field.init]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def has_cache(network: Any) -> bool:
    module = network.module if isinstance(network, UserNetwork) else network
    return hasattr(module, "prefill") and hasattr(module, "decode_step")


def _frozen(value: Any) -> Any:
    if isinstance(value, nn.Module):
        return value.clone(**{name: _frozen(field) for name, field in fields_of(value).items()})
    if type(value) in (list, tuple):
        return tuple(_frozen(item) for item in value)
    if isinstance(value, dict):
        return FrozenDict({key: _frozen(item) for key, item in value.items()})
    return value


def hashable(network: Any) -> nn.Module:
    """The module with tuples for its lists, since compiled functions are cached by it."""
    if not isinstance(network, nn.Module):
        found = f"the class {network.__name__}" if isinstance(network, type) else f"a {type(network).__name__}"
        raise UserError(f"network must be an instance of a flax.linen.Module, such as Mine(), not {found}")
    network = _frozen(network)
    try:
        hash(network)
    except TypeError:
        raise UserError(f"the fields of {type(network).__name__} must be hashable: give an array as a tuple") from None
    return network


def describe(value: Any) -> str:
    """A module's class and fields, such as `Mine(width=64)`, in the same words in every process."""
    if isinstance(value, nn.Module):
        fields = [f"{name}={describe(field)}" for name, field in fields_of(value).items()]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, list | tuple):
        return f"({', '.join(describe(item) for item in value)})"
    if isinstance(value, Mapping):
        entries = sorted(f"{describe(key)}: {describe(item)}" for key, item in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(describe(item) for item in value))}}}"
    if isinstance(value, partial):
        return f"partial{describe((value.func, value.args, value.keywords))}"
    if hasattr(value, "__name__"):  # a function or a type
        return value.__name__
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


@dataclasses.dataclass(frozen=True)
class UserNetwork:
    """Gives a user's module the `clone` and `apply` that the decoder uses on the built-in networks.

    Attributes:
        dtype: below float32, it replaces the module's `dtype` field; without one, weights and observations are cast.
        predicts: if given, the only tokens whose logits are returned.
    """

    module: nn.Module
    config: ModelConfig
    dtype: Any = jnp.float32
    predicts: tuple[int, ...] | None = None

    def clone(self, **fields: Any) -> "UserNetwork":
        return dataclasses.replace(self, **fields)

    def apply(self, variables: PyTree, *inputs: Any, method: str = "__call__", rngs: Any = None) -> tuple:
        if method != "__call__":
            return self._run(variables, inputs, method, rngs)
        # The module always gets whole actions, so its weights may depend on their length.
        observations, tokens = inputs
        length = tokens.shape[1]
        tokens = jnp.pad(tokens, ((0, 0), (0, self.config.max_program_length - length)))
        logits, values = self._run(variables, (observations, tokens), method, rngs)
        return logits[:, :length], values[:, :length]

    def _run(self, variables: PyTree, inputs: tuple, method: str, rngs: Any) -> tuple:
        module, params = self.module, gathered(variables["params"])
        if self.dtype != jnp.float32 and "dtype" in fields_of(module):
            module = module.clone(dtype=self.dtype)
        elif self.dtype != jnp.float32:
            params = jax.tree.map(lambda leaf: leaf.astype(self.dtype), params)
            if method != "decode_step":
                inputs = inputs[0].astype(self.dtype), *inputs[1:]
        # Unless told otherwise, a GPU multiplies float32 as TF32.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else None):
            outputs: Any = module.apply({"params": params}, *inputs, method=method, rngs=rngs)

        self._check_outputs(outputs, inputs, method)
        logits, values, *cache = outputs
        if self.predicts is not None:
            logits = logits[..., np.array(self.predicts)]
        return logits.astype(jnp.float32), values.astype(jnp.float32), *cache

    def _check_outputs(self, outputs: Any, inputs: tuple, method: str) -> None:
        source = f"{type(self.module).__name__}.{method}"
        if method == "__call__":
            names, axes, shape = ["logits", "values"], "batch, length", inputs[1].shape
        else:
            batched = inputs[0] if method == "prefill" else inputs[1]
            names, axes, shape = ["logits", "values", "cache"], "batch", batched.shape[:1]
        if not isinstance(outputs, tuple | list) or len(outputs) != len(names):
            raise UserError(f"{source} must return ({', '.join(names)})")
        wanted = *shape, self.config.vocab_size
        check_shape(outputs[0], wanted, f"{source} must return logits of shape [{axes}, vocabulary] = {list(wanted)}")
        check_shape(outputs[1], shape, f"{source} must return values of shape [{axes}] = {list(shape)}")


def initial_params(module: nn.Module, config: ModelConfig, key: Key[Array, ""]) -> PyTree:
    name = type(module).__name__
    observations = jnp.zeros((TRIAL_BATCH, *config.observation_shape), jnp.float32)
    tokens = jnp.zeros((TRIAL_BATCH, config.max_program_length), jnp.int32)
    variables = nn.meta.unbox(module.init(key, observations, tokens))
    if others := sorted(variables.keys() - {"params"}):
        raise UserError(
            f"{name} keeps variables in '{others[0]}', but only 'params' are trained and saved: "
            "use layers without state, such as LayerNorm in place of BatchNorm"
        )
    if not variables:
        raise UserError(f"{name} has no parameters to train")
    return variables["params"]


def _trial_outputs(network: UserNetwork, key: Key[Array, ""]) -> tuple[Array, Array | None]:
    """Logits and values side by side, from random inputs.

    Returns:
        [1 + length, batch, length, vocabulary + 1]: row i has other tokens from position i on than the last row has.
        [batch, length, vocabulary + 1]: the last row again from cached decoding, if the module has that.
    """
    config, length = network.config, network.config.max_program_length
    init_key, noise_key, observation_key, token_key = jax.random.split(key, 4)
    # Noise on every weight, since a layer that starts at zero would hide what lies behind it.
    weights, unravel = jax.flatten_util.ravel_pytree(initial_params(network.module, config, init_key))
    variables = {"params": unravel(weights + 0.05 * jax.random.normal(noise_key, weights.shape, weights.dtype))}
    observations = jax.random.uniform(observation_key, (TRIAL_BATCH, *config.observation_shape), jnp.float32)
    tokens = jax.random.randint(token_key, (TRIAL_BATCH, length), 0, config.vocab_size, jnp.int32)

    def joined(logits: Array, values: Array) -> Array:
        return jnp.concatenate([logits, values[..., None]], -1)

    def changed_from(position: Array) -> Array:
        changed = jnp.where(jnp.arange(length)[None] >= position, (tokens + 1) % config.vocab_size, tokens)
        return joined(*network.apply(variables, observations, changed))

    def decode_step(cache: PyTree, position: Array) -> tuple[PyTree, Array]:
        logits, values, cache = network.apply(variables, cache, tokens[:, position - 1], position, method="decode_step")
        return cache, joined(logits, values)

    whole = jax.lax.map(changed_from, jnp.arange(length + 1))
    if not has_cache(network):
        return whole, None
    logits, values, cache = network.apply(variables, observations, method="prefill")
    cached = joined(logits, values)[None]
    if length > 1:
        _, later = jax.lax.scan(decode_step, cache, jnp.arange(1, length, dtype=jnp.int32))
        cached = jnp.concatenate([cached, later])
    return whole, cached.swapaxes(0, 1)


@lru_cache(maxsize=32)
def check_network(module: nn.Module, config: ModelConfig) -> None:
    """Refuses a module that would train without an error, and then not play as it was trained."""
    name = type(module).__name__
    if hasattr(module, "prefill") != hasattr(module, "decode_step"):
        raise UserError(f"{name} needs both prefill and decode_step for cached decoding, or neither")
    try:
        trial = jax.jit(partial(_trial_outputs, UserNetwork(module, config)))
        whole, cached = jax.device_get(trial(jax.random.key(0)))
    except flax.errors.InvalidRngError as error:
        raise UserError(
            f"{name} gets random numbers only in supervised training, so give nn.Dropout "
            f"deterministic=not self.has_rng('dropout'): {one_line(error):.80}"
        ) from error

    expected = whole[-1]
    tolerance = TOLERANCE * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).clip(max=10).max()
    agree = partial(np.allclose, rtol=TOLERANCE, atol=tolerance, equal_nan=True)
    for position in range(config.max_program_length):
        if not agree(whole[position, :, : position + 1], expected[:, : position + 1]):
            raise UserError(
                f"{name} sees the token that it is to predict, or a later one, by position {position}: "
                "position i may read only tokens[:, :i], which policy_jax.nn.previous_tokens lines up"
            )
    if cached is not None and not agree(cached, expected):
        raise UserError(f"{name}'s prefill and decode_step give other logits or values than its __call__ does")
