"""The flags of `evolve`."""

from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import Field, model_validator

from mousehive.options.game import GAME_FLAGS, GameOptions
from mousehive.options.values import WIDTH_ALIAS, Cluster, Precision, Ranges, unused_model_keys
from mousehive_core.commands import Aliases, Headings, Unused
from mousehive_core.config import LocalPath, Settings
from mousehive_core.model_spec import ModelConfig
from policy_jax.evolution.settings import AlgorithmName, EvolutionSettings

SWARM, MAZE = "swarm", "maze"
NOT_FOR_MAZES = (
    *sorted(EvolutionSettings.model_fields.keys() - {"population", "generations"}),
    "bounds",
    "coevolve",
    "depth",
)
# Each target's game and algorithm, for the help, which cannot import the targets without JAX.
TARGET_DEFAULTS = {
    "swarm": ("hive", "ga"),
    "hero": ("hive", "ga"),
    "planner": ("mouse", "cma-es"),
    "blind-planner": ("mouse", "cma-es"),
    "network": ("mouse", "eggroll"),
}


def unused_search_keys(algorithm: str, target: str) -> list[str]:
    unused = []
    if algorithm != "ga":
        unused += ["elites", "tournament", "mutation_rate", "mutation_sd"]
    if algorithm not in ("openai-es", "eggroll"):
        unused.append("learning_rate")
    if algorithm != "eggroll":
        unused.append("rank")
    if algorithm in ("ga", "random") and target != "network":
        unused.append("sigma")  # these draw weights evenly within their bounds
    return unused


class OtherSide(Settings):
    """How the other side's evolution differs from its own target's defaults."""

    algorithm: AlgorithmName | None = None
    """The other side's algorithm."""
    population: int | None = None
    """The other side's individuals in a generation."""
    games: int | None = None
    """The other side's games for each individual."""
    sigma: float | None = None
    """The other side's --sigma."""
    learning_rate: float | None = None
    """The other side's --learning-rate."""


class EvolveOptions(GameOptions, EvolutionSettings):
    """Evolve weights, and compare them with the defaults on held-out games."""

    aliases: ClassVar[Aliases] = (*GameOptions.aliases, WIDTH_ALIAS)
    headings: ClassVar[Headings] = {
        "the algorithm": (*EvolutionSettings.model_fields, "games", "bounds", "finalists"),
        "the game": (*GAME_FLAGS, "depth"),
        "the other side": ("policy", "coevolve", "rivals", "other.*"),
        "the network": ("start", "model.*", "precision"),
        "several hosts": ("cluster.*",),
    }
    needs: ClassVar = {"resume": "out"}
    more_help = "Add --target, --algorithm or --game to see their flags."

    target: str = "swarm"
    """What evolves: swarm, hero, planner, blind-planner, network or maze. Each has defaults of its own."""
    games: int = Field(default=32, ge=1, le=65_536)
    """Games for each individual in each generation."""
    bounds: Ranges | None = None
    """A low,high pair for each weight, such as 0.1,5 0.1,3 0.1,5."""
    depth: int | None = None
    """How far minimax looks ahead, counting each side's decisions. [3]"""
    policy: str | None = None
    """swarm: the hero to defeat, which is any policy of the hive [minimax]. maze: the policy to find hard mazes for."""
    finalists: int = Field(default=8, ge=1, le=64)
    """maze: how many different mazes to look for. Each has an equal share of the population."""
    coevolve: bool = False
    """Evolve the opponent too: the hero of --policy or --hero, or the swarm of --swarm."""
    rivals: int = Field(default=4, ge=1, le=64)
    """How many opponents each individual meets: the other side's latest result, and earlier ones."""
    other: OtherSide = OtherSide()
    start: str | None = None
    """network: a checkpoint or shipped name to improve. [new weights]"""
    model: ModelConfig = ModelConfig()
    held_out: int = Field(default=8192, ge=2, le=65_536)
    """How many new games the result is judged on."""
    landscape: int | None = Field(default=None, ge=2, le=100)
    """swarm: also try this many values of each weight, and draw landscape.png."""
    out: LocalPath | None = None
    """The folder for results. [a new one under runs/]"""
    resume: bool = False
    """Go on from the checkpoint in --out."""
    precision: Precision = "float32"
    """network: the type of its matrix products as it evolves. Held-out games are always in float32."""
    cluster: Cluster | None = None

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        if self.target == MAZE and not self.policy:
            raise ValueError("--target maze needs the --policy to find hard mazes for")
        return self

    @property
    def search(self) -> EvolutionSettings:
        return EvolutionSettings(**self.model_dump(include=set(EvolutionSettings.model_fields)))

    @property
    def likely_game(self) -> str:
        return TARGET_DEFAULTS.get(self.target, TARGET_DEFAULTS["network"])[0]

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        yield from super().unused(flags)
        if self.target == MAZE:
            yield Unused(NOT_FOR_MAZES, "on --target maze")
        else:
            yield Unused(["finalists"], "without --target maze")
        if self.target == SWARM:
            yield Unused(["hero", "opponent"], "on --target swarm, which takes its hero as --policy")
        else:
            yield Unused(["landscape"], "here: a landscape is drawn only for the swarm's three weights")
        if self.target not in (SWARM, MAZE):
            yield Unused(["policy"], f"on --target {self.target}: name an opponent by --opponent")
        if self.target == "network":
            yield Unused(["bounds", "depth"], "on a network, which has no bounds and no search depth")
            yield Unused(["model.dropout"], "in evolution" if self.model.dropout and not self.start else None)
            yield from unused_model_keys(self.model, self.start, flags)
        else:
            yield Unused(["start", "model.*", "precision"], "without --target network")
            yield Unused(["game"])
        if not self.coevolve:
            yield Unused(["rivals", "other.*"], "without --coevolve")
        # The search refuses these itself, once it knows its algorithm, unless it goes on from a checkpoint.
        _, usual = TARGET_DEFAULTS.get(self.target, TARGET_DEFAULTS["network"])
        yield Unused(unused_search_keys(self.algorithm if "algorithm" in self.model_fields_set else usual, self.target))
