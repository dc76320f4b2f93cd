"""Scenes, and the terminal's and the GIF's drawings of them."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image, ImageColor, ImageSequence

import hive_jax.render
import mouse_jax.render
import mousehive
from hive_jax import Map
from mouse_jax import END, LEVEL_3, LOOP
from mouse_jax.programs import program_from_text
from mouse_jax.render import save_gallery
from mousehive.table import GAMES
from policy_jax.render import animation, picture
from policy_jax.render.scene import Look, Piece, Scene
from policy_jax.render.terminal import board_lines
from policy_jax.render.viewing import Frame, View, frame_pixels, frame_text
from tests.conftest import ROOT

KEY = jax.random.key(0)


def view_and_opening(name, **rules):
    game = mousehive.make_game(name, **rules)
    return GAMES[name].view(game), jax.device_get(jax.jit(game.init)(KEY))


@pytest.mark.parametrize("name", ["mouse", "hive", "battle"])
def test_a_scene_is_plain_data_and_both_drawings_have_its_legend(name):
    view, state = view_and_opening(name)
    scene = view.scene(state)
    data = json.loads(json.dumps(scene.to_dict()))
    looks = {*np.ravel(data["cells"]), *(part["look"] for part in data["pieces"] + data["bars"])}
    assert looks <= data["legend"].keys() and all(look["light"] for look in data["legend"].values())
    assert len({piece.id for piece in scene.pieces}) == len(scene.pieces)

    named = [look for look in scene.legend.values() if look.name]
    assert len({look.symbol for look in named}) == len(named)
    text, pixels = frame_text(view, Frame(state)), frame_pixels(view, Frame(state))
    legend = pixels[-picture.paint_legend(tuple(named)).height - 8 :].reshape(-1, 3).astype(int)
    for look in named:
        assert f"{look.symbol} {look.name}" in text
        assert np.abs(legend - ImageColor.getrgb(look.colour)).sum(1).min() < 30


def test_a_symbol_of_maze_and_map_files_means_the_same_in_the_terminal():
    in_files = {"#": "wall", ".": "small cheese floor", "M": "mouse", "C": "still cheese", "H": "hero", "G": "gem"}
    in_files |= dict.fromkeys("012345ABXDF", "") | {"E": "exit"}
    for legend in mouse_jax.render.LEGEND, hive_jax.render.LEGEND, hive_jax.render.SWARM_LEGEND:
        assert all(key in in_files.get(look.symbol, key) for key, look in legend.items() if look.name)


def test_the_hive_shows_its_map_and_hides_what_is_in_the_fog():
    path = ROOT / "examples/ambush.txt"
    view, state = view_and_opening("hive", map=path)
    scene, hero = view.scene(state), Map.load(path).hero

    def is_foggy(row, column):
        return abs(row - hero[0]) + abs(column - hero[1]) > view.game.rules.vision

    for row, (line, symbols) in enumerate(zip(board_lines(scene), path.read_text().split(), strict=True)):
        for column, (shown, symbol) in enumerate(zip(line[::2], symbols, strict=True)):
            assert shown == ("&" if symbol.isdigit() else "~" if symbol == "." and is_foggy(row, column) else symbol)
    assert all(
        piece.hidden == (piece.look == "monster" and is_foggy(piece.row, piece.column)) for piece in scene.pieces
    )


def test_a_programs_path_stops_at_walls_and_ignores_an_unfinished_loop():
    view, state = view_and_opening("mouse")
    (path,) = view.paths(state, program_from_text("LEFT UP LOOP 5 LEFT DOWN"))
    assert path.cells == ((10, 10), (9, 10), (9, 9), (9, 8), (9, 7), (10, 7))
    for unfinished in [LOOP], [LOOP, 105]:
        program = np.array([0, *unfinished, *[END] * 11][:12])
        assert view.paths(state, program)[0].cells == ((10, 10), (9, 10))
    assert view.paths(state, np.full(12, END))[0].cells == ((10, 10),)


class Walk(View):
    """A state is the column of a red disc."""

    def scene(self, state):
        legend = {"floor": Look("floor", ".", "#000000"), "disc": Look("", "o", "#ff0000")}
        return Scene(legend, (("floor",) * 6,), (Piece("disc", "disc", 0, state),))


def test_a_gif_slides_a_piece_one_step_but_not_further(tmp_path):
    animation.save_gif(Walk(None), [Frame(0), Frame(1), Frame(5)], tmp_path / "walk.gif", fps=2)
    columns, milliseconds = [], 0
    for frame in ImageSequence.Iterator(Image.open(tmp_path / "walk.gif")):
        red, green, _ = np.asarray(frame.convert("RGB")).T
        columns.append((np.nonzero((red > 200) & (green < 50))[0].mean() - picture.MARGIN) / (picture.BOARD / 6) - 0.5)
        milliseconds += frame.info["duration"]
    assert columns == pytest.approx([0, 0.25, 0.5, 0.75, 1, 5], abs=0.03)
    assert milliseconds == 2 * 500 + animation.LAST_FRAME_MILLISECONDS


class Rounds(View):
    def scene(self, state):
        return Scene({}, status=(("round", str(state.round)),))


def test_a_view_needs_no_board(command, monkeypatch, tmp_path):
    monkeypatch.setitem(GAMES, "battle", replace(GAMES["battle"], view=Rounds))
    view, state = view_and_opening("battle")
    assert frame_text(view, Frame(state, "move 1")) == "move 1\nround 1"
    flags = "--game", "battle", "--policy", "tactician"
    report = command("play", *flags, "--gif", tmp_path / "game.gif")
    assert Image.open(tmp_path / "game.gif").n_frames >= report["turns"]
    assert command("explain", *flags, "--out", tmp_path / "why.svg")["played"] == report["actions"][0]


@pytest.mark.parametrize(("view", "cause"), [(View, "needs a method scene"), (repr, "must subclass")])
def test_a_view_without_a_scene_is_refused(mistake, monkeypatch, view, cause):
    monkeypatch.setitem(GAMES, "battle", replace(GAMES["battle"], view=view))
    for command in "play", "explain":
        assert cause in mistake(command, "--game", "battle", "--policy", "tactician")


def test_a_gallery_has_a_row_for_each_few_mazes(tmp_path):
    sizes = []
    for count in 2, 3:
        save_gallery(tmp_path / "mazes.png", [LEVEL_3.layout] * count, ["level 3"] * count, columns=2)
        sizes.append(Image.open(tmp_path / "mazes.png").size)
    assert sizes[0][0] == sizes[1][0] and sizes[1][1] > sizes[0][1] + picture.SMALL_BOARD
