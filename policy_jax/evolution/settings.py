"""How evolution runs. The defaults are the hive description's genetic algorithm."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mousehive_core.config import LOWER_CASE, Settings

AlgorithmName = Annotated[Literal["ga", "cma-es", "openai-es", "eggroll", "random"], LOWER_CASE]
MAX_POPULATION = 10_000_000


class EvolutionSettings(Settings):
    """How `evolve` works. A key that names an algorithm applies only to that one."""

    algorithm: AlgorithmName = "ga"
    """`eggroll` is for many weights, and keeps no copies of them. `random` only guesses, as a baseline."""
    population: int = Field(default=20, ge=2, le=MAX_POPULATION)
    """How many individuals, or candidate weights, each generation has."""
    generations: int = Field(default=25, ge=1, le=1_000_000)
    """How many populations are evaluated, one after another."""
    elites: int = Field(default=2, ge=0)
    """ga: how many of the best individuals pass on unchanged."""
    tournament: int = Field(default=3, ge=1, le=16)
    """ga: a parent is the best of this many picks."""
    mutation_rate: float = Field(default=0.15, ge=0, le=1)
    """ga: the chance that each weight mutates."""
    mutation_sd: float = Field(default=0.5, gt=0)
    """ga: the standard deviation of a mutation."""
    sigma: float = Field(default=0.2, gt=0)
    """The spread of the random changes, as a share of each weight's range if it has bounds."""
    learning_rate: float = Field(default=0.05, gt=0)
    """openai-es, eggroll: Adam's learning rate, in the same units as sigma."""
    rank: int = Field(default=1, ge=1, le=4)
    """eggroll: the rank of each matrix's perturbation."""
    fresh_games: bool = False
    """Draw new games for each generation."""

    @model_validator(mode="after")
    def _is_workable(self) -> Self:
        if self.algorithm == "ga" and self.population < self.elites:
            raise ValueError(f"a population of {self.population} is smaller than its {self.elites} elites")
        if self.algorithm in ("openai-es", "eggroll") and self.population % 2:
            raise ValueError(
                f"{self.algorithm} samples mirrored pairs, so the population must be even, not {self.population}"
            )
        if self.algorithm == "cma-es" and self.population < 4:
            raise ValueError(f"cma-es needs a population of at least 4, not {self.population}")
        return self
