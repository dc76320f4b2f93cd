"""The flags that choose a game, its rules and a player."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, ClassVar, Self

from pydantic import Field, create_model, model_validator

from battle_jax.rules import Rules as BattleRules
from hive_jax.settings import HiveSettings
from mouse_jax.settings import MouseSettings
from mousehive.options.values import (
    GameName,
    Name,
    NamesOrPaths,
    Numbers,
    Places,
    Precision,
    Swarms,
    unused_cluster_keys,
)
from mousehive_core.commands import Aliases, Headings, Options, Unused
from mousehive_core.config import LocalPath, merged, nested

# The help must not wait for JAX, so it cannot ask the table of games.
RULE_CLASSES: dict[str, Any] = {"mouse": MouseSettings, "hive": HiveSettings, "battle": BattleRules}
RULES = {game: rules.__pydantic_fields__ for game, rules in RULE_CLASSES.items()}
MAZE_FLAGS = "maze", "maze_size", "cats", "moving_cheeses"
OWN_FLAGS = {
    "mouse": {*RULES["mouse"], "rules"},
    "hive": {*RULES["hive"], "rules", "swarm", "opponent", "depth"},
    "battle": {*RULES["battle"], "opponent", "difficulty"},
    "swarm": {*RULES["hive"], "rules", "hero", "opponent"} - {"swarm_weights"},
}
# A game of the user's may have a rule of one of these names, and of another type.
LEFT_TO_OWN_GAMES = set(chain(*RULES.values())) - {*MAZE_FLAGS, "swarm_weights", "opponent_skill"}
CONTESTANTS = {"contest-hero": "hive", "contest-swarm": "swarm"}
PLAYER_FLAGS = "policy", "depth", "temperature", "top_k", "difficulty", "precision"


def _with_rule_flags(*names: str) -> Callable[[type[Options]], type[Options]]:
    """Gives a class a flag for each of these rules. The class itself declares those that it reads in a special way."""

    def extended(options: type[Options]) -> type[Options]:
        flags: dict[str, Any] = {}
        for game, rules in RULES.items():
            for name in filter(rules.__contains__, names):
                rule, declared = rules[name], options.model_fields.get(name)
                text = f"{game.capitalize()}: {rule.description[0].lower()}{rule.description[1:]}"
                if rule.default is not None and not text.endswith("]"):
                    text += f" [{rule.default}]"
                # Its bounds are left to the game, which may be a user's own with a rule of the same name.
                kind: Any = (declared or rule).annotation
                flags[name] = kind | None, Field(default=None, description=text)
        return create_model(options.__name__, __base__=options, __module__=__name__, **flags)

    return extended


class _GameAndRules(Options):
    game: GameName | None = None
    """mouse (the default), hive, battle, swarm (the hive's other side), or your own as FILE.py:NAME."""
    rules: Name | None = None
    """Mouse: standard (the default) or original. Hive: random (the default), fixed or contest."""


@_with_rule_flags(*MAZE_FLAGS)
class MazeOptions(Options):
    maze: NamesOrPaths | None = None

    @property
    def maze_rules(self) -> dict[str, Any]:
        return self.model_dump(include=set(MAZE_FLAGS), exclude_none=True)


@_with_rule_flags(*chain(*RULES.values()))
class GameOptions(MazeOptions, _GameAndRules):
    """Every field but `game`, `rules`, `rule` and those of the opponent changes the rule of the same name."""

    aliases: ClassVar[Aliases] = (("swarm", "swarm_weights"),)
    more_help = "Add --game to see that game's flags."

    map: LocalPath | None = None
    monsters: Places | None = None
    swarm_weights: Numbers | None = None
    swarm: Swarms | None = None
    """Hive: the opponent, as weights such as 1,-0.2,2, a result of evolve, camper, guard, ambush, or a network."""
    hero: NamesOrPaths | None = None
    """Swarm: the opponent, which is any policy of the hive. [minimax]"""
    opponent: NamesOrPaths | None = None
    """In any game of two players, a policy of the other side, such as a run that exploit saved."""
    rule: dict[str, Any] | None = None
    """Rules of your own game, by name. Each is also a key and a flag by itself, unless the command has that name."""

    @classmethod
    def has_other_flags(cls, keys: dict[str, Any]) -> bool:
        return keys.get("game") is not None and str(keys["game"]).strip().lower() not in OWN_FLAGS

    def other_flags(self) -> dict[str, str]:
        if not self.has_other_flags({"game": self.game}):
            return {}
        from mousehive.table import make_game, rule_types  # only the user's file knows, and it needs JAX

        rules = make_game(self.game).rules
        return {
            f"rule.{name}" if self.is_setting(name) else name: f"A rule of the game. [{getattr(rules, name)!r:.40}]"
            for name in rule_types(rules)
        }

    @classmethod
    def is_setting(cls, name: str) -> bool:
        """Whether a key is read here, even beside a user's own game."""
        return name in cls.model_fields.keys() - LEFT_TO_OWN_GAMES or name in ("config", "json", "help")

    @classmethod
    def with_rule_section(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Moves into `rule` what can only be a rule. The game will read it, so nothing is imported yet."""
        keys = nested(keys)
        rules = {name: value for name, value in keys.items() if not cls.is_setting(name)}
        return merged({name: keys[name] for name in keys if name not in rules}, {"rule": rules} if rules else {})

    @classmethod
    def read(cls, config: dict[str, Any], flags: dict[str, Any]) -> Self:
        if cls.has_other_flags(config | flags):
            config, flags = cls.with_rule_section(config), cls.with_rule_section(flags)
        return super().read(config, flags)

    @model_validator(mode="after")
    def _has_one_kind_of_map(self) -> Self:
        if self.map and self.rules == "random":
            raise ValueError("--rules random draws a map for each game, so it takes no --map")
        return self

    @model_validator(mode="after")
    def _opposes_one_side(self) -> Self:
        if self.swarm and self.hero:
            raise ValueError("--swarm and --hero each name an opponent: give the player as --policy")
        for name in "swarm", "hero", "swarm_weights", "opponent_skill":
            if self.opponent and getattr(self, name) is not None:
                raise ValueError(f"{name} has no effect beside opponent, which takes its place")
        return self

    @property
    def opponent_names(self) -> tuple[str, ...]:
        return self.swarm or self.hero or self.opponent or ()

    @property
    def likely_game(self) -> str:
        """The game that the help is for. The one that is played may come from a saved policy, and is checked then."""
        for name in "start", "policy":
            source = getattr(self, name, None) or ""
            model = source if isinstance(source, str) else source[0]
            game = CONTESTANTS.get(model, model.partition("-")[0])
            if game in OWN_FLAGS:  # a shipped model, which otherwise begins with its game's name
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
    """minimax: how far it looks ahead, counting each side's decisions, 1 to 5. [3]"""
    temperature: float | None = None
    """A network's sampling temperature; 0 is greedy. [its own: 0.3, or 1 after self-play]"""
    top_k: int | None = None
    """A network samples among this many of its likeliest tokens; 0 for all. [its own: 10, or 0 after self-play]"""
    difficulty: float | None = None
    """Battle: play the network as the service does at this level, from 0.2 to 0.95."""
    precision: Precision | None = None
    """The type of a network's matrix products; bfloat16 is faster on an accelerator, and rougher. [float32]"""


class PlayerOptions(PolicySettings):
    policy: str | None = None
    """A built-in name, a saved file or folder, or module:function. [planner; hive: minimax; swarm: weighted]"""
