"""Turns a name, a path or `module:function` into a policy, and finds the game that it belongs to."""

import inspect
import math
import zlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mousehive.importing import import_object, names_code
from mousehive.loading.names import BUILT_IN, SEARCH, built_in_name
from mousehive.options.game import RULE_CLASSES, GameOptions, PlayerOptions, PolicySettings
from mousehive.options.playing import CompareOptions
from mousehive.options.values import as_weights, from_text
from mousehive.table import (
    GAMES,
    SHIPPED,
    change_rules,
    check_not_variant,
    choose,
    entry_of,
    find_entry,
    make_game,
    own_game,
    rule_types,
    stock_game,
    targets,
)
from mousehive_core.commands import refuse_unused
from mousehive_core.config import differences
from mousehive_core.errors import UserError
from mousehive_core.files import local_path, read_json, reporting_damage, write_json
from policy_jax import Game, Policy
from policy_jax.game import describe_game, levels_of
from policy_jax.two_player import other_game

RESULT_FILE, RESULT_VERSION = "result.json", 1  # of `evolve`
HIVE, SWARM = "hive", "swarm"
NETWORKS = "transformer", *SHIPPED
POLICY_SETTINGS = PolicySettings.model_fields.keys() - GameOptions.model_fields.keys()


class _Source(NamedTuple):
    """Where a policy comes from, before its game and settings are known.

    Attributes:
        builder: for a game, the function that builds the policy. Its parameters are the policy's settings.
        saved_game: from the user's `--game`, if any, the game and rules that a saved policy was made for.
    """

    name: str
    builder: Callable[[Game], Callable[..., Policy]]
    saved_game: Callable[[str | None], Game | None] = lambda _: None

    def settings(self, game: Game) -> Collection[str]:
        return inspect.signature(self.builder(game)).parameters

    def build(self, game: Game, settings: dict[str, Any]) -> Policy:
        build = self.builder(game)
        parameters = inspect.signature(build).parameters
        for setting, value in settings.items():
            if setting not in parameters:
                raise UserError(f"the policy '{self.name}' has no setting '{setting}'")
            default = parameters[setting].default
            if isinstance(default, tuple) and len(value) != len(default):
                raise UserError(f"the policy '{self.name}' takes {len(default)} {setting}, not {len(value)}")
        return build(**settings)


def _built_in(name: str) -> _Source:
    def builder(game: Game) -> Callable[..., Policy]:
        build = partial(choose(f"{game.name} policy", entry_of(game).policies, name), game)

        @wraps(build)
        def with_game_and_settings(**settings: Any) -> Policy:  # a user's own may set neither
            policy = build(**settings)
            numbers = {setting: value for setting, value in settings.items() if isinstance(value, int | float)}
            return replace(policy, game=game, settings=numbers | policy.settings)

        return with_game_and_settings

    return _Source(name, builder)


def _weighted(name: str, weights: list[float]) -> _Source:
    def build(game: Game) -> Policy:
        if game.name != SWARM:
            raise UserError(
                f"'{name}' is a swarm's weights, which cannot play the {game.name} game",
                in_a_command=": give it as --swarm",
            )
        return replace(GAMES[SWARM].policies["weighted"](game, weights), name=name)

    return _Source(name, lambda game: partial(build, game), lambda _: make_game(SWARM))


def _imported(name: str) -> _Source:
    found, module = import_object(name, "policy")
    if not callable(found):
        raise UserError(f"'{name}' is not a function of (params, states, keys)")
    policy = found if isinstance(found, Policy) else Policy(found)
    file = getattr(module, "__file__", None)
    checksum = {"the file's checksum": file and zlib.crc32(Path(file).read_bytes())}

    def build(game: Game) -> Policy:
        built = replace(policy, name=name).for_game(game)
        return replace(built, name=name, settings=built.settings | checksum)

    return _Source(name, lambda game: partial(build, game), lambda _: policy.game)


