"""The mouse game: its state, and what one program does to it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, UInt, UInt8

from mouse_jax import features, observation
from mouse_jax.board import Board, as_cell
from mouse_jax.layout import Layout, check_layout
from mouse_jax.maze import LEVEL_3, SIZE
from mouse_jax.maze_sources import MazeList, TracedMazes, maze_checksums, stored_layouts
from mouse_jax.programs import MAX_MOVES, Plan, check_program, expand
from mouse_jax.rules import STANDARD, Limits, Rules, highest_limits
from mouse_jax.starts import moving_cheese_cells
from mouse_jax.state import MouseState, board_of
from mouse_jax.wanderers import Route, Wanderer, draw_routes, move_cats, move_cheeses, with_unknown_heading
from mousehive_core.card import DECODER_GRAMMAR, MAX_TOKENS
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.batching import select, take
from policy_jax.checks import check_one_game, check_shape, int32_tokens, one_key
from policy_jax.devices import for_each_platform
from policy_jax.game import Features, Game, Outcome
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard
from policy_jax.loops import repeat
from policy_jax.pytrees import ByValue
from policy_jax.randomness import below, random_word, stream

Routes: TypeAlias = list[list[Route | None]]  # the cats' and the cheeses'; None for one that has ended


class Draws(NamedTuple):
    """All the chance in one run."""

    cat_routes: tuple[Route, ...]
    cheese_routes: tuple[Route, ...]
    respawn_headings: tuple[UInt8[Array, ""], ...]


class RunState(NamedTuple):
    """What changes from move to move. `moves` is how many the run makes, and shrinks if it ends early."""

    moves: UInt8[Array, ""]
    steps: UInt8[Array, ""]
    catches: UInt8[Array, ""]
    mouse: UInt[Array, ""]
    cats: tuple[Wanderer, ...]
    moving_cheese: tuple[Wanderer, ...]
    small_cheese: Bitboard

    def applied_to(self, state: MouseState) -> MouseState:
        return state._replace(
            mouse=self.mouse,
            cats=self.cats,
            moving_cheese=self.moving_cheese,
            small_cheese=self.small_cheese,
            step=state.step + self.steps,
        )


@dataclass(frozen=True)
class MouseGame(Game, core="play"):
    """The mouse game under some rules. An action is a program, and a turn is one run of it."""

    rules: Rules = STANDARD

    name: ClassVar[str] = "mouse"
    endings: ClassVar[tuple[str, ...]] = ("won", "caught", "out of steps", "out of runs")
    grammar: ClassVar[Grammar] = DECODER_GRAMMAR
    token_rules: ClassVar[tuple[str, ...]] = ("repeats",)
    can_truncate: ClassVar[bool] = False

    @property
    def size(self) -> int:
        """The side of its boards, to which smaller mazes are padded."""
        return max(self.rules.maze.size, SIZE)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The names of a list's mazes, or of a generator's kinds of maze."""
        return self.rules.maze.kinds

    @property
    def slow_init(self) -> bool:
        return self.rules.maze != LEVEL_3

    @property
    def max_turns(self) -> int:
        return int(highest_limits(self.size, self.rules.max_steps, self.rules.max_runs)[1])

    @cached_property
    def params(self) -> Layout | None:
        """A maze's or a list's arrays. The card's maze alone is compiled in, since look-up tables play it faster."""
        return None if self.rules.maze == LEVEL_3 else stored_layouts(self.rules.maze)

    def with_params(self, params: Layout | None) -> Self:
        return replace(self, rules=replace(self.rules, maze=TracedMazes(self.size, ByValue(params))))

    def without_params(self) -> Self:
        return self._without_params

    @cached_property
    def _without_params(self) -> Self:
        return self if self.params is None else self.with_params(None)

    def levels_in(self, rules: dict[str, Any]) -> tuple[str, ...]:
        return maze_checksums(rules["maze"])

    def split_for_validation(self) -> tuple[Self, Self]:
        if not isinstance(self.rules.maze, MazeList):
            return self, self
        training, validation = (replace(self.rules, maze=mazes) for mazes in self.rules.maze.split_for_validation())
        return self.with_rules(training), self.with_rules(validation)

    def board(self, state: MouseState) -> Board:
        """The maze of a game, or of each game in a batch."""
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, jnp.shape(state.mouse)), board_of(state))

    def cheese_grid(self, state: MouseState) -> Bool[Array, "... size size"]:
        """The cells that still hold a small cheese, in a game or in each game of a batch."""
        cells = bitboard.unpack(state.small_cheese, self.size**2)
        return cells.reshape(*cells.shape[:-1], self.size, self.size)

    def with_cheese(self, state: MouseState, grid: Bool[ArrayLike, "size size"]) -> MouseState:
        """One game with small cheese on these cells, walls apart. A still cheese comes and goes with its cell's."""
        check_one_game(state)
        check_shape(jnp.asarray(grid), (self.size, self.size), f"a grid of cheese is {self.size} by {self.size}")
        return state._replace(small_cheese=bitboard.both(bitboard.pack(jnp.asarray(grid, bool)), board_of(state).floor))

    def kind(self, state: MouseState) -> Int[Array, ""]:
        return self.board(state).kind

    def limits(self, state: MouseState) -> Limits:
        return Limits.on(board_of(state), self.rules.max_steps, self.rules.max_runs)

    def init(self, key: Key[Array, ""]) -> MouseState:
        layouts = self.params
        if self.rules.maze == LEVEL_3:
            return self.start(LEVEL_3.layout, key)._replace(board=None)
        if layouts is not None and jnp.ndim(layouts.mouse) == 0:
            return self.start(layouts, key)
        maze_key, start_key = jax.random.split(one_key(key))
        if layouts is None:
            return self.start(self.rules.maze(maze_key), start_key)
        index = below(random_word(maze_key), len(layouts.mouse))
        return self.start(take(jax.tree.map(jnp.asarray, layouts), index), start_key)

    def start(self, layout: Layout, key: Key[Array, ""]) -> MouseState:
        """A new game on any maze up to this game's size, with as many cats and moving cheeses as that maze has."""
        check_layout(layout)
        if layout.size > self.size:
            raise UserError(f"a layout of size {layout.size} needs a game whose mazes are as large, not {self.size}")
        layout, word = layout.padded(self.size), random_word(key)
        board, cats = Board.of(layout), len(layout.cats)
        cheeses = [as_cell(cell, self.size) for cell in moving_cheese_cells(jnp.asarray(layout.moving_cheese), word)]
        cells = [*board.cat_starts, *cheeses]
        wanderers = tuple(map(Wanderer, cells, _headings(stream(word, 0), len(cells))))
        zero, false = jnp.int32(0), jnp.bool(False)
        return MouseState(
            board=board,
            mouse=board.mouse_start,
            cats=wanderers[:cats],
            moving_cheese=wanderers[cats:],
            small_cheese=bitboard.without(board.floor, board.mouse_start),
            score=zero,
            life=jnp.int32(self.rules.lives),
            step=zero,
            run=zero,
            won=false,
            invalid=false,
            reward=jnp.float32(0),
            terminated=false,
            truncated=false,
        )

    def step(self, state: MouseState, action: Int[Array, "12"], key: Key[Array, ""]) -> MouseState:
        """Runs one program. An invalid one is an error, except under `jit` or `vmap`, where it sets `invalid`."""
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((state, action, key))):
            action = check_program(action)  # type: ignore[assignment]
        return self._step(state, action, key)

    @jax.jit
    def _step(self, state: MouseState, program: Int[Array, "12"], key: Key[Array, ""]) -> MouseState:
        return for_each_platform(lambda: self.play(state, program, self.draw(state, key)))

    def draw(self, state: MouseState, key: Key[Array, ""]) -> Draws:
        """A run's random choices, which `play` takes in place of a key."""
        check_one_game(state)
        board, word, cats = board_of(state), random_word(key), len(state.cats)
        cheese_moves = MAX_MOVES if self.rules.cheese_moves_every_move else MAX_TOKENS
        lengths = [MAX_MOVES if cat else MAX_TOKENS for cat in range(cats)] + [cheese_moves] * len(state.moving_cheese)
        routes = draw_routes(board, state.cats + state.moving_cheese, word, lengths)
        return Draws(routes[:cats], routes[cats:], _headings(stream(word, len(routes)), cats))

    def play(self, state: MouseState, program: Int[Array, "12"], draws: Draws) -> MouseState:
        """The deterministic core of `step`."""
        check_one_game(state)
        program = int32_tokens(program)
        check_shape(program, (MAX_TOKENS,), f"a program is {MAX_TOKENS} tokens, padded with END")
        plan = expand(program, self.rules)
        run = self.make_moves(state, plan, draws)
        return self._settle(state, run, plan, draws)

    def check_action(self, action: Any) -> Int[np.ndarray, "12"]:
        return check_program(action)

    def make_moves(self, state: MouseState, plan: Plan, draws: Draws) -> RunState:
        board, zero = board_of(state), jnp.uint8(0)
        steps_left = jnp.clip(self.limits(state).steps - state.step, 0, MAX_MOVES + 1).astype(jnp.uint8)
        run = RunState(plan.moves, zero, zero, state.mouse, state.cats, state.moving_cheese, state.small_cheese)

        def move(first: int, routes: Routes, i: Int[Array, ""], run: RunState) -> RunState:
            return self._move(board, run, first + i, plan, routes, steps_left)

        # Some routes end after `MAX_TOKENS` moves, so the later moves are a loop of their own, with less to do.
        for first, last in (0, MAX_TOKENS), (MAX_TOKENS, MAX_MOVES):
            groups = draws.cat_routes, draws.cheese_routes
            routes = [[route if route.moves > first else None for route in group] for group in groups]
            run = repeat(jnp.clip(plan.moves, first, last) - first, last - first, partial(move, first, routes), run)
        return run

    @jax.jit
    def after_each_move(self, state: MouseState, program: Int[Array, "12"], key: Key[Array, ""]) -> RunState:
        """The run that `step` would make, before its first move and after each, along a first axis."""
        plan, draws = expand(program, self.rules), self.draw(state, key)
        moves = jnp.minimum(plan.moves, jnp.arange(MAX_MOVES + 1, dtype=jnp.uint8))
        return jax.vmap(lambda moves: self.make_moves(state, plan._replace(moves=moves), draws))(moves)

    def _move(
        self, board: Board, run: RunState, i: Int[Array, ""], plan: Plan, routes: Routes, steps_left: UInt8[Array, ""]
    ) -> RunState:
        index, (cat_routes, cheese_routes) = i.astype(jnp.uint8), routes
        running, within_length = index < run.moves, index < plan.length

        mouse = jnp.where(running, board.neighbour(run.mouse, plan.direction(index)), run.mouse)
        steps = run.steps + (mouse != run.mouse)

        cats = move_cats(board, run.cats, cat_routes, i, running, within_length)
        roams = running & (self.rules.cheese_moves_every_move | within_length)
        cheeses = move_cheeses(board, run.moving_cheese, cheese_routes, i, roams, cats)

        def meets(before: Wanderer, now: Wanderer) -> Bool[Array, ""]:
            return running & ((now.cell == mouse) | ((now.cell == run.mouse) & (before.cell == mouse)))

        catches = sum(map(meets, run.cats, cats), run.catches)
        moving_cheese = tuple(
            now._replace(cell=jnp.where(meets(before, now), board.gone, now.cell))
            for before, now in zip(run.moving_cheese, cheeses, strict=True)
        )
        small_cheese = bitboard.without(run.small_cheese, mouse)

        ends = running & ((catches > 0) | bitboard.is_empty(small_cheese) | (steps >= steps_left))
        return RunState(jnp.where(ends, index + 1, run.moves), steps, catches, mouse, cats, moving_cheese, small_cheese)

    def _settle(self, state: MouseState, run: RunState, plan: Plan, draws: Draws) -> MouseState:
        """Scores a run, and decides how it ended."""
        rules, board, limits = self.rules, self.board(state), self.limits(state)
        steps, catches = run.steps.astype(jnp.int32), run.catches.astype(jnp.int32)
        moved = run.applied_to(state)
        life, step = jnp.maximum(state.life - catches, 0), moved.step
        won = (life > 0) & bitboard.is_empty(run.small_cheese)
        over = (life == 0) | won | (step >= limits.steps)

        respawned = moved._replace(
            mouse=board.mouse_start, cats=tuple(map(Wanderer, board.cat_starts, draws.respawn_headings))
        )
        points = (
            plan.bonus(rules)
            + rules.small_cheese_points * (state.small_cheese_left - moved.small_cheese_left)
            + rules.big_cheese_points * (state.big_cheese_left(board) - moved.big_cheese_left(board))
            - rules.wall_penalty * (run.moves - steps)
            - rules.catch_penalty * catches
            + jnp.where(won, rules.win_points_per_run * state.run + step, 0)
        )
        return select((catches > 0) & ~over, respawned, moved)._replace(
            score=state.score + points,
            life=life,
            run=state.run + 1,
            won=won,
            invalid=~plan.valid,
            reward=points.astype(jnp.float32),
            terminated=over | (state.run + 1 >= limits.runs),
        )

    def observe(self, state: MouseState) -> Float[Array, " numbers"]:
        return observation.observe(state, self.rules)

    def observation_bounds(self) -> tuple[Float[ArrayLike, " numbers"], Float[ArrayLike, " numbers"]]:
        return observation.bounds(self.rules, self.size)

    def features(self) -> Features:
        return features.features(self.rules)

    def features_like(self, tables: Collection[str]) -> Features:
        return features.features_like(self.rules, tables)

    def progress(self, state: MouseState) -> dict[str, Array]:
        # A lost game forfeits its lives. Otherwise a reward for lives would pay the mouse to hide until time is up.
        life = jnp.where(state.terminated & ~state.won, 0, state.life)
        return {"life": life, "step": state.step, "cheese_left": state.small_cheese_left}

    def imagine(self, state: MouseState, key: Key[Array, ""]) -> MouseState:
        """Only headings are hidden."""
        check_one_game(state)
        word = random_word(key)
        wanderers = tuple(
            with_unknown_heading(board_of(state), wanderer, stream(word, index))
            for index, wanderer in enumerate(state.cats + state.moving_cheese)
        )
        return state._replace(cats=wanderers[: len(state.cats)], moving_cheese=wanderers[len(state.cats) :])

    def outcome(self, state: MouseState) -> Outcome:
        ending = jnp.select([state.won, state.life == 0, state.step >= self.limits(state).steps], [0, 1, 2], 3)
        return Outcome(state.won, state.score, state.run, ending.astype(jnp.int32))


def _headings(word: Int[Array, ""], count: int) -> tuple[UInt8[Array, ""], ...]:
    return tuple(((word >> 2 * index) & 3).astype(jnp.uint8) for index in range(count))
