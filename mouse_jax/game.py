"""The mouse game: its state, and what one program does to it."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, UInt8

from mouse_jax import features, observation
from mouse_jax.maze import GONE
from mouse_jax.programs import MAX_MOVES, Plan, check_program, expand
from mouse_jax.rules import STANDARD, Rules
from mouse_jax.state import MouseState
from mouse_jax.wanderers import Route, Wanderer, draw_route, move_cats, neighbour, wander, with_unknown_heading
from mousehive_core.card import DECODER_GRAMMAR, MAX_TOKENS
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, check_shape, int32_tokens
from policy_jax.game import Features, Game, Outcome
from policy_jax.grid import bitboard
from policy_jax.grid.bitboard import Bitboard
from policy_jax.loops import repeat
from policy_jax.randomness import below, random_word, stream


class Draws(NamedTuple):
    """All the chance in one run."""

    cat_routes: tuple[Route, ...]
    cheese_routes: tuple[Route, ...]
    respawn_headings: tuple[UInt8[Array, ""], ...]


class Run(NamedTuple):
    """What changes from move to move. `moves` is how many the run makes, and shrinks if it ends early."""

    moves: UInt8[Array, ""]
    steps: UInt8[Array, ""]
    catches: UInt8[Array, ""]
    mouse: UInt8[Array, ""]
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
    rules: Rules = STANDARD

    name: ClassVar[str] = "mouse"
    endings: ClassVar[tuple[str, ...]] = ("won", "caught", "out of steps", "out of runs")
    grammar: ClassVar[Grammar] = DECODER_GRAMMAR
    can_truncate: ClassVar[bool] = False

    @property
    def max_turns(self) -> int:
        return self.rules.max_runs

    def init(self, key: Key[Array, ""]) -> MouseState:
        maze = self.rules.maze
        word = random_word(key)
        cheese = jnp.asarray(maze.moving_cheese_starts)[below(word, len(maze.moving_cheese_starts))]
        cells = [jnp.uint8(cell) for cell in maze.cat_starts] + list(cheese)
        wanderers = tuple(map(Wanderer, cells, _headings(stream(word, 0), 4)))
        zero, false = jnp.int32(0), jnp.bool(False)
        return MouseState(
            mouse=jnp.uint8(maze.mouse_start),
            cats=wanderers[:2],
            moving_cheese=wanderers[2:],
            small_cheese=bitboard.pack(~maze.mask("#M")),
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

    @jax.jit(static_argnums=0)
    def _step(self, state: MouseState, program: Int[Array, "12"], key: Key[Array, ""]) -> MouseState:
        return self.play(state, program, self.draw(state, key))

    def draw(self, state: MouseState, key: Key[Array, ""]) -> Draws:
        check_one_game(state)
        word = random_word(key)
        seeds = [stream(word, index) for index in range(5)]
        cheese_moves = MAX_MOVES if self.rules.cheese_moves_every_move else MAX_TOKENS
        lengths = MAX_TOKENS, MAX_MOVES, cheese_moves, cheese_moves
        wanderers = state.cats + state.moving_cheese
        routes = tuple(draw_route(self.rules.maze, wanderers[i], seeds[i], lengths[i]) for i in range(4))
        return Draws(routes[:2], routes[2:], _headings(seeds[4], 2))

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

    def make_moves(self, state: MouseState, plan: Plan, draws: Draws) -> Run:
        zero = jnp.uint8(0)
        steps_left = jnp.clip(self.rules.max_steps - state.step, 0, MAX_MOVES + 1).astype(jnp.uint8)
        run = Run(plan.moves, zero, zero, state.mouse, state.cats, state.moving_cheese, state.small_cheese)

        def move(i: Int[Array, ""], run: Run, routes: tuple[tuple[Route, ...], ...]) -> Run:
            return self._move(run, i, plan, Draws(routes[0], routes[1], draws.respawn_headings), steps_left)

        return repeat(plan.moves, MAX_MOVES, move, run, (draws.cat_routes, draws.cheese_routes))

    def _move(self, run: Run, i: Int[Array, ""], plan: Plan, draws: Draws, steps_left: UInt8[Array, ""]) -> Run:
        maze, index = self.rules.maze, i.astype(jnp.uint8)
        running, within_length = index < run.moves, index < plan.length

        mouse = jnp.where(running, neighbour(maze, run.mouse, plan.direction(i)), run.mouse)
        steps = run.steps + (mouse != run.mouse)

        cats = move_cats(maze, run.cats, draws.cat_routes, i, running, within_length)
        roams = running & (self.rules.cheese_moves_every_move | within_length)
        first, second = run.moving_cheese
        first = wander(maze, first, draws.cheese_routes[0].direction(i), roams, *cats, second)
        second = wander(maze, second, draws.cheese_routes[1].direction(i), roams, *cats, first)

        def meets(before: Wanderer, now: Wanderer) -> Bool[Array, ""]:
            return running & ((now.cell == mouse) | ((now.cell == run.mouse) & (before.cell == mouse)))

        catches = run.catches + meets(run.cats[0], cats[0]) + meets(run.cats[1], cats[1])
        moving_cheese = tuple(
            now._replace(cell=jnp.where(meets(before, now), GONE, now.cell))
            for before, now in zip(run.moving_cheese, (first, second), strict=True)
        )
        small_cheese = bitboard.without(run.small_cheese, mouse)

        ends = running & ((catches > 0) | bitboard.is_empty(small_cheese) | (steps >= steps_left))
        return Run(jnp.where(ends, index + 1, run.moves), steps, catches, mouse, cats, moving_cheese, small_cheese)

    def _settle(self, state: MouseState, run: Run, plan: Plan, draws: Draws) -> MouseState:
        """Scores a run, and decides how it ended."""
        rules = self.rules
        steps, catches = run.steps.astype(jnp.int32), run.catches.astype(jnp.int32)
        moved = run.applied_to(state)
        life, step = jnp.maximum(state.life - catches, 0), moved.step
        won = (life > 0) & bitboard.is_empty(run.small_cheese)
        over = (life == 0) | won | (step >= rules.max_steps)

        respawned = moved._replace(
            mouse=jnp.uint8(rules.maze.mouse_start),
            cats=tuple(map(Wanderer, map(jnp.uint8, rules.maze.cat_starts), draws.respawn_headings)),
        )
        bonus = plan.moves.astype(jnp.int32) - plan.length + 2 * plan.loops + 1
        points = (
            rules.program_bonus * jnp.where(plan.valid, bonus, 0)
            + rules.small_cheese_points * (state.small_cheese_left - moved.small_cheese_left)
            + rules.big_cheese_points * (state.big_cheese_left(rules.maze) - moved.big_cheese_left(rules.maze))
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
            terminated=over | (state.run + 1 >= rules.max_runs),
        )

    def observe(self, state: MouseState) -> Float[Array, "828"]:
        return observation.observe(state, self.rules)

    def observation_bounds(self) -> tuple[Float[ArrayLike, "828"], Float[ArrayLike, "828"]]:
        return observation.bounds(self.rules)

    def features(self) -> Features:
        return features.features(self.rules)

    def progress(self, state: MouseState) -> dict[str, Array]:
        # A lost game forfeits its lives. Otherwise a reward for lives would pay the mouse to hide until time is up.
        life = jnp.where(state.terminated & ~state.won, 0, state.life)
        return {"life": life, "step": state.step, "cheese_left": state.small_cheese_left}

    def imagine(self, state: MouseState, key: Key[Array, ""]) -> MouseState:
        """Only headings are hidden."""
        check_one_game(state)
        word = random_word(key)
        wanderers = tuple(
            with_unknown_heading(self.rules.maze, wanderer, stream(word, index))
            for index, wanderer in enumerate(state.cats + state.moving_cheese)
        )
        return state._replace(cats=wanderers[:2], moving_cheese=wanderers[2:])

    def outcome(self, state: MouseState) -> Outcome:
        ending = jnp.select([state.won, state.life == 0, state.step >= self.rules.max_steps], [0, 1, 2], 3)
        return Outcome(state.won, state.score, state.run, ending.astype(jnp.int32))


def _headings(word: Int[Array, ""], count: int) -> tuple[UInt8[Array, ""], ...]:
    return tuple(((word >> 2 * index) & 3).astype(jnp.uint8) for index in range(count))
