"""Designed features, as look-ups in tables that a game supplies and a checkpoint stores.

They depend on the observation and the tokens alone, so an exported model needs no game code.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mousehive_core.model_spec import FAINT
from policy_jax.loops import short_scan
from policy_jax.nn.maze_cursor import MazeTables


class CursorState(NamedTuple):
    """Where the tokens so far leave a walker.

    Attributes:
        marks: the nodes of the other things that move.
        repeats: how many moves the next direction token makes.
        items: 1 for each node whose item has not been collected.
        exposure: the sum of `encounters` along the way.
    """

    node: Int[Array, " batch"]
    marks: Int[Array, "batch marks"]
    moves: Int[Array, " batch"]
    repeats: Int[Array, " batch"]
    items: Float[Array, "batch nodes"]
    exposure: Float[Array, "batch marks features"]


class WalkTables(NamedTuple):
    """A cursor that tokens move over a graph, collecting items. The last node stands for nowhere.

    Attributes:
        places: the observation indices of the walker's row and column, then of each mark's.
        node_at: the node at each row and column, both counted from -1.
        item_index: the observation index that is positive while a node has its item.
        token_direction: the direction that a token walks in, or -1.
        token_repeats: the `repeats` that a token leaves for the next one.
        jump: the node after each number of moves in a direction.
        around: a node, then the node that one move in each direction reaches.
        kernels: how strongly an item on each node is felt from each node, at several ranges.
        encounters: for a mark's node, the moves so far and a node: features from 0 to 255.
        node_inputs: for a network that was trained on another graph, what stands in for each node's one-hot.
    """

    places: Int[Array, "1+marks 2"]
    node_at: Int[Array, "rows columns"]
    item_index: Int[Array, " nodes"]
    token_direction: Int[Array, " vocabulary"]
    token_repeats: Int[Array, " vocabulary"]
    jump: Int[Array, "nodes directions repeats"]
    around: Int[Array, "nodes 1+directions"]
    distances: Int[Array, "nodes nodes"]
    kernels: Float[Array, "nodes ranges nodes"]
    encounters: Int[Array, "nodes moves nodes features"]
    node_inputs: Float[Array, "nodes inputs"] | None = None

    def begin(self, observations: Float[Array, "batch state_dim"]) -> CursorState:
        places = jnp.clip(observations[:, self.places] + 1, 0, len(self.node_at) - 1).astype(jnp.int32)
        nodes = self.node_at[places[..., 0], places[..., 1]]
        zero = jnp.zeros(len(nodes), jnp.int32)
        items = (observations[:, self.item_index] > 0).astype(jnp.float32)
        exposure = jnp.zeros((*nodes[:, 1:].shape, self.encounters.shape[-1]), jnp.float32)
        return CursorState(nodes[:, 0], nodes[:, 1:], zero, zero + 1, items, exposure)

    def follow(self, cursor: CursorState, token: Int[Array, " batch"]) -> CursorState:
        direction = self.token_direction[token]
        moves = jnp.where(direction >= 0, cursor.repeats, 0)
        node = self.jump[cursor.node, jnp.maximum(direction, 0), moves]
        # A straight line is the only shortest path between its ends.
        detour = self.distances[cursor.node] + self.distances[node] - self.distances[cursor.node, node][:, None]
        items = cursor.items * (detour > 0)
        cursor = cursor._replace(node=node, moves=cursor.moves + moves, repeats=self.token_repeats[token], items=items)
        return cursor._replace(exposure=cursor.exposure + self._encounters(cursor, node[:, None])[:, :, 0] / 4)

    def _encounters(self, cursor: CursorState, nodes: Int[Array, "batch n"]) -> Float[Array, "batch marks n features"]:
        moves = jnp.minimum(cursor.moves, self.encounters.shape[1] - 1)
        return self.encounters[cursor.marks[:, :, None], moves[:, None, None], nodes[:, None]] / 255

    def features(self, cursor: CursorState) -> Float[Array, "batch features"]:
        around = self.around[cursor.node]
        here, beside = around[:, :1], around[:, 1:]
        scent = jnp.log(jnp.einsum("bnri,bi->bnr", self.kernels[around], cursor.items, precision="highest") + FAINT)
        one_hot = jax.nn.one_hot(cursor.node, len(self.around), dtype=jnp.float32)
        parts = (
            one_hot if self.node_inputs is None else self.node_inputs[cursor.node],
            beside != here,
            jnp.take_along_axis(cursor.items, beside, 1),
            jnp.tanh(scent[:, 1:] - scent[:, :1]),
            jnp.tanh(scent[:, 0] / 16),
            jnp.stack([cursor.moves / 8, cursor.repeats / 8, cursor.items.sum(1) / 32], 1),
            self._encounters(cursor, beside),
            cursor.exposure,
        )
        return jnp.concatenate([part.reshape(len(around), -1) for part in parts], 1, dtype=jnp.float32)

    def features_along(
        self, cursor: CursorState, prefix: Int[Array, "batch tokens"]
    ) -> tuple[Float[Array, "batch 1+tokens features"], CursorState]:
        """The features at the start and after each token, and where the last token leaves the cursor."""

        def follow(cursor: CursorState, token: Int[Array, " batch"]) -> tuple[CursorState, CursorState]:
            return self.follow(cursor, token), cursor

        def as_one_batch(earlier: Array, last: Array) -> Array:
            by_position = jnp.concatenate([earlier, last[None]])
            return by_position.swapaxes(0, 1).reshape(-1, *last.shape[1:])

        last, earlier = short_scan(follow, cursor, prefix.T)
        features = self.features(jax.tree.map(as_one_batch, earlier, last))
        return features.reshape(len(prefix), 1 + prefix.shape[1], -1), last


class WindowTables(NamedTuple):
    """A cursor that stands still, and shows the observation as seen from there.

    Attributes:
        anchors: each of these finds the cell where its observation entries are largest: first the cursor's.
        window: for each cursor cell, indices into the observation, followed by a 0 and a 1.
        bearings: features of the way from the cursor's cell to another anchor's.
        clauses: a token is legal if all its clauses, linear in the window, are positive.
    """

    anchors: Int[Array, "anchors cells"]
    window: Int[Array, "cells width"]
    bearings: Int[Array, "cells cells features"]
    clauses: Float[Array, "width clauses vocabulary"]

    def look(
        self, observations: Float[Array, "batch state_dim"]
    ) -> tuple[Float[Array, "batch features"], Bool[Array, "batch vocabulary"]]:
        """The features, and which tokens are legal."""
        cells, is_present = _find(observations, self.anchors)
        window, features = _view_from(self, observations, cells[:, 0], cells[:, 1:], is_present[:, 1:])
        legal = (jnp.einsum("bw,wcv->bcv", window, self.clauses, precision="highest") > 0).all(1)
        return features, legal


class TeamTables(NamedTuple):
    """A window for each member of a team: position i sees the observation from where member i stands.

    The cursor's state is the features of all the members, the next to act first. The other tables are as in
    `WindowTables`.

    Attributes:
        members: each finds a member's cell, as an anchor does. A member that is absent has no features.
    """

    members: Int[Array, "positions cells"]
    anchors: Int[Array, "anchors cells"]
    window: Int[Array, "cells width"]
    bearings: Int[Array, "cells cells features"]

    def begin(self, observations: Float[Array, "batch state_dim"]) -> Float[Array, "batch positions features"]:
        anchors, members = _find(observations, self.anchors), _find(observations, self.members)

        def view(cell: Int[Array, " batch"], is_present: Bool[Array, " batch"]) -> Float[Array, "batch features"]:
            return _view_from(self, observations, cell, *anchors)[1] * is_present[:, None]

        return jax.vmap(view, in_axes=1, out_axes=1)(*members)

    def follow(self, views: Float[Array, "batch positions features"], token: Int[Array, " batch"]) -> Array:
        return jnp.roll(views, -1, 1)

    def features(self, views: Float[Array, "batch positions features"]) -> Float[Array, "batch features"]:
        return views[:, 0]

    def features_along(
        self, views: Float[Array, "batch positions features"], prefix: Int[Array, "batch tokens"]
    ) -> tuple[Float[Array, "batch 1+tokens features"], Float[Array, "batch positions features"]]:
        tokens = prefix.shape[1]
        return views[:, : 1 + tokens], jnp.roll(views, -tokens, 1)


def _find(
    observations: Float[Array, "batch state_dim"], anchors: Int[Array, "anchors cells"]
) -> tuple[Int[Array, "batch anchors"], Bool[Array, "batch anchors"]]:
    """Each anchor's cell, and whether anything is there."""
    planes = observations[:, anchors]
    return planes.argmax(-1), planes.max(-1) > 0


