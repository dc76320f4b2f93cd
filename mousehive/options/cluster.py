"""The flags that join a job of several processes."""

from typing import Any, Self

from pydantic import Field, model_validator

from mousehive_core.config import Settings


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


def unused_cluster_flags(given: dict[str, Any]) -> list[str]:
    return [] if "cluster.coordinator" in given else ["cluster.process*"]
