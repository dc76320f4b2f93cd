"""What is asked of a user's Flax module, and how it is checked, named in files, and run.

    __call__(observations [batch, ...], tokens [batch, length])
        -> logits [batch, length, vocabulary], values [batch, length]

Position i sees only the tokens before i. For cached decoding, a module may also have both of

    prefill(observations) -> logits [batch, vocabulary], values [batch], cache
    decode_step(cache, token [batch], position) -> logits, values, cache

A module with memory has `initial_memory(batch)`. Its `__call__` and `prefill` take the memory as a last argument, and
its `__call__` returns the next one, which must not depend on the tokens.
"""

import dataclasses
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Key, PyTree

from mousehive_core.errors import UserError, one_line
from mousehive_core.model_spec import ModelConfig
from policy_jax.checks import check_shape
from policy_jax.nn.shards import gathered
from policy_jax.randomness import Purpose, root_key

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

    @property
    def has_memory(self) -> bool:
        return hasattr(self.module, "initial_memory")

    def clone(self, **fields: Any) -> "UserNetwork":
        return dataclasses.replace(self, **fields)

    def initial_memory(self, variables: PyTree, batch: int) -> PyTree:
        if not self.has_memory:
            return None
        memory = self.module.apply({"params": gathered(variables["params"])}, batch, method="initial_memory")
        leaves = jax.tree.leaves(memory)
        if not leaves or any(jnp.shape(leaf)[:1] != (batch,) for leaf in leaves):
            name = type(self.module).__name__
            raise UserError(f"{name}.initial_memory({batch}) must return arrays whose first axis is {batch} long")
        return memory

    def apply(self, variables: PyTree, *inputs: Any, method: str = "__call__", rngs: Any = None) -> tuple:
        is_call = method == "__call__"
        whole = self._with_whole_actions(*inputs) if is_call else inputs
        outputs, _ = self._run(variables, whole, method, rngs)
        self._check_outputs(outputs, whole, method)
        logits, values, *rest = outputs
        if self.predicts is not None:
            logits = logits[..., np.array(self.predicts)]
        if is_call:
            logits, values = logits[:, : inputs[1].shape[1]], values[:, : inputs[1].shape[1]]
            # In a lower precision, a module may return its memory in another type than it began with.
            rest = jax.tree.map(lambda new, old: new.astype(old.dtype), rest, list(inputs[2:]))
        return logits.astype(jnp.float32), values.astype(jnp.float32), *rest

    def sown_losses(self, variables: PyTree, *inputs: Any, rngs: Any = None) -> dict[str, Float[Array, " batch"]]:
        _, sown = self._run(variables, self._with_whole_actions(*inputs), "__call__", rngs)
        batch, losses = len(inputs[0]), dict[str, Array]()
        for (*_, name), values in flatten_dict(sown.get("losses", {})).items():
            for value in jax.tree.leaves(values):
                if jnp.shape(value)[:1] not in ((), (batch,)):
                    raise UserError(f"the sown loss '{name}' needs a value for each sample, not {list(value.shape)}")
                each = jnp.reshape(value, (batch, -1)).mean(1) if jnp.ndim(value) else jnp.full(batch, value)
                losses[name] = losses.get(name, 0) + each.astype(jnp.float32)
        return losses

    def _with_whole_actions(self, observations: Array, tokens: Array, *memory: PyTree) -> tuple:
        """The module always gets whole actions, so its weights may depend on their length."""
        missing = self.config.max_program_length - tokens.shape[1]
        return observations, jnp.pad(tokens, ((0, 0), (0, missing))), *memory

    def _run(self, variables: PyTree, inputs: tuple, method: str, rngs: Any) -> tuple[Any, Any]:
        module, params = self.module, gathered(variables["params"])
        if self.dtype != jnp.float32 and "dtype" in fields_of(module):
            module = module.clone(dtype=self.dtype)
        elif self.dtype != jnp.float32:
            params = jax.tree.map(lambda leaf: leaf.astype(self.dtype), params)
            if method != "decode_step":
                inputs = inputs[0].astype(self.dtype), *inputs[1:]
        # Unless told otherwise, a GPU multiplies float32 as TF32.
        with jax.default_matmul_precision("highest" if self.dtype == jnp.float32 else None):
            return module.apply({"params": params}, *inputs, method=method, rngs=rngs, mutable="losses")

    def _check_outputs(self, outputs: Any, inputs: tuple, method: str) -> None:
        source = f"{type(self.module).__name__}.{method}"
        if method == "__call__":
            names, axes, shape = ["logits", "values", *["memory"] * self.has_memory], "batch, length", inputs[1].shape
        else:
            batched = inputs[0] if method == "prefill" else inputs[1]
            names, axes, shape = ["logits", "values", "cache"], "batch", batched.shape[:1]
        if not isinstance(outputs, tuple | list) or len(outputs) != len(names):
            raise UserError(f"{source} must return ({', '.join(names)})")
        wanted = *shape, self.config.vocab_size
        check_shape(outputs[0], wanted, f"{source} must return logits of shape [{axes}, vocabulary] = {list(wanted)}")
        check_shape(outputs[1], shape, f"{source} must return values of shape [{axes}] = {list(shape)}")
        if "memory" in names and jax.tree.map(jnp.shape, outputs[2]) != jax.tree.map(jnp.shape, inputs[2]):
            raise UserError(f"{source} must return a memory of the shapes that initial_memory gives")


