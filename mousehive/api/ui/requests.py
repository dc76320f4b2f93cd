"""The requests, with their limits."""

from typing import Annotated

from pydantic import Field

from mousehive.options.values import Seed
from mousehive_core.config import Settings
from policy_jax.evaluation.rollouts import MAX_GAMES

DRAWN = "drawn"
MAX_BOARD_CHARACTERS, MAX_TURNS, MAX_TOKENS = 16_384, 1_000, 16
BLOCK, MAX_RATED_GAMES = 32, 256  # many games are played a block at a time

Word = Annotated[str, Field(max_length=1_000)]
BoardText = Annotated[str, Field(max_length=MAX_BOARD_CHARACTERS)]
Index = Annotated[int, Field(ge=0, lt=MAX_GAMES)]
Tokens = Annotated[tuple[int, ...], Field(max_length=MAX_TOKENS)]


class Setup(Settings):
    """A game as the page chooses it. An empty field means the default.

    Attributes:
        rules: a rule set, or the name of a saved policy, for the rules that it was made under.
        board: a maze generator, or `drawn` for the text in `drawing`.
    """

    game: Word
    rules: Word = ""
    board: Word = ""
    drawing: BoardText = ""
    opponent: Word = ""


class OneGame(Settings):
    """Game `index` of a seed's rollout."""

    setup: Setup
    seed: Seed = 0
    index: Index = 0


class Watch(OneGame):
    policy: Word


class Explain(Watch):
    turn: int = Field(ge=0, le=MAX_TURNS)


class Play(OneGame):
    """A game played by hand: the tokens pressed in each turn so far, and in the one that is being put together."""

    moves: tuple[Tokens, ...] = Field(default=(), max_length=MAX_TURNS)
    draft: Tokens = ()


class Hint(Play):
    policy: Word


class Rate(Settings):
    setup: Setup
    policy: Word
    seed: Seed = 0
    games: int = Field(ge=1, le=MAX_RATED_GAMES)


class OfGame(Settings):
    game: Word


class Check(OfGame):
    text: BoardText


class Generate(OfGame):
    kind: Word
    size: int
    seed: Seed = 0
