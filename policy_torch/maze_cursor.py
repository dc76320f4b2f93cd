"""The twin of `policy_jax.nn.maze_cursor`, which documents the tables. Here games come first, and sets are floats."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from mousehive_core.model_spec import FORECAST_MOVES, RISK_DISCOUNT, region_radii
from policy_torch.cursor import Tables, one_hot


class MazeCursorState(NamedTuple):
    floor: Float[Tensor, "batch cells"]
    presence: Float[Tensor, "batch moves cells"]
    hazard: Float[Tensor, "batch moves 4 cells"]
    onward: Float[Tensor, "batch moves 4 cells"]
    cornered: Float[Tensor, "batch moves cells"]
    cell: Int[Tensor, " batch"]
    moves: Int[Tensor, " batch"]
    repeats: Int[Tensor, " batch"]
    items: Float[Tensor, "batch cells"]
    exposure: Float[Tensor, " batch"]


def _per_game(table: Tensor, *indices: Tensor) -> Tensor:
    """`table[game, *indices]`, where the indices' first axis is the game."""
    games = torch.arange(table.shape[0], device=table.device)
    return table[(games.reshape(-1, *[1] * (indices[-1].ndim - 1)), *indices)]


class MazeTables(Tables):
    places: Tensor
    cell_at: Tensor
    planes: Tensor
    token_direction: Tensor
    token_repeats: Tensor
    rays: Tensor
    nearby: Tensor
    turns: Tensor

    @property
    def _radii(self) -> tuple[int, ...]:
        return region_radii(math.isqrt(self.rays.shape[-1]))

    @property
    def feature_count(self) -> int:
        return 3 * len(self.nearby) + 4 * (5 + 4 * len(self._radii)) + 5

    def _range(self, stop: int) -> Int[Tensor, " stop"]:
        return torch.arange(stop, device=self.rays.device)

    def begin(self, observations: Float[Tensor, "batch state_dim"]) -> MazeCursorState:
        places = (observations[:, self.places] + 1).clamp(0, len(self.cell_at) - 1).int()
        cells = self.cell_at[places[..., 0], places[..., 1]]
        floor = functional.pad((observations[:, self.planes[0]] <= 0).float(), (0, 1))
        items = functional.pad((observations[:, self.planes[1]] > 0).float(), (0, 1))
        wanderers = one_hot(cells[:, 1:], floor.shape[1]).sum(1) * floor
        zero = cells.new_zeros(cells.shape[0])
        presence, hazard, onward, cornered = self._forecast(floor, wanderers)
        return MazeCursorState(
            floor, presence, hazard, onward, cornered, cells[:, 0], zero, zero + 1, items, zero.float()
        )

    def _forecast(self, floor: Tensor, wanderers: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        own = self._range(4)[:, None]
        reverse = own[:, 0] ^ 1
        ahead, behind = self.rays[1], self.rays[1][reverse]
        is_open = floor[:, ahead] * floor[:, None]
        sides = (is_open * (2**own).float()).sum(1).int()
        turns = self.turns[sides].permute(0, 2, 3, 1)
        blocked = (is_open == 0).float()

        def after_step(values: Tensor) -> Tensor:
            return is_open * values[:, ahead] + blocked * values[:, None]

        came_from = is_open[:, reverse]
        poses = came_from * (wanderers / came_from.sum(1).clamp(min=1))[:, None]
        presences, hazards = [wanderers], []
        for _ in range(FORECAST_MOVES):
            poses = (turns * poses[:, :, None]).sum(1)[:, own, behind]
            presences.append(poses.sum(1))
            hazards.append(after_step(presences[-1]) + poses[:, reverse])

        onwards, corners = [hazards[-1]], [floor.new_zeros(floor.shape), hazards[-1].amin(1)]
        for hazard in reversed(hazards[:-1]):
            onwards.append(hazard + RISK_DISCOUNT * (turns * onwards[-1][:, None]).sum(2)[:, own, ahead])
            corners.append((hazard + RISK_DISCOUNT * after_step(corners[-1])).amin(1))

        def by_move(rows: list[Tensor]) -> Tensor:
            return torch.cat(rows[:FORECAST_MOVES], 1).reshape(-1, FORECAST_MOVES, *rows[0].shape[1:])

        return by_move(presences), by_move(hazards), by_move(onwards[::-1]), by_move(corners[-2::-1])

    def _clear_steps(self, floor: Tensor, rays: Int[Tensor, "batch n 1+repeats"]) -> Int[Tensor, "batch n"]:
        steps = len(self.rays) - 1
        return (_per_game(floor, rays[..., 1:]) * steps + self._range(steps).float()).amin(2).clamp(max=steps).int()

    def follow(self, cursor: MazeCursorState, token: Int[Tensor, " batch"]) -> MazeCursorState:
        is_move, direction = self.token_direction[token] >= 0, self.token_direction[token].clamp(min=0)
        moves = cursor.repeats * is_move
        ray = self.rays.permute(1, 2, 0)[direction, cursor.cell]
        steps = torch.minimum(moves[:, None], self._clear_steps(cursor.floor, ray[:, None]))
        counts = self._range(ray.shape[1])
        path = _per_game(ray, torch.minimum(counts, steps))
        times = (cursor.moves[:, None] + counts).clamp(max=FORECAST_MOVES - 1)
        hazards = _per_game(cursor.hazard, times, direction[:, None], path)
        visited = one_hot(path, cursor.floor.shape[1]).amax(1) * is_move[:, None]
        return cursor._replace(
            cell=path[:, ray.shape[1] - 1],
            moves=cursor.moves + moves,
            repeats=self.token_repeats[token],
            items=cursor.items - cursor.items * visited,
            exposure=cursor.exposure + (hazards * (moves[:, None] > counts)).sum(1),
        )

    def _region_counts(self, cursor: MazeCursorState) -> Float[Tensor, "batch 4 radii*4"]:
        ahead, cells = self.rays[1], cursor.floor.shape[1]
        ends = cursor.items * (cursor.items[:, ahead].sum(1) <= 1)
        sets = [cursor.floor, cursor.items, ends, (cursor.presence[:, 0] > 0).float()]
        floor = (cursor.floor - cursor.floor * one_hot(cursor.cell, cells))[:, None]
        # Cells come before first steps here, so that a look-up moves four numbers at once.
        regions = (one_hot(ahead.T[cursor.cell], cells) * floor).transpose(1, 2)
        floor, kept = floor.transpose(1, 2), []
        for radius in range(2, self._radii[-1] + 1):
            unclaimed = floor - regions.amax(2, keepdim=True)
            regions = regions + regions[:, ahead].amax(1) * unclaimed
            if radius in self._radii:
                kept.append(regions)
        return (torch.cat(sets, 1).unflatten(1, (4, -1))[..., None] * torch.cat(kept, 2)[:, None]).sum(2)

    def features(self, cursor: MazeCursorState) -> Float[Tensor, "batch features"]:
        here, now = cursor.cell[:, None], cursor.moves.clamp(max=FORECAST_MOVES - 1)[:, None]
        nearby, rays = self.nearby.T[cursor.cell], self.rays.permute(2, 1, 0)[cursor.cell]
        clear, directions = self._clear_steps(cursor.floor, rays), self._range(4)[None]
        is_in_line = clear[..., None] >= self._range(len(self.rays))
        risks = (
            _per_game(cursor.presence, now, nearby),
            _per_game(cursor.hazard, now, directions, here),
            _per_game(cursor.onward, now, directions, here),
            _per_game(cursor.cornered, now, here + (rays[..., 1] - here) * (clear > 0)),
            cursor.exposure[:, None],
        )
        items_left = cursor.items.sum(1, keepdim=True)
        parts = (
            _per_game(cursor.floor, nearby),
            _per_game(cursor.items, nearby),
            2 * torch.sqrt(torch.cat(risks, 1)),
            torch.log(self._region_counts(cursor).flatten(1) + 1) / 2,
            clear.float() / 8,
            (_per_game(cursor.items, rays) * is_in_line).sum(2) / 8,
            cursor.moves[:, None].float() / 8,
            cursor.repeats[:, None].float() / 8,
            torch.log(items_left + 1) / 2,
            4 * items_left / cursor.floor.shape[1],
        )
        return torch.cat(parts, 1)
