"""A battle schema: the features that a turn-based game shows its AI, and the actions that the AI chooses from."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import chain, filterfalse
from operator import sub, truediv
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from mousehive_core.config import differences
from mousehive_core.errors import one_line

MAX_FEATURES, MAX_ACTIONS, MAX_NAME_LENGTH, LARGEST = 128, 256, 64, 1e12
MAX_NUMBERS = 2048  # in a state, so that it fits a message and a line of the log
NAME = r"[^\W_](?:[\w -]*\w)?"
JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
LOG_COLUMNS = "format_version battle player_id actor action legal outcome difficulty probability fallback".split()  # noqa: SIM905
OTHER_SIDE = {"ai": "player", "player": "ai"}
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Odds = Annotated[float, Field(ge=0, le=LARGEST)]


def column_name(name: str) -> str:
    """How a log spells a feature, and what any spelling of a column is reduced to."""
    return re.sub(r"[\s.\-]+", "_", unicodedata.normalize("NFC", name.strip().lower()))


def _action_key(name: Any) -> str:
    """What any spelling of an action is reduced to."""
    return unicodedata.normalize("NFC", str(name).strip().upper())


def _is_part_of_a_letter(character: str) -> bool:
    """An accent, a vowel sign or a joiner. `\\w` matches none of these, and Hindi, Thai and Persian need them."""
    return unicodedata.category(character).startswith("M") or character in JOINERS


def _check_name(name: str, pattern: str) -> None:
    bare = name[:1] + "".join(filterfalse(_is_part_of_a_letter, name[1:]))
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(pattern, bare):
        raise ValueError(f"a name is up to {MAX_NAME_LENGTH} letters, digits, spaces, _ and -")


@dataclass(frozen=True, config=STRICT)
class Feature:
    """One number of a state. The name `ai.health` stands for `{"ai": {"health": ...}}` in a message.

    Attributes:
        scale: the network reads the value divided by this. With none, it reads the range mapped onto -1 to 1.
        count: the value is a whole number, or a list to be counted, and is 0 if absent.
    """

    name: str
    min: Number
    max: Number
    scale: Annotated[float, Field(ge=1 / LARGEST, le=LARGEST)] | None = None
    count: bool = False

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.name.count(".") > 1:
            raise ValueError("a feature may lie one group deep, as ai.health does")
        _check_name(self.name, rf"({NAME}\.)?{NAME}")
        if column_name(self.name) in LOG_COLUMNS:
            raise ValueError("a battle log has a column of that name already: choose another")
        if self.max - self.min < 1 / LARGEST:
            raise ValueError(f"its min {self.min:g} must be below its max {self.max:g}")
        if self.count and (self.min != 0 or self.max % 1):
            raise ValueError("a count runs from 0 to a whole number")
        return self

    @property
    def size(self) -> int:
        return 1

    @property
    def value_type(self) -> Any:
        if not self.count:
            return Annotated[float, Field(ge=self.min, le=self.max)]
        counted = BeforeValidator(lambda value: len(value) if isinstance(value, list) else value)
        return Annotated[int, Field(ge=0, le=int(self.max)), counted]

    def logged(self, value: Any) -> Any:
        """A validated value as JSON data."""
        return value

    def numbers(self, values: Sequence[Any]) -> np.ndarray:
        """float64[states, size], from its validated value in each state."""
        return np.array(values, float)[:, None]


@dataclass(frozen=True, config=STRICT)
class ArrayFeature(Feature):
    """Several numbers of one range, such as a board. A value is kept as float64 bytes: compact, and a cache's key."""

    shape: Annotated[
        tuple[Annotated[int, Field(ge=1)], ...],
        Field(min_length=1, max_length=3),
        BeforeValidator(lambda shape: shape if isinstance(shape, list | tuple) else [shape]),
    ] = (1,)

    @model_validator(mode="after")
    def _is_no_count(self) -> Self:
        if self.count:
            raise ValueError("an array cannot be a count")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value_type(self) -> Any:
        return Annotated[bytes, PlainValidator(self._packed), PlainSerializer(bytes.hex)]

    def _packed(self, value: Any) -> bytes:
        """From nested lists, one flat list, or a CSV's cell."""
        wanted = f"it must be {' by '.join(map(str, self.shape))} numbers"
        try:
            if isinstance(value, str):
                value = json.loads(value.lower()) if value.startswith("[") else re.findall(r"[^\s,|]+", value)
            array = np.array(value, float)
        except (TypeError, ValueError, OverflowError, RecursionError):
            raise ValueError(wanted) from None
        if array.shape not in (self.shape, (self.size,)):
            raise ValueError(f"{wanted}, not {' by '.join(map(str, array.shape or (1,)))}")
        if not self.min <= array.min() <= array.max() <= self.max:
            raise ValueError(f"each number must be from {self.min:g} to {self.max:g}")
        return array.tobytes()

    def logged(self, value: bytes) -> Any:
        array = np.frombuffer(value).reshape(self.shape)
        return (array if (array % 1).any() else array.astype(np.int64)).tolist()

    def numbers(self, values: Sequence[bytes]) -> np.ndarray:
        return np.frombuffer(b"".join(values)).reshape(len(values), self.size)


