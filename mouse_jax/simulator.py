"""One game behind the stateful interface of the model card and its authors' simulator."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from mouse_jax import state_dicts
from mouse_jax.game import MouseGame
from mouse_jax.programs import check_program, expand
from mouse_jax.rules import RULE_SETS, Rules
from mouse_jax.state import MouseState
from mousehive_core.errors import UserError
from policy_jax.interop.packing import Packed

if TYPE_CHECKING:
    import torch

LIMITED = "life", "step", "run"


@jax.jit
def _bonus(program: Int[Array, "12"], game: MouseGame) -> Int[Array, ""]:
    return expand(program, game.rules).bonus(game.rules)


@jax.jit
def _trails(packed: Packed, words: Int[Array, " words"], program: Int[Array, "12"]) -> Int[Array, "1+cats moves"]:
    """The cells of the mouse and each cat, move by move, in the next run."""
    game: Any = packed.game
    run = game.after_each_move(packed.state(words), program, packed.next_key(words))
    return jnp.stack([run.mouse, *(cat.cell for cat in run.cats)])


def _entry(name: str) -> Any:
    """An attribute that reads and writes one key of the state's dict."""

    def write(simulator: "LightweightGameSimulator", value: Any) -> None:
        # A counter decides anew whether the game is lost.
        revived = {"lose_sign": False, "catched": False} if name in LIMITED and simulator.lose_sign else {}
        simulator.restore_state(simulator.get_state_dict() | revived | {name: value})

    return property(lambda simulator: simulator.get_state_dict()[name], write)


def _counter(name: str) -> Any:
    return _entry(name).getter(lambda simulator: simulator._field(name))


class LightweightGameSimulator:
    """`rules` is a checkpoint's `rules`, a `Rules`, or a rule set's name. Wrong ones would shift every loop count."""

    level = state_dicts.LEVEL
    score, life, step, run = map(_counter, ("score", "life", "step", "run"))
    mouse, cat, cat_direction, crzbc, crzbc_direction = map(
        _entry, ("mouse", "cat", "cat_direction", "crzbc", "crzbc_direction")
    )
    sc, movbc, wall, step_limit = map(_entry, ("sc", "movbc", "wall", "step_limit"))
    mouse_last_pos, cat_last_pos = map(_entry, ("mouse_last_pos", "cat_last_pos"))
    win_sign = _entry("win_sign").getter(lambda simulator: simulator._field("won"))
    lose_sign = _entry("lose_sign").getter(lambda simulator: simulator._field("terminated") and not simulator.win_sign)
    junc, deadend = (property(_entry(name).fget) for name in ("junc", "deadend"))

    def __init__(self, level: int = 3, *, rules: Rules | dict[str, Any] | str, seed: int | None = None) -> None:
        if level != self.level:
            raise UserError(f"only level 3 is built in, not {level}: give another maze in the rules")
        if isinstance(rules, str) and rules not in RULE_SETS:
            raise UserError(f"unknown rule set '{rules}': choose from {', '.join(RULE_SETS)}")
        self.game = MouseGame(
            RULE_SETS[rules] if isinstance(rules, str) else Rules(**rules) if isinstance(rules, dict) else rules
        )
        self._packed, self._generator = Packed.of(self.game), np.random.default_rng(seed)
        self._simulations = self._generator.spawn(1)[0]  # so that looking ahead changes no game
        self.reset()

    def reset(self) -> None:
        self._words = self._packed.reset(self._generator)
        self.catched = False  # the original's flag: a catch in the move that ended the game
        self.func_chance, self.red_zone = state_dicts.UNUSED.values()
        self._forget_moves()

    def execute_program(self, program: Sequence[int]) -> dict[str, Any]:
        """Plays a run. `score` and `steps` are its gains, and `success` is a win without a catch in its last move."""
        score, step, life = self._field("score"), self._field("step"), self._field("life")
        tokens = check_program(program)
        if not self._field("terminated"):
            self._runs_since.append((self._words, tokens))
        self._words = self._packed.step(self._words, tokens)
        if self._field("life") < life:
            self.catched = self._has_ended_in_a_move()
            if not self.catched:  # everyone is back at the start
                self._forget_moves()
        return {
            "score": float(self.score - score),
            "success": self.win_sign and not self.catched,
            "steps": self.step - step,
            "final_score": float(self.score),
        }

    def simulate_program(self, program: Sequence[int]) -> float:
        """The score after a run with wanderers' routes of its own, and no program bonus. The game stays as it is."""
        tokens = check_program(program)
        after = self._packed.step(self._packed.with_seed(self._words, self._simulations), tokens)
        has_bonus = self.game.rules.program_bonus and not self._field("terminated")
        return float(self._packed.field(after, "score") - (int(_bonus(tokens, self.game)) if has_bonus else 0))

    def simulate_program_and_apply(self, program: Sequence[int]) -> float:
        """Plays a program without spending a run, and returns the score."""
        run, was_over = self.run, self._field("terminated")
        score = self.execute_program(program)["final_score"]
        is_over = was_over or self._has_ended_in_a_move()
        changes: dict[str, Any] = {"run": run, "terminated": is_over}
        self._words = self._packed.with_state(self._words, self.state._replace(**changes))
        return score

    def _has_ended_in_a_move(self) -> bool:
        """And not merely by running out of runs."""
        return self._field("terminated") and (self.win_sign or self.life == 0 or self.step >= self.step_limit)

    def _field(self, name: str) -> Any:
        return self._packed.field(self._words, name)

    @property
    def state(self) -> MouseState:
        return self._packed.state(self._words)

    def _forget_moves(self) -> None:
        self._last_cells: list[int] | None = None  # of the mouse and the cats; None until they leave their starts
        self._runs_since: list[tuple[np.ndarray, np.ndarray]] = []

    def _cells_before_last_moves(self) -> list[int] | None:
        """Few programs ask, so the runs since are replayed only now."""
        for words, tokens in self._runs_since:
            trails = np.asarray(_trails(self._packed, words, tokens))
            self._last_cells = self._last_cells or trails[:, 0].tolist()
            for piece, move in np.argwhere(np.diff(trails)):
                self._last_cells[piece] = int(trails[piece, move])
        self._runs_since = []
        return self._last_cells

    def get_state_dict(self) -> dict[str, Any]:
        """The original's keys, as JSON data. It holds no key, so it tells nothing of draws to come."""
        data = state_dicts.to_dict(self.game, self.state, self.observe(), self._cells_before_last_moves())
        return data | {name: getattr(self, name) for name in ("catched", *state_dicts.UNUSED)}

    def restore_state(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a dict from `get_state_dict`, or from the original's."""
        state = state_dicts.from_dict(self.game, state_dict, self.state)
        self._last_cells, self._runs_since = state_dicts.last_cells(state_dict), []
        self._words = self._packed.with_state(self._words, state)
        self.catched = bool(state_dict.get("catched"))
        self.func_chance, self.red_zone = (state_dict.get(name, usual) for name, usual in state_dicts.UNUSED.items())

    def observe(self) -> np.ndarray:
        return self._packed.observe(self._words)


def get_state_vector(simulator: LightweightGameSimulator) -> "torch.Tensor":
    """The 828 numbers as a torch tensor. `simulator.observe()` gives them without torch."""
    import torch

    return torch.from_numpy(simulator.observe())
