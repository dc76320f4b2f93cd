"""What a training config holds. A run is a supervised stage, a reinforcement stage, or one after the other."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mousehive_core.config import LOWER_CASE, LocalPath, Settings
from mousehive_core.model_spec import ModelConfig

MAX_BATCH = 2**24


class StageSettings(Settings):
    batch: int = Field(default=512, ge=1, le=MAX_BATCH)
    """States in each gradient step, over all devices."""
    accumulate: int = Field(default=1, ge=1)
    """Split each device's share of a batch into this many parts, to save memory."""
    optimiser: Annotated[Literal["adamw", "muon"], LOWER_CASE] = "adamw"
    """Muon orthogonalises the updates of hidden matrices, and leaves the rest to AdamW."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """The peak rate."""
    schedule: Annotated[Literal["cosine", "linear", "constant"], LOWER_CASE] = "cosine"
    """How the rate falls after a short warm-up."""
    weight_decay: float = Field(default=0.0, ge=0)
    """Applied to matrices only."""
    value_weight: float = Field(default=0.5, ge=0)
    """The value loss's share of the whole."""
    evaluate_every: int = Field(default=200, ge=1)
    """Steps between evaluations."""
    checkpoint_every: int = Field(default=200, ge=1)
    """Steps between checkpoints."""


class SupervisedSettings(StageSettings):
    teacher: str | None = None
    """A policy to imitate, which plays on the device as training goes."""
    teacher_weights: tuple[float, ...] | None = None
    """Pins a planner's or minimax's weights, so that the run does not change when their defaults do."""
    games: int = Field(default=10_000, ge=1, le=100_000_000)
    """How many games the teacher plays."""
    top_k: int = Field(default=1, ge=1, le=32)
    """Actions for each state from a teacher that searches."""
    data: LocalPath | None = None
    """Instead of a teacher: a dataset, a .pt file of the original generator, or a battle log."""
    winning_only: bool = False
    """Learn only from games that were won."""
    epochs: int = Field(default=1, ge=1, le=1_000_000)
    """Passes over the data, or over each batch of a teacher's games."""
    validation: float = Field(default=0.05, ge=0, le=0.5)
    """The share of games kept out of training."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.teacher is None and self.data is None:
            raise ValueError("supervised learning needs a `teacher` or `data`")
        return self


class SearchSettings(Settings):
    simulations: int = Field(default=8, ge=1, le=1024)
    """Learn from the network's own search in place of PPO, with this many simulations in each tree."""
    candidates: int = Field(default=4, ge=1, le=1024)
    """Actions tried at a tree's root."""
    futures: int = Field(default=1, ge=1, le=256)
    """Trees for each decision, each with its own dice."""
    prior_weight: float = Field(default=0.1, gt=0)
    """The gain in value that makes an action e times as likely."""


class ReinforcementSettings(StageSettings):
    steps: int = Field(default=100, ge=1, le=100_000_000)
    """Updates, each of which plays and then learns."""
    lanes: int = Field(default=512, ge=1, le=MAX_BATCH)
    """Envs: games in play at once."""
    turns: int = Field(default=16, ge=1, le=1024)
    """Turns that each env plays in an update."""
    epochs: int = Field(default=1, ge=1, le=100)
    """Passes over an update's turns."""
    clip: float = Field(default=0.2, gt=0)
    """PPO's limit on the change in a token's probability."""
    entropy: float = Field(default=0.01, ge=0)
    """The bonus for exploring, which falls to 0 over the stage."""
    anchor: float | None = Field(default=None, ge=0)
    """The weight of a KL penalty towards a moving average of the network, which steadies self-play. There it is 0.2."""
    discount: float = Field(default=0.99, ge=0, le=1)
    """For each turn."""
    trace: float = Field(default=0.9, ge=0, le=1)
    """GAE's lambda, for each token."""
    futures: int = Field(default=0, ge=0, le=256)
    """Average each turn's reward, and the value after it, over this many imagined replays, to take luck out of them."""
    value_warm_up: int | None = Field(default=None, ge=0)
    """First updates that learn only values. After imitation or another reward, a tenth of all, up to 30."""
    reward: dict[str, float] = Field(default={"won": 1.0})
    """The weight of each term, such as won=1 turns=-0.1. It replaces the whole of a config's reward."""
    openings: int | None = Field(default=None, ge=1, le=1024)
    """New games made for each env in an update; one for each turn by default. An env that runs out reuses its own."""
    replay: float = Field(default=0.0, ge=0, lt=1)
    """The share of episodes that replay an earlier opening, such as a maze, with much still to teach."""
    replay_levels: int = Field(default=16_384, ge=1, le=MAX_BATCH)
    """How many openings are kept for replay."""
    replay_temperature: float = Field(default=1.0, gt=0)
    """Lower values put more of the replays on the highest scores."""
    replay_staleness: float = Field(default=0.3, ge=0, le=1)
    """The share of replays that are chosen by the time since they were played, and not by score."""
    search: SearchSettings | None = None

    @model_validator(mode="after")
    def _splits_evenly(self) -> Self:
        if self.batch % self.lanes or self.turns % (self.batch // self.lanes):
            raise ValueError("batch must be a multiple of lanes, and must divide lanes x turns")
        if self.value_warm_up and self.value_warm_up > self.steps:
            raise ValueError("value_warm_up cannot be more than steps")
        if self.value_warm_up and self.search:
            raise ValueError("value_warm_up holds PPO's policy, so it has no effect beside search")
        if self.openings and self.openings > self.turns:
            raise ValueError("openings cannot be more than turns, since an env ends at most one game a turn")
        return self


class SelfPlaySettings(Settings):
    pool: int = Field(default=1, ge=1, le=64)
    """Train both sides, each against this many versions of the other: the latest, and some from earlier in the run."""
    rounds: int | None = Field(default=None, ge=1, le=100_000_000)
    """How often the sides take turns to learn. By default they do so after every update."""
    weight: int = Field(default=1, ge=1, le=64)
    """Each of those versions has the share of this many fixed opponents."""


class TrainingSettings(Settings):
    model: ModelConfig = ModelConfig()
    supervised: SupervisedSettings | None = None
    reinforcement: ReinforcementSettings | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of matrix products; auto is bfloat16 on accelerators. Weights and evaluations are always float32."""
    remat: bool = False
    """Recompute each block in the backward pass, to save memory."""
    shard_weights: bool = False
    """Split weights and optimiser state over the devices, instead of copying them to each."""
    evaluation_games: int = Field(default=1024, ge=0, le=1_000_000)
    """Games in each evaluation, by which the best weights are chosen; 0 plays none, and keeps the last."""
    best_by: Annotated[Literal["win_rate", "mean_score"], LOWER_CASE] = "win_rate"
    """The figure of those games that chooses the best weights."""
