"""The twin of `policy_jax.nn.cursor`, which documents the tables."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from mousehive_core.model_spec import FAINT

DTYPES = {"encounters": torch.uint8, "bearings": torch.uint8}
DTYPES |= dict.fromkeys(("kernels", "node_inputs", "clauses", "turns"), torch.float32)


class CursorState(NamedTuple):
    node: Int[Tensor, " batch"]
    marks: Int[Tensor, "batch marks"]
    moves: Int[Tensor, " batch"]
    repeats: Int[Tensor, " batch"]
    items: Float[Tensor, "batch nodes"]
    exposure: Float[Tensor, "batch marks features"]


def one_hot(index: Int[Tensor, "..."], classes: int) -> Float[Tensor, "... classes"]:
    return (index[..., None] == torch.arange(classes, device=index.device)).float()


def _per_row(values: Float[Tensor, "batch n ..."], index: Int[Tensor, "batch k"]) -> Float[Tensor, "batch k ..."]:
    return values[torch.arange(values.shape[0], device=values.device)[:, None], index]


class Tables(nn.Module):
    """Buffers, so they are saved and moved with the model, and never trained."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=DTYPES.get(name, torch.int32)))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A cast of the model leaves the tables as they are: in float16, faint scents would round to 0."""

        def keep_dtype(table: Tensor) -> Tensor:
            result = fn(table)
            return result if result.dtype == table.dtype else table.to(result.device)

        return super()._apply(keep_dtype, recurse)


class WalkTables(Tables):
    places: Tensor
    node_at: Tensor
    item_index: Tensor
    token_direction: Tensor
    token_repeats: Tensor
    jump: Tensor
    around: Tensor
    distances: Tensor
    kernels: Tensor
    encounters: Tensor
    node_inputs: Tensor  # only after a transfer to another maze

    @property
    def feature_count(self) -> int:
        (nodes, places), ranges = self.around.shape, self.kernels.shape[1]
        if hasattr(self, "node_inputs"):
            nodes = self.node_inputs.shape[1]
        return nodes + 2 * (places - 1) + 3 + places * (ranges + (len(self.places) - 1) * self.encounters.shape[-1])

    def begin(self, observations: Float[Tensor, "batch state_dim"]) -> CursorState:
        places = (observations[:, self.places] + 1).clamp(0, len(self.node_at) - 1).int()
        nodes = self.node_at[places[..., 0], places[..., 1]]
        zero = nodes.new_zeros(nodes.shape[0])
        items = (observations[:, self.item_index] > 0).float()
        exposure = items.new_zeros((*nodes[:, 1:].shape, self.encounters.shape[-1]))
        return CursorState(nodes[:, 0], nodes[:, 1:], zero, zero + 1, items, exposure)

    def follow(self, cursor: CursorState, token: Int[Tensor, " batch"]) -> CursorState:
        direction = self.token_direction[token]
        moves = cursor.repeats * (direction >= 0)
        node = self.jump[cursor.node, direction.clamp(min=0), moves]
        detour = self.distances[cursor.node] + self.distances[node] - self.distances[cursor.node, node][:, None]
        items = cursor.items * (detour > 0)
        cursor = cursor._replace(node=node, moves=cursor.moves + moves, repeats=self.token_repeats[token], items=items)
        return cursor._replace(exposure=cursor.exposure + self._encounters(cursor, node[:, None])[:, :, 0] / 4)

    def _encounters(
        self, cursor: CursorState, nodes: Int[Tensor, "batch n"]
    ) -> Float[Tensor, "batch marks n features"]:
        moves = cursor.moves.clamp(max=self.encounters.shape[1] - 1)
        return self.encounters[cursor.marks[:, :, None], moves[:, None, None], nodes[:, None]].float() / 255

    def features(self, cursor: CursorState) -> Float[Tensor, "batch features"]:
        around = self.around[cursor.node]
        here, beside = around[:, :1], around[:, 1:]
        scent = torch.log((self.kernels[around] * cursor.items[:, None, None]).sum(-1) + FAINT)
        parts = (
            self.node_inputs[cursor.node] if hasattr(self, "node_inputs") else one_hot(cursor.node, len(self.around)),
            (beside != here).float(),
            _per_row(cursor.items, beside),
            torch.tanh(scent[:, 1:] - scent[:, :1]).flatten(1),
            torch.tanh(scent[:, 0] / 16),
            cursor.moves[:, None].float() / 8,
            cursor.repeats[:, None].float() / 8,
            cursor.items.sum(1, keepdim=True) / 32,
            self._encounters(cursor, beside).flatten(1),
            cursor.exposure.flatten(1),
        )
        return torch.cat(parts, 1)


def _find(
    observations: Float[Tensor, "batch state_dim"], anchors: Int[Tensor, "anchors cells"]
) -> tuple[Int[Tensor, "batch anchors"], Bool[Tensor, "batch anchors"]]:
    planes = observations[:, anchors]
    return planes.argmax(-1), planes.amax(-1) > 0


class _Windows(Tables):
    anchors: Tensor
    window: Tensor
    bearings: Tensor

    def _view_from(
        self,
        observations: Float[Tensor, "batch state_dim"],
        cell: Int[Tensor, " batch"],
        anchors: Int[Tensor, "batch anchors"],
        is_present: Bool[Tensor, "batch anchors"],
    ) -> tuple[Float[Tensor, "batch width"], Float[Tensor, "batch features"]]:
        column = observations.shape[0], 1
        padded = torch.cat([observations, observations.new_zeros(column), observations.new_ones(column)], 1)
        window = _per_row(padded, self.window[cell])
        bearings = self.bearings[cell[:, None], anchors].float() * is_present[..., None]
        return window, torch.cat([one_hot(cell, len(self.window)), window, bearings.flatten(1)], 1)


class WindowTables(_Windows):
    clauses: Tensor

    @property
    def feature_count(self) -> int:
        return sum(self.window.shape) + (len(self.anchors) - 1) * self.bearings.shape[-1]

    def look(
        self, observations: Float[Tensor, "batch state_dim"]
    ) -> tuple[Float[Tensor, "batch features"], Bool[Tensor, "batch vocabulary"]]:
        cells, is_present = _find(observations, self.anchors)
        window, features = self._view_from(observations, cells[:, 0], cells[:, 1:], is_present[:, 1:])
        return features, (window[:, :, None, None] * self.clauses).sum(1).amin(1) > 0


class TeamState(NamedTuple):
    views: Float[Tensor, "batch positions features"]


class TeamTables(_Windows):
    members: Tensor

    @property
    def feature_count(self) -> int:
        return sum(self.window.shape) + len(self.anchors) * self.bearings.shape[-1]

    def begin(self, observations: Float[Tensor, "batch state_dim"]) -> TeamState:
        anchors, (cells, is_present) = _find(observations, self.anchors), _find(observations, self.members)
        views = [self._view_from(observations, cells[:, i], *anchors)[1][:, None] for i in range(len(self.members))]
        return TeamState(torch.cat(views, 1) * is_present[..., None])

    def follow(self, cursor: TeamState, token: Int[Tensor, " batch"]) -> TeamState:
        return TeamState(torch.cat([cursor.views[:, 1:], cursor.views[:, :1]], 1))

    def features(self, cursor: TeamState) -> Float[Tensor, "batch features"]:
        return cursor.views[:, 0]
