"""The changes of state that show what matters in a duel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from battle_jax.rules import AFFLICTION_TURNS, FULL, SPECIAL_COST, SPECIAL_DAMAGE, Fighter
from battle_jax.state import BattleState
from policy_jax.render.viewing import Change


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


def changes(state: BattleState, cells: dict[str, tuple[int, int]]) -> Iterator[Change]:
    """`cells` gives the place in the scene of each fighter, and of its guard and its affliction."""
    for field, side, name in ("ai", "ai", "the AI"), ("player", "opponent", "the opponent"):
        fighter = getattr(state, field)
        for text, part, fields in _fighter_changes(fighter, name):
            target = f"{side} {part}"
            changed = state._replace(**{field: fighter._replace(**fields)})
            yield Change(text, changed, cells.get(target, cells[side]), target)