@dataclass(frozen=True, config=STRICT)
class Action:
    """Attributes:
    odds: its odds in a casual move, at the easiest level and at the hardest.
    trait: what a status reply calls those odds, if not by the action's name.
    """

    name: str
    odds: Annotated[
        tuple[Odds, Odds], BeforeValidator(lambda odds: odds if isinstance(odds, list | tuple) else (odds, odds))
    ] = (1.0, 1.0)
    trait: str | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        _check_name(self.name, NAME)
        return self


def _named(kind: type, name: Any, keys: Mapping[str, Any]) -> Any:
    """Errors give the entry's name, where pydantic would give its place in a list."""
    try:
        return TypeAdapter(ArrayFeature if kind is Feature and "shape" in keys else kind).validate_python(
            {**keys, "name": str(name).strip()}
        )
    except pydantic.ValidationError as error:
        raise ValueError(f"{kind.__name__.lower()} {name!s:.80}: {one_line(error)}") from None


def _is_group(entry: Mapping[str, Any]) -> bool:
    """A group's entries are features, each a range or a mapping. A feature's are numbers, but for its shape."""
    nested = {str(key).lower() for key, part in entry.items() if isinstance(part, Mapping | list | tuple)}
    return len(nested) == len(entry) or bool(nested - {"shape"})


def _features_of(entries: Mapping[str, Any], group: str = "") -> Iterator[Feature]:
    for key, value in entries.items():
        name = f"{group}{key}"
        if isinstance(value, list | tuple) and len(value) == 2:
            yield _named(Feature, name, {"min": value[0], "max": value[1]})
        elif not (value and isinstance(value, Mapping)):
            raise ValueError(f"feature {name} needs a range, such as [0, 100] or {{min: 0, max: 100}}")
        elif _is_group(value):
            yield from _features_of(value, f"{name}.")
        else:
            yield _named(Feature, name, {str(key).lower(): part for key, part in value.items()})


def _actions_of(entries: Mapping[Any, Any]) -> Iterator[Action]:
    for name, value in entries.items():
        if isinstance(value, Mapping):
            yield _named(Action, name, {str(key).lower(): part for key, part in value.items()})
        else:
            yield _named(Action, name, {} if value is None else {"odds": value})


def _by_name(entry: Any) -> bool:
    """Whether a list's entry reads `coins: [0, 9]`, and not `{name: coins, ...}` as a model stores it."""
    return isinstance(entry, Mapping) and not isinstance(entry.get("name"), str)


def _listed_features(entry: Feature | Mapping[str, Any]) -> Iterable[Feature]:
    if isinstance(entry, Feature):
        return [entry]
    return _features_of(entry) if _by_name(entry) else [_named(Feature, entry["name"], entry)]


def _repeated(names: Iterable[str]) -> str | None:
    seen = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


