"""The mouse game in plain Python. It shares no code with `mouse_jax`, and reads only a `Rules` value's fields."""

import math
from fractions import Fraction

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1)]
REVERSE = [1, 0, 3, 2]
LOOP, END = 110, 112


class Mouse:
    def __init__(self, rules, rng):
        self.rules, self.rng = rules, rng
        grid = {(r, c): symbol for r, row in enumerate(rules.maze.rows) for c, symbol in enumerate(row)}

        def cells(symbols):
            return [cell for cell, symbol in grid.items() if symbol in symbols]

        self.floor = set(grid) - set(cells("#"))
        self.mouse = self.mouse_start = cells("M")[0]
        self.cat_starts = [cell for cat in "012345" for cell in cells(cat)]
        self.cats = list(self.cat_starts)
        pairs = [(a, b) for a in cells("AX") for b in cells("BX") if a[0] != b[0]]
        self.moving_cheese = list(rng.choice(pairs)) if pairs else []
        for symbol in "DEF" if pairs else "A":
            self.moving_cheese += [rng.choice(cells(symbol))] if cells(symbol) else []
        self.cat_headings = [rng.randrange(4) for _ in self.cats]
        self.moving_cheese_headings = [rng.randrange(4) for _ in self.moving_cheese]
        scale = max(1, Fraction(len(self.floor), 76)) if max(map(max, self.floor)) > 10 else 1
        self.max_steps = rules.max_steps or math.ceil(200 * scale)
        self.max_runs = rules.max_runs or math.ceil(20 * scale)
        self.still_cheese = set(cells("C"))
        self.small_cheese = self.floor - {self.mouse}
        self.score, self.life, self.step, self.run = 0, rules.lives, 0, 0
        self.win = self.lose = False

    def ahead(self, cell, direction):
        target = (cell[0] + STEPS[direction][0], cell[1] + STEPS[direction][1])
        return target if target in self.floor else None

    def options(self, cell, heading):
        open_ways = [direction for direction in range(4) if self.ahead(cell, direction)]
        if len(open_ways) >= 3:
            return [direction for direction in open_ways if direction != REVERSE[heading]]
        return [heading] if heading in open_ways else open_ways

    def route(self, cell, heading, moves):
        directions = []
        for _ in range(moves if cell else 0):
            heading = self.rng.choice(self.options(cell, heading))
            cell = self.ahead(cell, heading)
            directions.append(heading)
        return directions

    def parse(self, program):
        """The moves, length and loops of a program, or None if it is invalid."""
        tokens = program[: program.index(END)] if END in program else program
        moves, loops, i = [], 0, 0
        while i < len(tokens):
            if tokens[i] in range(4):
                moves.append(tokens[i])
                i += 1
            elif tokens[i] == LOOP and i <= 7 and i + 2 < len(tokens):
                if tokens[i + 1] not in range(100, 110) or tokens[i + 2] not in range(4):
                    return None
                moves += [tokens[i + 2]] * self.rules.repeats[tokens[i + 1] - 100]
                loops += 1
                i += 3
            else:
                return None
        return moves, len(tokens), loops

    def execute(self, program):
        """Plays one run, and returns the draws it used: cat routes, cheese routes, respawn headings."""
        rules = self.rules
        parsed = self.parse(program)
        moves, length, loops = parsed or ([], 0, 0)
        cat_routes = [self.route(c, h, len(moves)) for c, h in zip(self.cats, self.cat_headings, strict=True)]
        cheese_moves = len(moves) if rules.cheese_moves_every_move else length
        cheeses = zip(self.moving_cheese, self.moving_cheese_headings, strict=True)
        cheese_routes = [self.route(c, h, cheese_moves) for c, h in cheeses]
        respawn_headings = None
        if parsed:
            self.score += rules.program_bonus * (len(moves) - length + 2 * loops + 1)

        for i, direction in enumerate(moves):
            old_mouse, old_cats, old_cheese = self.mouse, list(self.cats), list(self.moving_cheese)
            if target := self.ahead(self.mouse, direction):
                self.mouse = target
                self.step += 1
            else:
                self.score -= rules.wall_penalty

            for cat in [*range(1, len(self.cats)), *([0] if self.cats and i < length else [])]:
                target = self.ahead(self.cats[cat], cat_routes[cat][i])
                if target and target not in self.cats:
                    self.cats[cat], self.cat_headings[cat] = target, cat_routes[cat][i]
            for cheese in range(len(self.moving_cheese)) if i < cheese_moves else ():
                if self.moving_cheese[cheese]:
                    target = self.ahead(self.moving_cheese[cheese], cheese_routes[cheese][i])
                    if target and target not in self.cats and target not in self.moving_cheese:
                        self.moving_cheese[cheese] = target
                        self.moving_cheese_headings[cheese] = cheese_routes[cheese][i]

            caught = False
            for old, new in zip(old_cats, self.cats, strict=True):
                if new == self.mouse or (old, new) == (self.mouse, old_mouse):
                    caught = True
                    self.score -= rules.catch_penalty
                    self.life = max(0, self.life - 1)
            for cheese, (old, new) in enumerate(zip(old_cheese, self.moving_cheese, strict=True)):
                if new == self.mouse or (old, new) == (self.mouse, old_mouse):
                    self.moving_cheese[cheese] = None
                    self.score += rules.big_cheese_points
            if self.mouse in self.still_cheese:
                self.still_cheese.remove(self.mouse)
                self.score += rules.big_cheese_points
            if self.mouse in self.small_cheese:
                self.small_cheese.remove(self.mouse)
                self.score += rules.small_cheese_points

            if self.life == 0:
                self.lose = True
            elif not self.small_cheese:
                self.win = True
                self.score += rules.win_points_per_run * self.run + self.step
            elif self.step >= self.max_steps:
                self.lose = True
            elif caught:
                respawn_headings = [self.rng.randrange(4) for _ in self.cats]
                self.mouse, self.cats = self.mouse_start, list(self.cat_starts)
                self.cat_headings = list(respawn_headings)
            if caught or self.win or self.lose:
                break

        self.run += 1
        if self.run >= self.max_runs and not self.win:
            self.lose = True
        return cat_routes, cheese_routes, respawn_headings

    def record(self, size=11):
        """The state in the layout of the recorded games."""
        return {
            "mouse": list(self.mouse),
            "cats": [list(cat) for cat in self.cats],
            "cat_headings": list(self.cat_headings),
            "moving_cheese": [cheese and list(cheese) for cheese in self.moving_cheese],
            "moving_cheese_headings": list(self.moving_cheese_headings),
            "still_cheese": sorted(map(list, self.still_cheese)),
            "small_cheese": "".join("01"[divmod(cell, size) in self.small_cheese] for cell in range(size**2)),
            **{name: getattr(self, name) for name in ("score", "life", "step", "run", "win", "lose")},
        }

    def observe(self, size=11):
        grid = [divmod(cell, size) for cell in range(size**2)]
        ways = [sum(bool(self.ahead(cell, way)) for way in range(4)) * (cell in self.floor) for cell in grid]
        numbers = [cell not in self.floor for cell in grid] + [10 * (cell in self.small_cheese) for cell in grid]
        numbers += [count >= 3 for count in ways] + [count == 1 for count in ways]
        for place in [self.mouse, *(self.cats + [None] * 6)[:6], *(self.moving_cheese + [None] * 5)[:5]]:
            numbers += place or (-1, -1)
        scalars = self.score / 1000, self.life / self.rules.lives, self.run / self.max_runs, self.win, self.lose
        return numbers + [0] * 41 + [10 * value for value in (*scalars, self.step / self.max_steps)] + [0] * 273
