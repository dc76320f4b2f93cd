"""Distances over a grid's floor, on the host."""

from collections import deque

import numpy as np
from jaxtyping import Bool, Int

UNREACHABLE = 2**15 - 1


def distances(floor: Bool[np.ndarray, "rows columns"], start: tuple[int, int]) -> Int[np.ndarray, "rows columns"]:
    """Fewest steps over floor from `start`, or UNREACHABLE."""
    steps = np.full(floor.shape, UNREACHABLE)
    steps[start] = 0
    queue = deque([start])
    while queue:
        row, column = queue.popleft()
        for cell in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
            if 0 <= min(cell) <= max(cell) < len(floor) and floor[cell] and steps[cell] == UNREACHABLE:
                steps[cell] = steps[row, column] + 1
                queue.append(cell)
    return steps