class SavedWeights(NamedTuple):
    """A result of `evolve`. `game` is the one that it evolved in, with the swarm's weights in its rules."""

    target: str
    game: Game
    settings: dict[str, Any]
    weights: list
    made_in: dict[str, Any]


def save_result(path: Path, target: str, game: Game, settings: dict[str, Any], report: dict[str, Any]) -> None:
    header = {"format_version": RESULT_VERSION, "target": target, "game": describe_game(game), "settings": settings}
    write_json(path, header | report, overwrite=True)


def load_result(path: Path) -> SavedWeights:
    path = path / RESULT_FILE if path.is_dir() else path
    data = read_json(path, RESULT_VERSION)
    with reporting_damage(path, "a result of evolve"):
        target, weights = choose("target", targets(), data["target"]), data["best"]
        if len(weights) != len(target.names) or not all(map(math.isfinite, weights)):
            raise ValueError(f"'best' must be {len(target.names)} finite numbers")
        game, _ = target.setup(stock_game(data["game"]), weights, **data["settings"])
    return SavedWeights(data["target"], game, data["settings"], weights, data["game"])


def _evolved(path: Path) -> _Source:
    saved = load_result(path)
    target = targets()[saved.target]

    def build(game: Game, depth: int | None = None) -> Policy:
        settings = saved.settings if depth is None else saved.settings | {"depth": depth}
        with_weights, policy = target.setup(game, saved.weights, **settings)
        if with_weights != game:
            raise UserError(
                f"{path} holds the swarm's weights, which are rules: play `.game`",
                in_a_command=", or give it as --swarm",
            )
        return replace(policy, name=str(path), trained_on=frozenset(levels_of(saved.game)))

    def builder(game: Game) -> Callable[..., Policy]:
        if saved.target == game.name == SWARM:
            return _weighted(str(path), saved.weights).builder(game)
        if game.name != saved.game.name:
            raise UserError(f"{path} holds weights for the {saved.game.name} game, not for {game.name}")
        if "depth" in target.policy_settings:
            return partial(build, game)
        return lambda: build(game)

    def saved_game(named: str | None) -> Game:
        if names_code(named):
            return own_game(named, saved.made_in)
        check_not_variant(saved.made_in, saved.game, path)
        return saved.game

    return _Source(str(path), builder, saved_game)


def _network(source: str | Path, search: bool, network: Any) -> _Source:
    """A checkpoint, a shipped model, or `transformer` for whichever is shipped for the game."""
    from mousehive.loading import models  # Flax and Orbax take seconds to import

    shipped = built_in_name(source, NETWORKS)
    name = (shipped or str(source)) + (SEARCH if search else "")

    build = models.searching if search else models.sampling
    if shipped == "transformer":
        return _Source(name, lambda game: partial(build, models.shipped_for(game), game, name))
    model = models.open_player(source, network)

    def saved_game(named: str | None) -> Game:
        game = models.game_of(model.spec, named)
        if not named:
            check_not_variant(model.spec.game, game, name)
        return game

    return _Source(name, lambda game: partial(build, model, game, name), saved_game)


def _is_evolved(path: Path) -> bool:
    return (path / RESULT_FILE).exists() or (path.suffix.lower() == ".json" and not path.is_dir())


def _is_network(source: str | Path) -> bool:
    return bool(built_in_name(source, NETWORKS)) or local_path(source).exists()