def _view_from(
    tables: WindowTables | TeamTables,
    observations: Float[Array, "batch state_dim"],
    cell: Int[Array, " batch"],
    anchors: Int[Array, "batch anchors"],
    is_present: Bool[Array, "batch anchors"],
) -> tuple[Float[Array, "batch width"], Float[Array, "batch features"]]:
    """The window around a cell, and all the features of standing there."""
    padded = jnp.concatenate([observations, jnp.zeros_like(observations[:, :1]), jnp.ones_like(observations[:, :1])], 1)
    window = jnp.take_along_axis(padded, tables.window[cell], 1)
    bearings = tables.bearings[cell[:, None], anchors] * is_present[..., None]
    parts = jax.nn.one_hot(cell, len(tables.window), dtype=jnp.float32), window, bearings.reshape(len(cell), -1)
    return window, jnp.concatenate(parts, 1, dtype=jnp.float32)


# Each kind of tables, by a table that no other kind has.
KINDS: dict[str, Any] = {"encounters": WalkTables, "clauses": WindowTables, "members": TeamTables, "turns": MazeTables}


def on_device(tables: Mapping[str, Any]) -> dict[str, Array]:
    return {name: jnp.asarray(table) for name, table in tables.items()}


def cursor_tables(tables: Mapping[str, Any]) -> Any:
    """The tables as the kind that they are. All kinds but `WindowTables` have the methods of `WalkTables`."""
    kind = next((kind for name, kind in KINDS.items() if name in tables), WalkTables)
    return kind(**on_device(tables))


def cursor_features(
    tables: Mapping[str, Any], observations: Float[Array, "batch ..."], prefix: Int[Array, "batch tokens"]
) -> tuple[Float[Array, "batch positions features"], Any]:
    """The features from any kind of tables, and the cursor's state if it is one that moves."""
    cursor, flat = cursor_tables(tables), jnp.asarray(observations).reshape(len(observations), -1)
    if isinstance(cursor, WindowTables):
        return cursor.look(flat)[0][:, None], None
    return cursor.features_along(cursor.begin(flat), prefix)


def legal_tokens(
    tables: Mapping[str, Any], observations: Float[Array, "batch ..."], vocabulary: int
) -> Bool[Array, "batch vocabulary"]:
    """The tokens that each state allows, whichever network reads it."""
    if "clauses" not in tables:
        return jnp.ones((len(observations), vocabulary), bool)
    _, legal = cursor_tables(tables).look(jnp.asarray(observations).reshape(len(observations), -1))
    return legal
