"""The hive game and recursive alpha-beta in plain Python. It shares no code with `hive_jax`."""

from collections import Counter, deque
from math import inf

STEPS = [(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)]
FIRE, INTERACT, STAY = 4, 5, 4
GRID = {(row, column) for row in range(10) for column in range(10)}


def distance(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def moved(cell, direction):
    return cell[0] + STEPS[direction][0], cell[1] + STEPS[direction][1]


def paths_from(start, floor):
    steps, queue = {start: 0}, deque([start])
    while queue:
        cell = queue.popleft()
        for direction in range(4):
            if (target := moved(cell, direction)) in floor and target not in steps:
                steps[target] = steps[cell] + 1
                queue.append(target)
    return steps


def random_map(rng, starts):
    walls = set()
    for row in 1, 3, 5, 7:
        walls |= {(row, column) for column in range(10) if rng.randrange(10) < 3}
        walls.discard((row, rng.randrange(10)))
    return walls - set(starts), (2 * rng.randrange(2), 5 + rng.randrange(5)), (9, 5 + rng.randrange(5))


class Hive:
    def __init__(self, rules, rng, swarm_weights=None):
        self.rules, self.rng, layout = rules, rng, rules.layout
        self.hero, self.monsters = layout.hero, list(layout.monsters)
        fixed = set(layout.walls), layout.gem, layout.exit
        walls, self.gem, self.exit = fixed if rules.map else random_map(rng, [self.hero, *self.monsters])
        self.floor = GRID - walls
        self.to_gem, self.to_exit = paths_from(self.gem, self.floor), paths_from(self.exit, self.floor)
        self.weights = [round(100 * weight) for weight in swarm_weights or rules.swarm_weights]
        self.hp, self.ammo, self.has_gem = rules.hp, rules.ammo, False
        self.health = [rules.monster_health] * len(self.monsters)
        self.visits = Counter([self.hero])
        self.target, self.turn, self.outcome = None, 0, None
        self.explored, self.found_gem, self.gem_taken = set(), False, False

    def act(self, hero, ammo, has_gem, monsters, health, action):
        """The hero's cell, ammo, gem and the monsters' health after an action, or None if it is illegal."""
        if action in range(4):
            cell = moved(hero, action)
            if cell in self.floor and not any(h and m == cell for m, h in zip(monsters, health, strict=True)):
                return cell, ammo, has_gem, health
        elif action == FIRE and ammo > 0 and any(health):
            gap, index = min((distance(hero, m), i) for i, m in enumerate(monsters) if health[i])
            if gap <= self.rules.range:
                return hero, ammo - 1, has_gem, [h - (i == index) for i, h in enumerate(health)]
        elif action == INTERACT:
            return hero, ammo, has_gem or hero == self.gem, health
        return None

    def play(self, action):
        """Plays one turn, and returns the monsters' draws."""
        draws = [self.rng.randrange(4) for _ in self.monsters]
        self.hero_moves(action)
        if not self.outcome:
            self.swarm_moves(lambda i, cells, others: self.best_cell(cells, others, draws[i]))
        return draws

    def sees(self, cell):
        gaps = (distance(m, cell) for m, h in zip(self.monsters, self.health, strict=True) if h)
        return any(gap <= self.rules.monster_vision for gap in gaps)

    def hero_moves(self, action):
        self.turn += 1
        if result := self.act(self.hero, self.ammo, self.has_gem, self.monsters, self.health, action):
            self.hero, self.ammo, self.has_gem, self.health = result
        self.visits[self.hero] += 1
        if self.has_gem and self.hero == self.exit:
            self.outcome = "victory"
            return

        if self.sees(self.hero):
            self.target = self.hero
        elif any(h and m == self.target for m, h in zip(self.monsters, self.health, strict=True)):
            self.target = None
        self.explored |= set(filter(self.sees, GRID - self.explored))
        if not self.has_gem:
            self.found_gem |= self.sees(self.gem)
        elif self.sees(self.hero) or (self.found_gem and self.sees(self.gem)):
            self.gem_taken = True

    def swarm_moves(self, choose):
        """`choose(monster, cells, others)` picks from the cell that each direction gives, or None if it is blocked."""
        living = [i for i, health in enumerate(self.health) if health]
        for i in living:
            others = [self.monsters[j] for j in living if j != i]
            cells = [moved(self.monsters[i], direction) for direction in range(5)]
            cells = [cell if cell in self.floor and cell not in [self.hero, *others] else None for cell in cells]
            self.monsters[i] = choose(i, cells, others) or self.monsters[i]
            if distance(self.monsters[i], self.hero) == 1:
                self.hp -= self.rules.damage
        if self.hp <= 0:
            self.outcome = "defeat"
        elif self.turn >= self.rules.max_turns:
            self.outcome = "timeout"

    def best_cell(self, cells, others, draw):
        in_order = [*(cells[(draw + k) % 4] for k in range(4)), cells[STAY]]
        return max(filter(None, in_order), key=lambda cell: self.utility(cell, others))

    def swarm_observation(self):
        """For each channel, its cells that are not 0."""
        rules, monsters = self.rules, list(zip(self.monsters, self.health, strict=True))
        marked = [
            {self.hero} if self.sees(self.hero) else (),
            {self.target} - {None},
            {self.gem} if self.found_gem and not self.gem_taken else (),
            {self.exit} & self.explored,
            self.explored - self.floor,
            self.explored,
        ]
        everywhere = self.hp / rules.hp, self.ammo / rules.ammo, self.gem_taken, self.turn / rules.max_turns
        return [
            *(dict.fromkeys(cells, 1) for cells in marked),
            {cell: health / rules.monster_health for cell, health in monsters if health},
            *(dict.fromkeys(GRID, value) for value in everywhere),
            *({cell: 1} if health else {} for cell, health in monsters),
        ]

    def utility(self, cell, others):
        value = -self.weights[1] * sum(max(0, 5 - distance(cell, other)) ** 2 for other in others)
        if self.target:
            gap = distance(cell, self.target)
            value += -self.weights[0] * gap + self.weights[2] * (gap <= 1)
        return value

    def joint_moves(self, hero, monsters, health, index=0):
        if index == len(monsters):
            yield monsters
            return
        for direction in range(5) if health[index] else [STAY]:
            cell = moved(monsters[index], direction)
            taken = cell == hero or any(h and m == cell for m, h in zip(monsters, health, strict=True))
            if direction == STAY or (cell in self.floor and not taken):
                after = [*monsters[:index], cell, *monsters[index + 1 :]]
                yield from self.joint_moves(hero, after, health, index + 1)

    def evaluate(self, weights, hero, hp, ammo, has_gem, monsters, health):
        objective = self.to_exit[hero] if has_gem else self.to_gem[hero] + 1 + self.to_exit[self.gem]
        nearest = min((distance(hero, m) for m, h in zip(monsters, health, strict=True) if h), default=6)
        threat = max(0, 6 - nearest) + 10 * sum(health)
        return (
            -weights[0] * objective
            - weights[1] * threat
            + weights[2] * (hp + 5 * ammo)
            - weights[3] * self.visits[hero]
        )

    def search(self, depth=3, weights=(10, 2, 1, 5), ending=10_000, count_pruned=True):
        """The action, its value, the nodes explored and the branches pruned."""
        nodes = pruned = 0

        def hero_ply(ply, alpha, beta, hero, hp, ammo, has_gem, monsters, health):
            nonlocal nodes, pruned
            if ply > depth:
                return self.evaluate(weights, hero, hp, ammo, has_gem, monsters, health), None
            best, best_action = -inf, None
            children = ((a, r) for a in range(6) if (r := self.act(hero, ammo, has_gem, monsters, health, a)))
            for action, (cell, ammo_left, gem, health_left) in children:
                nodes += 1
                if gem and cell == self.exit:
                    value = ending + (depth - ply) // 2
                else:
                    value = swarm_ply(ply + 1, max(alpha, best), beta, cell, hp, ammo_left, gem, monsters, health_left)
                if value > best:
                    best, best_action = value, action
                if best >= beta:
                    pruned += sum(1 for _ in children) if count_pruned else 0
                    break
            return best, best_action

        def swarm_ply(ply, alpha, beta, hero, hp, ammo, has_gem, monsters, health):
            nonlocal nodes, pruned
            if ply > depth:
                return self.evaluate(weights, hero, hp, ammo, has_gem, monsters, health)
            best, children = inf, self.joint_moves(hero, monsters, health)
            for cells in children:
                nodes += 1
                strikes = sum(1 for m, h in zip(cells, health, strict=True) if h and distance(m, hero) == 1)
                if (hp_left := hp - self.rules.damage * strikes) <= 0:
                    best = min(best, -ending - (depth - ply) // 2)
                else:
                    value, _ = hero_ply(ply + 1, alpha, min(beta, best), hero, hp_left, ammo, has_gem, cells, health)
                    best = min(best, value)
                if best <= alpha:
                    pruned += sum(1 for _ in children) if count_pruned else 0
                    break
            return best

        seen = [
            i for i, m in enumerate(self.monsters) if self.health[i] and distance(m, self.hero) <= self.rules.vision
        ]
        monsters, health = [self.monsters[i] for i in seen], [self.health[i] for i in seen]
        value, action = hero_ply(1, -inf, inf, self.hero, self.hp, self.ammo, self.has_gem, monsters, health)
        return action, value, nodes, pruned

    def record(self):
        """The state in the layout of the recorded games."""
        return {
            "hero": list(self.hero),
            "hp": self.hp,
            "ammo": self.ammo,
            "has_gem": self.has_gem,
            "monsters": [list(monster) for monster in self.monsters],
            "monster_health": list(self.health),
            "target": self.target and list(self.target),
        }

    def recording(self, choose):
        """Plays to the end, and returns the game in the layout of the recordings."""
        turns = []
        while not self.outcome:
            turn = choose(self)
            turns.append(turn | {"draws": self.play(turn["action"]), "after": self.record()})
        return {
            "walls": ["".join(".#"[(row, column) not in self.floor] for column in range(10)) for row in range(10)],
            "gem": list(self.gem),
            "exit": list(self.exit),
            "weights": [weight / 100 for weight in self.weights],
            "turns": turns,
            "outcome": self.outcome,
        }
