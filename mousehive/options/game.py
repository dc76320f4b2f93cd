"""The flags that choose a game, its rules and a player."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from pydantic import model_validator

from mousehive.options.sections import unused_cluster_keys
from mousehive.options.values import Name, NamesOrPaths, Numbers, Places, Precision, Swarms
from mousehive_core.commands import Aliases, Headings, Options, Unused
from mousehive_core.config import LocalPath

# Help must not wait for JAX, so it cannot ask the games themselves which flags they take.
OWN_FLAGS = {
    "mouse": ("rules", "maze", "maze_size", "cats", "moving_cheeses", "lives", "max_steps", "max_runs"),
    "hive": ("rules", "map", "hp", "ammo", "range", "damage", "monsters", "swarm_weights", "swarm", "depth"),
    "battle": ("opponent_skill", "difficulty"),
    "swarm": ("rules", "map", "hp", "ammo", "range", "damage", "monsters", "hero"),
}
PLAYER_FLAGS = "policy", "depth", "temperature", "top_k", "difficulty", "precision"


class _GameAndRules(Options):
    game: Name | None = None
    """mouse (the default), hive, battle, or swarm: the hive's other side."""
    rules: Name | None = None
    """Mouse: standard (the default) or original. Hive: random (the default) or fixed, for its maps."""


class MazeOptions(Options):
    maze: NamesOrPaths | None = None
    """Mouse: maze files, a folder of them, or a generator such as rooms; random is a mix. [the card's, or as saved]"""
    maze_size: int | None = None
    """Mouse: a generated maze's side, 5 to 21. [11]"""
    cats: int | None = None
    """Mouse: cats in a generated maze, 0 to 6. [2]"""
    moving_cheeses: int | None = None
    """Mouse: moving cheeses in a generated maze, 0 to 5. [2]"""

    @property
    def maze_rules(self) -> dict[str, Any]:
        return self.model_dump(include=MazeOptions.model_fields.keys() - {"seed"}, exclude_none=True)


class GameOptions(MazeOptions, _GameAndRules):
    """Every field but `game`, `rules`, `swarm` and `hero` changes the rule of the same name."""

    aliases: ClassVar[Aliases] = (("swarm", "swarm_weights"),)
    more_help = "Add --game to see that game's flags."

    lives: int | None = None
    """Mouse: lives at the start."""
    max_steps: int | None = None
    """Mouse: the step limit. [200; beyond 11x11, by the floor]"""
    max_runs: int | None = None
    """Mouse: the run limit. [20; beyond 11x11, by the floor]"""
    map: LocalPath | None = None
    """Hive: a map file."""
    hp: int | None = None
    """Hive: the hero's HP."""
    ammo: int | None = None
    """Hive: the hero's ammo."""
    range: int | None = None
    """Hive: how far the hero can fire."""
    damage: int | None = None
    """Hive: what a monster's strike costs."""
    monsters: Places | None = None
    """Hive: 1 to 6 starting places, such as 5,5 6,6 7,2."""
    swarm_weights: Numbers | None = None
    """Hive: pursuit, separation and aggression."""
    opponent_skill: float | None = None
    """Battle: how often the opponent plays the tactician's move, from 0 to 1."""
    swarm: Swarms | None = None
    """Hive: the opponent, as weights such as 1,-0.2,2, a result of evolve, or a network such as swarm."""
    hero: NamesOrPaths | None = None
    """Swarm: the opponent, which is any policy of the hive. [minimax]"""

    @model_validator(mode="after")
    def _has_one_kind_of_map(self) -> Self:
        if self.map and self.rules == "random":
            raise ValueError("--rules random draws a map for each game, so it takes no --map")
        return self

    @model_validator(mode="after")
    def _opposes_one_side(self) -> Self:
        if self.swarm and self.hero:
            raise ValueError("--swarm and --hero each name an opponent: give the player as --policy")
        return self

    @property
    def opponent_names(self) -> tuple[str, ...]:
        return self.swarm or self.hero or ()

    @property
    def likely_game(self) -> str:
        """The game that the help is for. The one that is played may come from a saved policy, and is checked then."""
        for name in "start", "policy":
            source = getattr(self, name, None) or ""
            game = (source if isinstance(source, str) else source[0]).partition("-")[0]
            if game in OWN_FLAGS:  # a shipped model, which begins with its game's name
                return game
        return "hive" if self.swarm else "swarm" if self.hero else "mouse"

    def unused(self, flags: set[str]) -> Iterator[Unused]:
        own = OWN_FLAGS.get(self.game or self.likely_game, ())
        yield Unused([name for names in OWN_FLAGS.values() for name in names if name not in own])
        yield from unused_cluster_keys(getattr(self, "cluster", None))


GAME_FLAGS = tuple(name for name in GameOptions.model_fields if name != "seed")


class PolicySettings(GameOptions):
    """The settings that `load_policy` passes on."""

    headings: ClassVar[Headings] = {"the game": GAME_FLAGS, "the player": PLAYER_FLAGS, "several hosts": ("cluster.*",)}

    depth: int | None = None
    """minimax: plies to search, 1 to 5. [3]"""
    temperature: float | None = None
    """A network's sampling temperature; 0 is greedy. [0.3]"""
    top_k: int | None = None
    """A network samples among this many of its likeliest tokens; 0 for all. [10]"""
    difficulty: float | None = None
    """Battle: play the network as the service does at this level, from 0.2 to 0.95."""
    precision: Precision | None = None
    """Of a network's matrix products; bfloat16 is faster on an accelerator, and rougher. [float32]"""


class PlayerOptions(PolicySettings):
    policy: str | None = None
    """A built-in name, a saved file or folder, or module:function. [planner; hive: minimax; swarm: weighted]"""