def _find(name_or_path: str | Path, game: Game | None = None, network: Any = None) -> _Source:
    name, path = str(name_or_path), local_path(name_or_path)
    entries = [*GAMES.values(), entry_of(game)] if game else GAMES.values()
    names = dict.fromkeys(name for entry in entries for name in entry.policies)
    searched = type(name_or_path)(name.removesuffix(SEARCH))
    built_in = built_in_name(name_or_path, names)
    is_evolved = _is_evolved(path)
    if network is not None:
        is_ours = built_in or built_in_name(searched, NETWORKS)
        if is_ours or is_evolved or not (path.exists() or local_path(searched).exists()):
            raise UserError(f"'{name}' is not the path of a checkpoint of your own, so network has no effect")

    if built_in:
        return _built_in(built_in)
    if is_evolved:
        return _evolved(path)
    if name.endswith(SEARCH) and _is_network(searched):
        if path.exists():
            raise UserError(
                f"'{name}' is both a folder here and a search with '{searched}': say {name}/ for the folder"
            )
        return _network(searched, True, network)
    if _is_network(name_or_path):
        return _network(name_or_path, False, network)
    if len(as_weights(name)) > 1:
        return _weighted(name, as_weights(name))
    if ":" in name and not name.startswith(BUILT_IN):
        return _imported(name)
    choices = ", ".join([*names, "transformer", "transformer" + SEARCH])
    raise UserError(f"'{name}' is not a file, a module:function, or one of the policies {choices}")


def load_policy(name_or_path: str | Path, game: Game | None = None, *, network: Any = None, **settings: Any) -> Policy:
    """A policy for `rollout` and `compare`. Loading it again compiles nothing.

    Args:
        game: the game to build it for. A saved policy knows its own; a built-in one without it is built for whichever
            game it is given to. Once it has a game it can also be called, as `policy(policy.params, states, keys)`.
        network: for a checkpoint of your own Flax module, that module.
        settings: `depth` for minimax; `temperature`, `top_k` and `precision` for a network.
    """
    source = _find(name_or_path, game, network)
    if game is not None:
        return source.build(game, settings)
    build = partial(load_policy, name_or_path, network=network, **settings)
    if saved := source.saved_game(None):
        policy = source.build(saved, settings)
        return replace(policy, build=policy.build or build)
    return Policy(partial(_needs_a_game, source.name), name=source.name, build=build)


def _needs_a_game(name: str, *_: Any) -> NoReturn:
    raise UserError(f"the policy '{name}' has no game yet: give one to load_policy, or call its for_game")


def load_opponent(name_or_path: str | Path, game: Game) -> Policy:
    """A policy of the other side than `game`'s, for `game.against`."""
    other = other_game(game)
    if other.name == SWARM and _is_evolved(local_path(name_or_path)):
        _evolved_swarm(local_path(name_or_path))
    return load_policy(name_or_path, other)


def _evolved_swarm(path: Path) -> list[float]:
    saved = load_result(path)
    if saved.target != SWARM:
        raise UserError(f"{path} holds the {saved.target}'s weights, not the swarm's")
    return saved.weights


def _swarm_weights(name: str) -> list[float] | None:
    """Those of a swarm that the hive's rules can hold."""
    if _is_evolved(local_path(name)):
        return _evolved_swarm(local_path(name))
    return as_weights(name) if len(as_weights(name)) == 3 else None


def _game_name(options: GameOptions) -> str | None:
    return options.game or (HIVE if options.swarm else SWARM if options.hero else None)


def _game_without_opponent(options: GameOptions, saved: Game | None, **changes: Any) -> Game:
    rule_names = GameOptions.model_fields.keys() - {"seed", "game", "rules", "rule", "swarm", "hero", "opponent"}
    changes |= options.model_dump(include=rule_names, exclude_none=True)
    name = options.game or (saved.name if saved else _game_name(options))
    if names_code(options.game):
        saved = own_game(options.game, describe_game(saved) if saved else None)
        name = saved.name
    if name == SWARM and (options.swarm or options.swarm_weights):
        raise UserError(
            "in the swarm game the swarm is the player", in_a_command=": give it, or its weights, as --policy"
        )
    if options.swarm and name != HIVE:
        raise UserError(f"swarm has no effect in the {name} game")
    if options.hero and name != SWARM:
        raise UserError(f"hero has no effect in the {name} game: it is the opponent of --game swarm")
    if saved is None or options.rules or name != saved.name:
        saved = make_game(options.game or name, options.rules)
    if not isinstance(saved.rules, RULE_CLASSES["mouse"]):
        options = options.model_copy(update={"rule": options.maze_rules | (options.rule or {})})
    return change_rules(saved, **changes | _own_rule_changes(saved, options.rule or {}))


