"""What a model is, apart from its weights. Every checkpoint and export carries one of these."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, TypeAdapter, model_validator

from mousehive_core import card
from mousehive_core.config import LOWER_CASE, Settings, differences
from mousehive_core.errors import UserError, one_line
from mousehive_core.files import check_format
from mousehive_core.grammar import Grammar
from mousehive_core.sampling import HOTTEST, Sampling

FORMAT_VERSION = 2  # which adds arrays to a battle schema. Other models stay at 1, so that older readers open them
CUSTOM_GAME = "custom-battle"  # which has a user's battle schema for its rules
START_TOKEN = 0
NORM_EPSILON = 1e-6
FAINT = 1e-30  # keeps the cursor's log finite once no item is left
FORECAST_MOVES, RISK_DISCOUNT = 15, 0.85  # how far the any-maze cursor looks ahead, and how a later risk counts
MLP_WIDTHS = (64, 32)
# Stored only where they are not the default, so that older readers open the rest.
NEWER_KEYS = "memory", "widths", "temperature", "top_k"
TRANSFORMER_KEYS = "hidden_size", "hidden_dim", "num_layers", "num_heads", "num_kv_heads", "ff_dim", "conv_channels"
UNUSED_KEYS = {
    "transformer": ("widths",),
    "mlp": TRANSFORMER_KEYS,
    "convolution": ("num_layers", "num_heads", "num_kv_heads", "ff_dim", "cursor", "widths"),
}


def region_radii(size: int) -> tuple[int, ...]:
    """The distances within which the any-maze cursor counts what lies each way, on a board of this side."""
    return 2, 3, 4, 5, 7, 9, 12, 16, 22, 3 * size + 3


def check_observation_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 3):
        raise UserError(
            f"an observation is a flat vector or a (rows, columns, channels) picture, not shape {list(shape)}: "
            "flatten it, or give it an axis of channels"
        )


class Segment(NamedTuple):
    """A stretch of the observation that becomes one state token.

    Its numbers are divided by `scale`; or, if there are `levels`, each is a whole number from -1, made one-hot.
    """

    start: int
    stop: int
    scale: float = 1.0
    levels: int = 0


CARD_SEGMENTS = (
    Segment(card.WALLS, card.MOUSE, card.SCALE),
    Segment(card.MOUSE, card.PADDING, levels=12),
    Segment(card.SCALARS, card.SCALARS + 6, card.SCALE),
)


class ModelConfig(Settings):
    """The model card's `model_config` keys, and a few of our own."""

    type: Annotated[Literal["transformer", "mlp", "convolution"], LOWER_CASE] = "transformer"
    """For actions of one token, `mlp` is a network of dense layers, and `convolution` one for grids."""
    widths: tuple[Annotated[int, Field(ge=1, le=16_384)], ...] = Field(default=MLP_WIDTHS, min_length=1, max_length=32)
    """The width of each of the mlp's hidden layers."""
    hidden_dim: int = Field(default=64, ge=1, le=16_384)
    """The width of the transformer, or of the convolutional network's dense layer."""
    num_layers: int = Field(default=2, ge=1, le=128)
    """Transformer blocks."""
    num_heads: int = Field(default=4, ge=1)
    """Query heads."""
    num_kv_heads: int = Field(default=2, ge=1)
    """Key and value heads, each shared by a group of query heads."""
    ff_dim: int = Field(default=128, ge=1, le=65_536)
    """The feed-forward width."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Used in supervised training only."""
    cursor: bool = True
    """Give the network the game's designed features of the cell that it acts from."""
    memory: int = Field(default=0, ge=0, le=4096)
    """The width of a GRU that remembers earlier turns of a game. Only reinforcement and evolution can train it."""
    temperature: float = Field(default=card.TEMPERATURE, ge=0, le=HOTTEST)
    """The temperature that the trained network plays at by default. Self-play makes it 1, as it is in training."""
    top_k: int = Field(default=card.TOP_K, ge=0)
    """Likewise, how many of its likeliest tokens it chooses among; 0 for all. Self-play makes it 0."""
    conv_channels: tuple[int, ...] = (16, 32)
    """For a picture: one 3x3 convolution for each, of stride 2 in the transformer."""
    state_dim: int = Field(default=card.STATE_DIM, ge=1)
    """Set by the game."""
    picture_shape: tuple[int, int, int] | None = None
    """Set by the game."""
    vocab_size: int = Field(default=card.VOCABULARY, ge=1)
    """Set by the game."""
    max_program_length: int = Field(default=card.MAX_TOKENS, ge=1)
    """Set by the game."""
    end_token: int | None = card.END
    """Set by the game."""
    table_shapes: dict[str, tuple[int, ...]] = Field(default={})
    segments: tuple[Segment, ...] | None = Field(default=None, repr=False)  # set by the game, so it has no flag

    @classmethod
    def from_stored(cls, keys: dict[str, Any]) -> Self:
        """From a file's `model_config`. The card's and release 0.1's have no segments, which followed from the size."""
        config = cls(**keys)
        if "segments" in keys or config.picture_shape or config.state_dim != card.STATE_DIM:
            return config
        return config.model_copy(update={"segments": CARD_SEGMENTS})

    @model_validator(mode="before")
    @classmethod
    def _reads_ai_config(cls, keys: Any) -> Any:
        """`ai_config.yaml` calls the width `hidden_size`, and leaves the feed-forward at the usual four times that."""
        if isinstance(keys, dict) and "hidden_size" in keys:
            keys = dict(keys)
            width = TypeAdapter(int).validate_python(keys.pop("hidden_size"))
            if TypeAdapter(int).validate_python(keys.get("hidden_dim", width)) != width:
                raise ValueError("hidden_size and hidden_dim set the same thing: give one of them")
            return {"hidden_dim": width, "ff_dim": 4 * width} | keys
        return keys

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        heads_fit = self.hidden_dim % self.num_heads == 0 and self.num_heads % self.num_kv_heads == 0
        if self.type != "convolution" and not heads_fit:
            raise ValueError("num_heads must divide hidden_dim, and num_kv_heads must divide num_heads")
        has_long_actions = self.max_program_length > 1 and "max_program_length" in self.model_fields_set
        if self.type != "transformer" and has_long_actions:
            network = "an mlp" if self.type == "mlp" else "a convolutional network"
            raise ValueError(f"{network} chooses a single token, so this game needs the transformer")
        for segment in self.segments or ():
            if not 0 <= segment.start < segment.stop <= self.state_dim:
                raise ValueError(f"{segment} does not lie within an observation of {self.state_dim} numbers")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def head_dim(self) -> int:
        return self.hidden_dim // self.num_heads

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.picture_shape or (self.state_dim,)

    @property
    def reads_cursor(self) -> bool:
        return self.cursor and "cursor" not in UNUSED_KEYS[self.type]

    @property
    def state_segments(self) -> tuple[Segment, ...]:
        return self.segments or (Segment(0, self.state_dim),)

    @property
    def state_tokens(self) -> int:
        return 1 if self.picture_shape else len(self.state_segments)

    def sampling(self, temperature: float | None = None, top_k: int | None = None) -> Sampling:
        """How the network plays. It has its own value for each one that is not given."""
        return Sampling(
            self.temperature if temperature is None else temperature, self.top_k if top_k is None else top_k
        )

    def unlike(self, wanted: "ModelConfig") -> list[str]:
        """How this config differs from the keys that were given for another."""
        given = wanted.model_dump(exclude_unset=True)
        return differences(self.model_dump(include=set(given)), given)

    def for_game(
        self,
        shape: tuple[int, ...],
        grammar: Grammar,
        tables: dict[str, np.ndarray],
        segments: tuple[Segment, ...] | None = None,
    ) -> "ModelConfig":
        """Fills in the keys that the game decides, and refuses any that were given otherwise."""
        check_observation_shape(shape)
        decided = {
            "state_dim": math.prod(shape),
            "picture_shape": shape if len(shape) == 3 else None,
            "vocab_size": grammar.vocabulary,
            "max_program_length": grammar.length,
            "end_token": grammar.end_token,
            "table_shapes": {name: table.shape for name, table in tables.items()},
            "segments": segments,
        }
        for name in self.model_fields_set & decided.keys():
            if getattr(self, name) != decided[name]:
                raise UserError(f"model.{name} is {getattr(self, name)}, but this game needs {decided[name]}")
        if len(shape) != 3 and self.type == "convolution":
            raise UserError(f"a convolutional network reads a picture, but this game shows shape {list(shape)}")
        if len(shape) == 3 and segments:
            raise UserError("a game's segments divide a flat observation, but this game's is a picture")
        if len(shape) != 3 and self.conv_channels != ModelConfig().conv_channels:
            raise UserError("model.conv_channels has no effect in a game whose observation is not a picture")
        return ModelConfig.model_validate(self.model_dump() | decided)


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Attributes:
    game: the game's name and rules and, unless the file is older than that, its class.
    constants: observation indices, and the values that they must hold because the tables depend on them.
    reward: what the value head predicts: weights on the game's progress measures, and a `discount`.
    source: the file that this was read from, for errors to name.
    network: the class and fields of a user's own module, as text. Only the game's keys of `config` then apply.
    trained_on: checksums of the fixed levels, such as mazes, that it has trained on. None, in an older file, stands for
        all those of its game.
    """

    config: ModelConfig
    grammar: Grammar
    game: dict[str, Any]
    constants: tuple[list[int], list[float]] = ([], [])
    reward: dict[str, float] = field(default_factory=dict)
    source: str = "the model"
    network: str | None = None
    trained_on: tuple[str, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        unchanged = {key for key in NEWER_KEYS if getattr(self.config, key) == ModelConfig.model_fields[key].default}
        features = self.game["rules"]["features"] if self.game["name"] == CUSTOM_GAME else ()
        data = {
            "format_version": 2 if any("shape" in feature for feature in features) else 1,
            "model_config": self.config.model_dump(mode="json", exclude=unchanged),
            "grammar": self.grammar.to_dict(),
            "game": self.game["name"],
            "rules": self.game["rules"],
            "constants": list(self.constants),
            "reward": self.reward,
        }
        optional = {"game_class": self.game.get("class"), "network": self.network, "trained_on": self.trained_on}
        return data | {key: value for key, value in optional.items() if value is not None}

    @classmethod
    def from_dict(cls, data: Any, path: str | Path) -> Self:
        check_format(data, FORMAT_VERSION, path)
        try:
            # A default would stand in for a lost key unnoticed: the same weights fit several numbers of heads.
            if missing := ModelConfig.model_fields.keys() - {"segments", *NEWER_KEYS} - set(data["model_config"]):
                raise ValueError(f"its model_config has no {min(missing)}")
            game = {"name": data["game"], "rules": data["rules"]}
            if not isinstance(game["name"], str) or not isinstance(game["rules"], dict):
                raise ValueError("its game must be a name, and its rules a mapping")
            if "game_class" in data:
                game["class"] = data["game_class"]
            indices, values = data["constants"]
            config, grammar = ModelConfig.from_stored(data["model_config"]), Grammar.from_dict(data["grammar"])
            trained_on = tuple(map(str, data["trained_on"])) if "trained_on" in data else None
            network = data.get("network")
            return cls(config, grammar, game, (indices, values), data["reward"], str(path), network, trained_on)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
            raise UserError(f"{path} is damaged, or does not describe a mousehive model: {cause}") from error


def check_memory(memory: Any, width: int, *batch: int) -> None:
    """`memory` is None, or a tensor or array that can be updated in place."""
    if not width and memory is not None:
        raise UserError("memory has no effect on this network, which remembers nothing")
    if width and getattr(memory, "shape", None) != (*batch, width):
        raise UserError(
            "this network remembers earlier turns: begin each game with new_memory(), and give that as memory"
        )


def check_observations(observations: Any, shape: tuple[int, ...], constants: tuple[Any, Any]) -> np.ndarray:
    """float32[batch, *shape], from a batch of observations that a model can read."""
    try:
        with np.errstate(over="ignore"):
            batch = np.asarray(observations, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise UserError(f"an observation must be an array of numbers, of shape {list(shape)}") from None
    if batch.shape[1:] != shape:
        raise UserError(f"an observation must have shape {list(shape)}, not {list(batch.shape[1:])}")
    if not np.isfinite(batch).all():
        raise UserError("the observation holds NaN or infinite numbers")
    if (batch.reshape(len(batch), -1)[:, constants[0]] != constants[1]).any():
        raise UserError("the observation has other walls than the maze that this model was trained on")
    return batch
