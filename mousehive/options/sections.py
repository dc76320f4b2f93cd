"""The sections that several commands share: `cluster`, and which of `model`'s keys apply."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from mousehive_core.commands import Unused
from mousehive_core.config import Settings
from mousehive_core.model_spec import UNUSED_KEYS, ModelConfig

WIDTH_ALIAS = "model.hidden_size", "model.hidden_dim"
SET_BY_THE_GAME = "state_dim", "picture_shape", "vocab_size", "max_program_length", "end_token", "segments"


class Cluster(Settings):
    """A job of several processes, each started with the same command."""

    auto: bool = False
    """Let JAX detect the job, from Slurm, Open MPI or a TPU's metadata server."""
    coordinator: str | None = Field(default=None, pattern=r"^.+:\d+$")
    """HOST:PORT of process 0, for a job of several processes."""
    processes: int | None = Field(default=None, ge=1)
    """How many processes the job has."""
    process: int | None = Field(default=None, ge=0)
    """This one's number, from 0."""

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
    sizes = [f"model.{key}" for key in UNUSED_KEYS[model.type]]
    yield Unused(sizes, f"on the {model.type} network: add --model.type transformer", flags_only="model.type" in flags)
    # These may be given, if they agree with the game and with the model to start from.
    yield Unused(["model.*"] if start else [f"model.{key}" for key in SET_BY_THE_GAME])