def _own_rule_changes(game: Game, given: dict[str, Any]) -> dict[str, Any]:
    """Reads the section `rule`, whose names and types only the game knows."""
    kinds = rule_types(game.rules) if given else {}
    names = {name.lower(): name for name in kinds}  # a config's keys have lost their capitals
    inherited = {
        name for kind in RULE_CLASSES.values() if isinstance(game.rules, kind) for name in kind.__annotations__
    }
    changes = {}
    for flag, value in given.items():
        key = flag.lower()
        if key not in names and key.startswith("no_") and value == []:
            key, value = key.removeprefix("no_"), False
        if key not in names:
            raise UserError(f"the {game.name} game has no rule '{flag}': its rules are {', '.join(kinds) or 'none'}")
        name = names[key]
        if name in inherited:  # a variant reads these as the built-in game's flags do
            value = from_text(list[str] if isinstance(value, list) and len(value) > 1 else str, value)
            changes[name] = getattr(GameOptions.model_validate({name: value}), name)
        else:
            changes[name] = from_text(kinds[name], value)
    return changes


def game_from(options: GameOptions, saved: Game | None = None) -> Game:
    """The game that the flags ask for; what they leave open comes from `saved`."""
    if not options.opponent_names:
        return _game_without_opponent(options, saved)
    name, *others = options.opponent_names
    if others:
        raise UserError(f"one game has one opponent, not {len(options.opponent_names)}: compare takes several")
    if options.swarm and (weights := _swarm_weights(name)):
        return _game_without_opponent(options, saved, swarm_weights=weights)
    game: Any = _game_without_opponent(options, saved)
    return game.against(load_opponent(name, game))


def _named_game(options: GameOptions) -> Game | None:
    """A user's own game, whose policies have names too."""
    return own_game(options.game) if names_code(options.game) else None


def game_and_policy(options: PlayerOptions, game: Game | None = None) -> tuple[Game, Policy]:
    """What the flags ask for. Without `game`, a saved policy brings its own."""
    name = options.policy
    if name is None:
        entry = entry_of(game) if game else find_entry(_game_name(options))
        name = BUILT_IN + (entry.default_policy or next(iter(entry.policies)))
    source = _find(name, game or _named_game(options))
    game = game_from(options, game or source.saved_game(options.game))
    return game, source.build(game, options.model_dump(include=POLICY_SETTINGS, exclude_none=True))


def _shared_game(options: GameOptions, sources: list[_Source]) -> Game:
    """The game that the flags and all the saved policies agree on."""
    saved = [(source.name, game) for source in sources if (game := source.saved_game(options.game))]
    game_for = _game_without_opponent if len(options.opponent_names) > 1 else game_from
    game = game_for(options, saved[0][1] if saved else None)
    for name, saved_game in saved[1:]:
        other = game_for(options, saved_game)
        pair = f"{saved[0][0]} and {name}"
        if other.name != game.name:
            raise UserError(f"{pair} were saved for different games: {game.name} and {other.name}")
        changes = differences(describe_game(game), describe_game(other))
        if changes:
            raise UserError(f"{pair} were saved under different rules: in the first, {'; '.join(changes[:3])}")
    return game


def game_and_policies(options: CompareOptions) -> tuple[Game, dict[str, Policy]]:
    """Each policy gets those of the settings that it has. Of several opponents, the game has none yet."""
    sources = [_find(name, _named_game(options)) for name in options.policy]
    game = _shared_game(options, sources)
    settings = options.model_dump(include=POLICY_SETTINGS, exclude_none=True)
    unused = set(settings)
    policies = {}
    for name, source in zip(options.policy, sources, strict=True):
        own = {setting: settings[setting] for setting in source.settings(game) if setting in settings}
        policies[name] = source.build(game, own)
        unused -= own.keys()
    refuse_unused(unused, ["*"], "on any of these policies")
    return game, policies
