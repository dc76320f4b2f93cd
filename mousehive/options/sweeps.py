"""A sweep: the values to try for some settings, and every combination of them."""

import json
import math
import re
import zlib
from collections.abc import Callable, Iterable
from itertools import islice, permutations, product
from typing import Any, TypeAlias, TypeVar

import yaml
from pydantic_core import PydanticSerializationError, to_jsonable_python

from mousehive.options.values import MAX_SEEDS
from mousehive_core.commands import Options, refuse_unused
from mousehive_core.config import dotted, merged, nested
from mousehive_core.errors import UserError

Sweep = dict[str, tuple[Any, ...]]
Combination: TypeAlias = dict[str, Any]
T = TypeVar("T", bound=Options)

MAX_RUNS, LONGEST_FOLDER_NAME = MAX_SEEDS, 120
ALGORITHM_PREFIX, REWARD = "algorithm.", "reinforcement.reward"
KEYS_OF_THE_WHOLE = "out", "resume", "sweep", "watch", "cluster"


def label(combination: Combination) -> str:
    """As `--sweep` takes it: `model.type=mlp model.widths=[8,8]`."""
    return " ".join(
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in combination.items()
    )


def folder_name(combination: Combination) -> str:
    """The label in any order of its keys, with a checksum in place of whatever a folder's name cannot hold."""
    exact = ",".join(label({key: combination[key]}) for key in sorted(combination))
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:LONGEST_FOLDER_NAME]
    return exact if safe == exact else f"{safe}-{zlib.crc32(exact.encode(errors='backslashreplace')):08x}"


def combinations_of(sweep: Sweep) -> list[Combination]:
    """The last key changes fastest."""
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def _values(key: str, given: Any) -> tuple[Any, ...]:
    """A flag's text is read as the items of a YAML list, so one of them may be a list itself."""
    if isinstance(given, str):
        try:
            given = yaml.safe_load(f"[{given}]")
        except yaml.YAMLError:
            raise UserError(f"sweep: cannot read {key}={given}: separate its values with commas") from None
    values = tuple(islice(given, MAX_RUNS + 1)) if isinstance(given, Iterable) and not isinstance(given, dict) else ()
    if not values:
        raise UserError(f"sweep: {key} needs a list of one or more values")
    try:
        return tuple(to_jsonable_python(values, fallback=lambda array: array.tolist()))
    except (AttributeError, PydanticSerializationError):
        raise UserError(f"sweep: the values of {key} must be numbers, text or lists, as in a config") from None


def _checked(given: Any, flags: dict[str, Any]) -> Sweep:
    named = (
        dict(dotted({key: () if part is None else part for key, part in given.items()}))
        if isinstance(given, dict)
        else {}
    )
    if not named:
        raise UserError("sweep takes keys and the values to try for each, such as reinforcement.learning_rate")
    sweep: Sweep = {}
    for name, values in named.items():
        key = name.replace("-", "_")
        if key in ("seed", "seeds"):
            raise UserError(f"sweep cannot vary {key}: give --seeds, and each combination trains with them all")
        if key.partition(".")[0] in KEYS_OF_THE_WHOLE:
            raise UserError(f"sweep cannot vary {key}, which all its runs share")
        if key in sweep:
            raise UserError(f"sweep: {key} is given twice")
        sweep[key] = _values(key, values)
    for key, other in permutations(sweep, 2):
        if key.startswith(f"{other}."):
            raise UserError(f"sweep: {key} is part of {other}, so give only one of them")
    refuse_unused(dict(dotted(flags)).keys() & sweep.keys(), ["*"], "beside a sweep over it")
    return sweep


def _read_one(combination: Combination, config: dict, flags: dict, read: Callable[[dict, dict], T]) -> T:
    """One term of the reward may vary, while the others stay. The algorithm's attributes are not settings."""
    terms = {key.rpartition(".")[2]: value for key, value in combination.items() if key.startswith(f"{REWARD}.")}
    changes = {key: value for key, value in combination.items() if not key.startswith((f"{REWARD}.", ALGORITHM_PREFIX))}
    flags = merged(flags, nested(changes))
    if terms:
        stage: Any = read(config, merged({"reinforcement": {}}, flags)).model_dump()["reinforcement"]
        flags = merged(flags, nested({REWARD: (stage["reward"] if stage else {}) | terms}))
    return read(config, flags)


def _as_read(combination: Combination, options: Options) -> Combination:
    """With each value as the settings hold it, so that `1e-3` in a flag and 0.001 in Python are the same run."""
    settings, values = options.model_dump(mode="json", exclude_unset=True), {}
    for key, given in combination.items():
        *sections, name = key.split(".")
        section = settings
        for each in sections:
            section = section.get(each) or {}
        values[key] = section.get(name, given)
    return values


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(f"a sweep may have up to {MAX_RUNS:,} runs, counting each seed, and this one has more")


def read_combinations(
    given: Any, config: dict[str, Any], flags: dict[str, Any], read: Callable[[dict, dict], T]
) -> tuple[Sweep, list[tuple[Combination, T]]]:
    """The sweep with its values as they were read, and each combination with what `read(config, flags)` makes of it."""
    flags = nested(flags)
    sweep = _checked(given, flags)
    count = math.prod(map(len, sweep.values()))
    _check_size(count)
    combinations = []
    for combination in combinations_of(sweep):
        options = _read_one(combination, config, flags, read)
        _check_size(count * len(getattr(options, "seeds", None) or [0]))
        combinations.append((_as_read(combination, options), options))

    for key, values in sweep.items():
        distinct = {label({key: combination[key]}): combination[key] for combination, _ in combinations}
        if len(distinct) < len(values):
            raise UserError(f"sweep: a value of {key} is given twice, and would only repeat its runs")
        sweep[key] = tuple(distinct.values())
    return sweep, combinations
