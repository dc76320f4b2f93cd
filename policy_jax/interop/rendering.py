"""Gymnasium's render modes."""

from collections.abc import Callable
from typing import Any

from mousehive_core.errors import UserError
from policy_jax.game import State
from policy_jax.interop.tokens import TokenState
from policy_jax.render.viewing import Frame, View, frame_pixels, frame_text

RENDERERS: dict[str, Callable[[View, Frame], Any]] = {"ansi": frame_text, "rgb_array": frame_pixels}
METADATA = {"render_modes": list(RENDERERS), "render_fps": 4}


def check_render_mode(mode: str | None, view: View | None) -> None:
    if mode is not None and mode not in RENDERERS:
        raise UserError(f"unknown render_mode '{mode}': choose from {', '.join(RENDERERS)}")
    if mode is not None and view is None:
        raise UserError(f"render_mode '{mode}' needs a view to draw the game with")


def render(mode: str | None, view: View | None, state: State) -> Any:
    if mode is None or view is None:
        return None
    return RENDERERS[mode](view, Frame(state.game if isinstance(state, TokenState) else state))
