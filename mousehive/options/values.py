"""What several commands share: types of values, read alike from a flag, a config and Python, and sections."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mousehive.importing import names_code
from mousehive_core.commands import Unused, kinds_of
from mousehive_core.config import LOWER_CASE, Settings
from mousehive_core.model_spec import UNUSED_KEYS, ModelConfig

MAX_SEEDS = 1024
WIDTH_ALIAS = "model.hidden_size", "model.hidden_dim"
SET_BY_THE_GAME = "state_dim", "picture_shape", "vocab_size", "max_program_length", "end_token", "segments"


def _split_numbers(value: Any) -> list[str]:
    """`5,5 6,6`, `(5, 5), (6, 6)` and nested lists all give the same flat list."""
    return re.findall(r"[^\s,;:()\[\]']+", str(value))


def _pairs(value: Any) -> list[tuple[str, str]]:
    numbers = _split_numbers(value)
    if len(numbers) % 2:
        raise ValueError("numbers must come in pairs, such as 5,5 6,6")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _texts(value: Any) -> list[Any]:
    """One name or path, or several. A `Path` is always a path, even if something built in has its name."""
    items = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(items, list | tuple):
        raise ValueError("give names or paths here, and anything else in a game from make_game")
    return [os.path.join(os.curdir, item) if isinstance(item, os.PathLike) else item for item in items]


def as_weights(value: Any) -> list[float]:
    """The numbers in a text such as `1,-0.2,2`, or none if it holds anything else."""
    try:
        return [float(number) for number in _split_numbers(value)]
    except ValueError:
        return []


def _swarms(value: Any) -> list[Any]:
    """Names, paths and weights. `1 -0.2 2`, `1,-0.2,2` and a list of the three all give one text."""
    swarms: list[Any] = []
    for item in _texts(value):
        if not as_weights(item):
            swarms.append(item)
        elif swarms and 0 < len(as_weights(swarms[-1])) < 3:
            swarms[-1] = ",".join([swarms[-1], *_split_numbers(item)])
        else:
            swarms.append(",".join(_split_numbers(item)))
    return swarms


def _seeds(value: Any) -> list[Any]:
    """`0 1 2`, `0-2` and `range(3)` all give the same list."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, Iterable):
        raise ValueError("give the seeds themselves, such as range(8), and not their number")
    seeds: list[Any] = []
    words = list(islice(value, MAX_SEEDS + 1))
    for word in words:
        span = re.fullmatch(r"(\d+)-(\d+)", str(word))
        if span:
            seeds += range(int(span[1]), int(span[2]) + 1)[: MAX_SEEDS + 1]
        elif len(words) == 1 and isinstance(word, str):
            raise ValueError("give the seeds themselves, such as 0 1 2 or 0-7, and not their number")
        else:
            seeds.append(word)
    return seeds


def _distinct(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not 1 <= len(seeds) <= MAX_SEEDS:
        raise ValueError(f"give 1 to {MAX_SEEDS:,} seeds")
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is given twice")
    return seeds


def from_text(kind: Any, value: Any) -> Any:
    """A flag's words, or a config's text, in the shape of the type that they are for. No word at all means true."""
    kinds = kinds_of(kind)
    sequences = [each for each in kinds if (get_origin(each) or each) in (tuple, list)]
    if isinstance(value, list | tuple) and len(value) == 1 and not sequences:
        value = value[0]
    if value == [] and not sequences:
        return True
    if sequences and isinstance(value, str | list | tuple):
        part = (*get_args(sequences[0]), Any)[0]
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        if len(items) == 1 and isinstance(items[0], str) and get_origin(part) not in (tuple, list):
            items = items[0].split(",")
        return tuple(from_text(part, item) for item in items)
    if isinstance(value, str) and str not in kinds:
        with suppress(ValueError):
            return json.loads(value)
    return value


Name = Annotated[str, LOWER_CASE]
GameName = Annotated[str, BeforeValidator(lambda name: name if names_code(name) else str(name).strip().lower())]
Precision = Annotated[Literal["float32", "bfloat16"], LOWER_CASE]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_split_numbers)]
NamesOrPaths = Annotated[tuple[str, ...], BeforeValidator(_texts)]
Swarms = Annotated[tuple[str, ...], BeforeValidator(_swarms)]
Places = Annotated[tuple[tuple[int, int], ...], BeforeValidator(_pairs)]
Ranges = Annotated[tuple[tuple[float, float], ...], BeforeValidator(_pairs)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Seeds = Annotated[tuple[Seed, ...], BeforeValidator(_seeds), AfterValidator(_distinct)]


class Cluster(Settings):
    """A job of several processes, each started with the same command."""

    auto: bool = False
    """Let JAX detect the job, from Slurm, Open MPI or a TPU's metadata server."""
    coordinator: str | None = Field(default=None, pattern=r"^.+:\d+$")
    """HOST:PORT of process 0, for a job of several processes."""
    processes: int | None = Field(default=None, ge=1)
    """How many processes the job has."""
    process: int | None = Field(default=None, ge=0)
    """This process's number, from 0."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        given = [value is not None for value in (self.coordinator, self.processes, self.process)]
        if given != [not self.auto] * 3:
            raise ValueError("give either auto, or all of coordinator, processes and process")
        if self.processes and self.process and self.process >= self.processes:
            raise ValueError(f"there is no process {self.process} among {self.processes}, which count from 0")
        return self


def unused_cluster_keys(cluster: Cluster | None) -> Iterator[Unused]:
    if not (cluster and cluster.coordinator):
        yield Unused(["cluster.process*"], "without cluster.coordinator")


def unused_model_keys(model: ModelConfig, start: str | None, flags: set[str]) -> Iterator[Unused]:
    for key in UNUSED_KEYS[model.type]:
        fitting = next(kind for kind, unused in UNUSED_KEYS.items() if key not in unused)
        when = f"on the {model.type} network: add --model.type {fitting}"
        yield Unused([f"model.{key}"], when, flags_only="model.type" in flags)
    # These may be given, if they agree with the game and with the model to start from.
    yield Unused(["model.*"] if start else [f"model.{key}" for key in SET_BY_THE_GAME])