@dataclass(frozen=True, config=STRICT)
class BattleSchema:
    """The network's inputs and outputs are in this order. YAML gives both as mappings from their names."""

    features: tuple[ArrayFeature | Feature, ...]
    actions: tuple[Action, ...]

    @field_validator("features", mode="before")
    @classmethod
    def _reads_features(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return tuple(_features_of(given))
        if isinstance(given, list | tuple) and all(isinstance(entry, Feature | Mapping) for entry in given):
            return tuple(chain.from_iterable(map(_listed_features, given)))
        raise ValueError("give each feature's name and range on a line of its own, such as `coins: [0, 10]`")

    @field_validator("actions", mode="before")
    @classmethod
    def _reads_actions(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return tuple(_actions_of(given))
        if isinstance(given, list | tuple):
            entries = ({entry: None} if isinstance(entry, str | int) else entry for entry in given)
            return tuple(chain.from_iterable(_actions_of(entry) if _by_name(entry) else [entry] for entry in entries))
        raise ValueError("give each action's name and casual odds on a line of its own, such as `PASS: 1`")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not 1 <= len(self.features) <= MAX_FEATURES or not 2 <= len(self.actions) <= MAX_ACTIONS:
            raise ValueError(f"a schema has 1 to {MAX_FEATURES} features, and 2 to {MAX_ACTIONS} actions")
        if self.size > MAX_NUMBERS:
            raise ValueError(f"a schema's features hold up to {MAX_NUMBERS:,} numbers in all, not {self.size:,}")
        if name := _repeated(self.columns):
            raise ValueError(f"two features would share the log's column {name}")
        if name := _repeated(map(_action_key, self.action_names)):
            raise ValueError(f"the action {name} is given twice")
        if clashes := {group for group, _ in self._paths} & {feature.name for feature in self.features}:
            raise ValueError(f"{min(clashes)} is both a feature and a group of features")
        if not all(map(any, zip(*(action.odds for action in self.actions), strict=True))):
            raise ValueError("some action's odds must be above 0, at the easiest level and at the hardest")
        return self

    @cached_property
    def size(self) -> int:
        """The numbers in a state, which are the network's inputs."""
        return sum(feature.size for feature in self.features)

    @cached_property
    def has_arrays(self) -> bool:
        return any(isinstance(feature, ArrayFeature) for feature in self.features)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(column_name(feature.name) for feature in self.features)

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        return tuple(action.name for action in self.actions)

    @cached_property
    def action_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.action_names)}

    @cached_property
    def action_type(self) -> Any:
        """Validates an action's name in any letter case or, unless some name is itself a number, its index."""
        spellings = {_action_key(name): name for name in self.action_names}
        if not any(map(str.isdigit, spellings)):
            spellings |= {str(index): name for name, index in self.action_indices.items()}
        names: Any = self.action_names
        return Annotated[Literal[names], BeforeValidator(lambda v: spellings.get(_action_key(v), v))]

    @cached_property
    def _paths(self) -> list[tuple[str, str]]:
        """Each feature's group, which may be empty, and its key."""
        return [feature.name.rpartition(".")[::2] for feature in self.features]

    @cached_property
    def state_type(self) -> Any:
        """Validates a message's state."""
        groups: dict[str, dict[str, Any]] = {"": {}}
        for feature, (group, key) in zip(self.features, self._paths, strict=True):
            kind: Any = Annotated[feature.value_type, Field(default=0)] if feature.count else feature.value_type
            groups.setdefault(group, {})[key] = kind
        typed_dict: Any = TypedDict
        ungrouped = groups.pop("")
        return typed_dict("State", {name: typed_dict("Group", keys) for name, keys in groups.items()} | ungrouped)

    def values(self, state: Mapping[str, Any]) -> tuple[Any, ...]:
        """A validated state's features, in order."""
        return tuple([state[group][key] if group else state[key] for group, key in self._paths])

    @cached_property
    def _offsets_and_scales(self) -> tuple[list[float], list[float]]:
        offsets = [0 if feature.scale else (feature.min + feature.max) / 2 for feature in self.features]
        return offsets, [feature.scale or (feature.max - feature.min) / 2 for feature in self.features]

    def scaled(self, values: Iterable[Any]) -> list[Any]:
        """Each feature's value, or its values, as the network reads them."""
        offsets, scales = self._offsets_and_scales
        return list(map(truediv, map(sub, values, offsets), scales))

    def observations(self, states: Sequence[tuple[Any, ...]]) -> np.ndarray:
        """float32[states, size]: the network's inputs, from the `values` of each state."""
        numbers = (feature.numbers([state[i] for state in states]) for i, feature in enumerate(self.features))
        return np.concatenate(self.scaled(numbers), 1, dtype=np.float32)

    @cached_property
    def mirrored_columns(self) -> tuple[str, ...]:
        """The columns with `ai_` and `player_` exchanged, which show a state as the player sees it."""
        sides = (column.partition("_") for column in self.columns)
        return tuple((OTHER_SIDE.get(side, side) if rest else side) + joint + rest for side, joint, rest in sides)

    @cached_property
    def why_one_sided(self) -> str | None:
        """Why the player's own moves cannot be learned from, if they cannot."""
        shapes = {column: getattr(each, "shape", ()) for column, each in zip(self.columns, self.features, strict=True)}
        for own, other in zip(self.columns, self.mirrored_columns, strict=True):
            if shapes.get(other) != shapes[own]:
                lacking = f"{other} of the shape of {own}" if other in shapes else other
                return f"a player's move is learned with the sides exchanged, but the schema has no feature {lacking}"
        return None

    def unlike(self, other: "BattleSchema") -> str | None:
        """The first field in which this schema differs from another."""
        for kind, own, others in ("feature", self.features, other.features), ("action", self.actions, other.actions):
            ours, theirs = ({entry.name: asdict(entry) for entry in entries} for entries in (own, others))
            for name in theirs | ours:
                if name not in ours or name not in theirs:
                    return f"it has {'an extra' if name in ours else 'no'} {kind} {name}"
                if changes := differences(ours[name], theirs[name]):
                    return f"its {kind} {name} differs: {changes[0]}"
            for name, wanted in zip(ours, theirs, strict=True):
                if name != wanted:
                    return f"it has the {kind} {name} in the place of {wanted}"
        return None
