"""What the any-maze cursor should find, by breadth-first search and by following every pose of a cat."""

from collections import Counter

STEPS = (-1, 0), (1, 0), (0, -1), (0, 1)


def ahead(cell, direction):
    return cell[0] + STEPS[direction][0], cell[1] + STEPS[direction][1]


def distances(floor, start):
    found, queue = {start: 0}, [start]
    for cell in queue:
        for step in (ahead(cell, direction) for direction in range(4)):
            if step in floor and step not in found:
                found[step] = found[cell] + 1
                queue.append(step)
    return found


def region(floor, mouse, direction, radius):
    """The cells within the radius to which some shortest path begins in this direction."""
    if ahead(mouse, direction) not in floor:
        return set()
    direct, onward = distances(floor, mouse), distances(floor, ahead(mouse, direction))
    return {cell for cell in direct if onward[cell] < direct[cell] <= radius}


def cat_moves(floor, cats, moves):
    """For each move, the expected number of cats that go from each cell to each other."""

    def exits(cell):
        return [direction for direction in range(4) if ahead(cell, direction) in floor]

    poses = Counter()
    for cat in cats:
        poses.update({(cat, side ^ 1): 1 / len(exits(cat)) for side in exits(cat)})
    for _ in range(moves):
        later, steps = Counter(), Counter()
        for (cell, heading), chance in poses.items():
            options = exits(cell)
            if len(options) >= 3:
                options = [direction for direction in options if direction != heading ^ 1]
            elif heading in options:
                options = [heading]
            for direction in options:
                later[ahead(cell, direction), direction] += chance / len(options)
                steps[cell, ahead(cell, direction)] += chance / len(options)
        poses = later
        yield steps


def walk(floor, mouse, cats, directions):
    """The cells that a mouse visits, and how many cats it is expected to meet."""
    path, meetings = [mouse], 0
    for direction, steps in zip(directions, cat_moves(floor, cats, len(directions)), strict=True):
        start = path[-1]
        path.append(ahead(start, direction) if ahead(start, direction) in floor else start)
        meetings += sum(
            chance for (old, new), chance in steps.items() if new == path[-1] or (old, new) == (path[-1], start)
        )
    return path, meetings