def initial_params(module: nn.Module, config: ModelConfig, key: Key[Array, ""]) -> PyTree:
    name = type(module).__name__
    observations = jnp.zeros((TRIAL_BATCH, *config.observation_shape), jnp.float32)
    tokens = jnp.zeros((TRIAL_BATCH, config.max_program_length), jnp.int32)

    def first_turn(module: Any) -> Any:
        memory = [module.initial_memory(TRIAL_BATCH)] if hasattr(module, "initial_memory") else []
        return module(observations, tokens, *memory)

    variables = dict(nn.meta.unbox(module.init(key, method=first_turn)))
    variables.pop("losses", None)
    if others := sorted(variables.keys() - {"params"}):
        raise UserError(
            f"{name} keeps variables in '{others[0]}', but only 'params' are trained and saved: "
            "use layers without state, such as LayerNorm in place of BatchNorm"
        )
    if not variables:
        raise UserError(f"{name} has no parameters to train")
    return variables["params"]


class _Trial(NamedTuple):
    """A module's logits and values side by side, from fixed random inputs and weights.

    Attributes:
        whole: row i has other tokens from position i on than the last row has.
        memories: for each of those rows, the next memory as one vector.
        cached: the last row again from cached decoding, if the module has that.
    """

    whole: Float[Array, "1+length batch length vocabulary+1"]
    memories: Float[Array, "1+length numbers"]
    cached: Float[Array, "batch length vocabulary+1"] | None


def _trial(network: UserNetwork, key: Key[Array, ""]) -> _Trial:
    config, length = network.config, network.config.max_program_length
    init_key, noise_key, observation_key, token_key = jax.random.split(key, 4)
    # Noise on every weight, since a layer that starts at zero would hide what lies behind it.
    weights, unravel = jax.flatten_util.ravel_pytree(initial_params(network.module, config, init_key))
    variables = {"params": unravel(weights + 0.05 * jax.random.normal(noise_key, weights.shape, weights.dtype))}
    observations = jax.random.uniform(observation_key, (TRIAL_BATCH, *config.observation_shape), jnp.float32)
    tokens = jax.random.randint(token_key, (TRIAL_BATCH, length), 0, config.vocab_size, jnp.int32)
    memory = []
    if network.has_memory:  # from a turn before, so that what reads it is tried too
        memory = [
            network.apply(variables, observations[::-1], tokens, network.initial_memory(variables, TRIAL_BATCH))[2]
        ]

    def joined(logits: Array, values: Array) -> Array:
        return jnp.concatenate([logits, values[..., None]], -1)

    def changed_from(position: Array) -> tuple[Array, Array]:
        changed = jnp.where(jnp.arange(length)[None] >= position, (tokens + 1) % config.vocab_size, tokens)
        logits, values, *next_memory = network.apply(variables, observations, changed, *memory)
        return joined(logits, values), jax.flatten_util.ravel_pytree(next_memory)[0]

    def decode_step(cache: PyTree, position: Array) -> tuple[PyTree, Array]:
        logits, values, cache = network.apply(variables, cache, tokens[:, position - 1], position, method="decode_step")
        return cache, joined(logits, values)

    whole, memories = jax.lax.map(changed_from, jnp.arange(length + 1))
    network.sown_losses(variables, observations, tokens, *memory)  # which refuses one of the wrong shape
    if not has_cache(network):
        return _Trial(whole, memories, None)
    logits, values, cache = network.apply(variables, observations, *memory, method="prefill")
    cached = joined(logits, values)[None]
    if length > 1:
        _, later = jax.lax.scan(decode_step, cache, jnp.arange(1, length, dtype=jnp.int32))
        cached = jnp.concatenate([cached, later])
    return _Trial(whole, memories, cached.swapaxes(0, 1))


@lru_cache(maxsize=32)
def check_network(module: nn.Module, config: ModelConfig) -> None:
    """Refuses a module that would train without an error, and then not play as it was trained."""
    name = type(module).__name__
    if hasattr(module, "prefill") != hasattr(module, "decode_step"):
        raise UserError(f"{name} needs both prefill and decode_step for cached decoding, or neither")
    try:
        trial = jax.device_get(jax.jit(partial(_trial, UserNetwork(module, config)))(root_key(0, Purpose.VALIDATION)))
    except flax.errors.InvalidRngError as error:
        raise UserError(
            f"{name} gets random numbers only in supervised training, so give nn.Dropout "
            f"deterministic=not self.has_rng('dropout'): {one_line(error):.80}"
        ) from error

    whole, memories, cached = trial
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
    if not agree(memories[0], memories[-1]):
        raise UserError(f"the memory that {name} returns reads the tokens, but it is needed before they are chosen")
