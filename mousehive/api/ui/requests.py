"""The requests, with their limits."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from mouse_jax.generators import LIMITS
from mousehive_core.config import Settings
from policy_jax.evaluation.rollouts import MAX_GAMES

DRAWN = "drawn"
MAX_BOARD_CHARACTERS, MAX_TURNS, MAX_TOKENS = 16_384, 1_000, 16
BLOCK, MAX_RATED_GAMES = 32, 256  # many games are played a block at a time

MAZE_SETTINGS = {"maze_size": LIMITS["size"], "cats": LIMITS["cats"], "moving_cheeses": LIMITS["moving_cheeses"]}
RANGES = {"seed": (0, 2**32 - 1), "index": (0, MAX_GAMES - 1), **MAZE_SETTINGS}


def _within(name: str) -> WrapValidator:
    least, most = RANGES[name]

    def check(value: Any, as_integer: ValidatorFunctionWrapHandler) -> int:
        with suppress(ValidationError):
            if least <= (number := as_integer(value)) <= most:
                return number
        raise ValueError(f"it must be a whole number from {least} to {most:,}")

    return WrapValidator(check)


Word = Annotated[str, Field(max_length=1_000)]
BoardText = Annotated[str, Field(max_length=MAX_BOARD_CHARACTERS)]
Seed = Annotated[int, _within("seed")]
Index = Annotated[int, _within("index")]
Tokens = Annotated[tuple[int, ...], Field(max_length=MAX_TOKENS)]


class Setup(Settings):
    """A game as the page chooses it. An empty field means the default.

    Attributes:
        rules: a rule set, or a policy's name, for the rules that it was made under.
        rules_of: the policy whose rules hold while `rules` is empty. By default that is the one that plays.
        board: a maze generator, the mazes of `--maze`, or `drawn` for the rows in `drawing`, which `/` may join.
    """

    game: Word
    rules: Word = ""
    rules_of: Word = ""
    board: Word = ""
    drawing: BoardText = ""
    maze_size: Annotated[int, _within("maze_size")] | None = None
    cats: Annotated[int, _within("cats")] | None = None
    moving_cheeses: Annotated[int, _within("moving_cheeses")] | None = None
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
