"""How the duel looks, and the changes of state that make its saliency map."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Int, Key

from battle_jax.state import AFFLICTION_TURNS, FULL, ROUNDS, SPECIAL, SPECIAL_COST, SPECIAL_DAMAGE, BattleState, Fighter
from mousehive_core.battle import ACTIONS
from policy_jax.render.scene import Bar, Look, Piece, Place, Scene, Shape, ellipse, pair, polygon
from policy_jax.render.viewing import Button, Change, View, ending_text, numbered

BLUE, RED, STEEL, FIRE, DARK = "#3d8bfd", "#e5383b", "#9fb0cc", "#ff8c1a", "#1b1e27"


def _fighter(colour: str, shade: str) -> tuple[Shape, ...]:
    return (
        *pair(polygon(shade, (0.35, 0.74), (0.47, 0.74), (0.45, 0.97), (0.31, 0.97))),
        *pair(ellipse(shade, 0.26, 0.62, 0.07, 0.14)),
        polygon(colour, (0.28, 0.47), (0.72, 0.47), (0.66, 0.78), (0.34, 0.78)),
        ellipse(colour, 0.5, 0.27, 0.19, 0.2),
        ellipse(DARK, 0.5, 0.28, 0.14, 0.08),
        *pair(ellipse("#f4f6fb", 0.44, 0.28, 0.025, 0.035)),
    )


SHIELD = (
    polygon(STEEL, (0.5, 0.18), (0.76, 0.27), (0.73, 0.62), (0.5, 0.86), (0.27, 0.62), (0.24, 0.27)),
    polygon("#6f82a6", (0.5, 0.18), (0.76, 0.27), (0.73, 0.62), (0.5, 0.86)),
)
FLAME = (
    ellipse(FIRE, 0.5, 0.74, 0.21, 0.2),
    polygon(FIRE, (0.29, 0.72), (0.33, 0.42), (0.42, 0.53), (0.53, 0.24), (0.71, 0.7)),
    ellipse("#ffd166", 0.5, 0.79, 0.1, 0.13),
)

LEGEND = {
    "ai": Look("blue", "@", BLUE, shapes=_fighter(BLUE, "#2563c4")),
    "opponent": Look("red", "&", RED, shapes=_fighter(RED, "#a82226")),
    "guard": Look("guarded", "|", STEEL, shapes=SHIELD),
    "affliction": Look("burning and weakened", "^", FIRE, shapes=FLAME),
    "air": Look("", " ", "#1d222e", "#f3f1ea"),
    "health": Look("", "=", "#2fb56b"),
    "energy": Look("", "=", BLUE),
}
ARENA = (("air",) * 6,) * 2
DEEDS = numbered(("attacked", "defended", "used a special"))
PLACES = {
    "ai": (1, 1),
    "ai guard": (1, 2),
    "ai affliction": (0, 1),
    "opponent": (1, 4),
    "opponent guard": (1, 3),
    "opponent affliction": (0, 4),
}


def _fighter_changes(fighter: Fighter, name: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's text, the part that it changes, and the new fields. Amounts move by one SPECIAL's worth."""
    for measure, amount, least in ("health", SPECIAL_DAMAGE, 1), ("energy", SPECIAL_COST, 0):
        now = int(getattr(fighter, measure))
        for verb, new in ("lower", max(now - amount, least)), ("raise", min(now + amount, FULL)):
            if new != now:
                yield f"{verb} {name}'s {measure} to {new}", measure, {measure: np.int32(new)}
    yield f"{'drop' if fighter.guarded else 'raise'} {name}'s guard", "guard", {"guarded": ~fighter.guarded}
    verb, turns = ("cure", 0) if fighter.afflicted else ("burn and weaken", AFFLICTION_TURNS)
    yield f"{verb} {name}", "affliction", {"afflicted": np.int32(turns)}


def _deed(name: str, fighter: Fighter, action: int) -> str:
    if action == SPECIAL and fighter.energy < SPECIAL_COST:
        return f"{name} had too little energy for a special."
    return f"{name} {DEEDS.get(action, 'did nothing')}."


class BattleView(View):
    fps = 1.5
    token_names = numbered(ACTIONS)
    player = "ai", "the blue fighter"

    def events(
        self, state: BattleState, action: Int[np.ndarray, "1"], key: Key[Array, ""], after: BattleState
    ) -> list[str]:
        events = [_deed("Blue", state.ai, int(action[0]))]
        if after.player.health:
            events.append(_deed("Red", state.player, int(after.reply)))
        for name, old, new in ("Red", state.player, after.player), ("Blue", state.ai, after.ai):
            if loss := old.health - new.health:
                burns = ", and is burning" if new.afflicted and new.health else ""
                events.append(f"{name} lost {loss} health{burns}.")
        return events

    def button(self, state: BattleState, draft: Sequence[int], token: int) -> Button:
        if token != SPECIAL:
            return super().button(state, draft, token)
        lack = f"Special needs {SPECIAL_COST} energy, and you have {state.ai.energy}. Defend to gain more."
        return Button(f"Special, for {SPECIAL_COST} energy", lack if state.ai.energy < SPECIAL_COST else "")

    def place_name(self, cell: Place) -> None:
        return None

    def changes(self, state: BattleState) -> Iterable[Change]:
        for field, side in ("ai", "ai"), ("player", "opponent"):
            fighter = getattr(state, field)
            for text, part, fields in _fighter_changes(fighter, LEGEND[side].name):
                target = f"{side} {part}"
                changed = state._replace(**{field: fighter._replace(**fields)})
                yield Change(text, changed, PLACES.get(target, PLACES[side]), target)

    def scene(self, state: BattleState) -> Scene:
        fighters, pieces = {"ai": state.ai, "opponent": state.player}, []
        for side, fighter in fighters.items():
            pieces.append(Piece(side, side, *PLACES[side]))
            for look, is_on in ("guard", fighter.guarded), ("affliction", fighter.afflicted):
                if is_on:
                    pieces.append(Piece(f"{side} {look}", look, *PLACES[f"{side} {look}"]))
        bars = tuple(
            Bar(f"{look} {measure}", measure, f"{LEGEND[look].name} {measure}", int(getattr(fighter, measure)), FULL)
            for measure in ("health", "energy")
            for look, fighter in fighters.items()
        )
        played = state.round if state.terminated else state.round - 1
        status = (("turn", f"{played}/{ROUNDS}"),)
        return Scene(LEGEND, ARENA, tuple(pieces), bars=bars, status=status, banner=ending_text(self.game, state))
