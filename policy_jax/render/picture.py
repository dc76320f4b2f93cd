"""A scene as a picture."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path as FilePath
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from policy_jax.render.scene import Look, Path, Piece, Scene, ellipse

BACKGROUND, PANEL, INK, MUTED, ACCENT, HEAT = "#14171f", "#2b303d", "#e8e6e3", "#9aa3b5", "#ffd166", "#ff4fd8"
WIDTH, MARGIN, BOARD, SMALL_BOARD = 448, 14, 420, 132  # pixels
HEADER, BAR_ROW, CAPTION_ROW, TITLE_ROW, LEGEND_ROW, ICON = 40, 34, 18, 15, 24, 20
OVERSAMPLING = 3  # Pillow smooths no edges, so shapes are drawn large and shrunk
HIDDEN_OPACITY, PATH_OPACITY, HEAT_OPACITY = 0.45, 0.7, 0.6

Heat: TypeAlias = tuple[tuple[float, ...], ...]
"""For each cell, how strongly to tint it, from 0 to 1."""


@cache
def _font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    import matplotlib

    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(FilePath(matplotlib.get_data_path(), "fonts", "ttf", name), size)


def _with_opacity(colour: str, opacity: float) -> str:
    return f"{colour}{round(255 * opacity):02x}"


@lru_cache(maxsize=256)
def _sprite(look: Look, side: int, label: str = "", hidden: bool = False) -> Image.Image:
    large = side * OVERSAMPLING
    sprite = Image.new("RGBA", (large, large))
    draw = ImageDraw.Draw(sprite)
    for shape in look.shapes or (ellipse(look.colour, 0.5, 0.5, 0.35),):
        points = np.array(shape.points) * large
        if shape.kind == "ellipse":
            centre, radii = points
            draw.ellipse([*(centre - radii), *(centre + radii)], shape.colour)
        else:
            draw.polygon(points.ravel().tolist(), shape.colour)
    if label:
        badge = 0.8 * large, 0.8 * large
        draw.circle(badge, 0.19 * large, BACKGROUND)
        draw.text(badge, label, INK, _font(round(0.27 * large), bold=True), "mm")
    sprite = sprite.reduce(OVERSAMPLING)
    if hidden:
        sprite.putalpha(sprite.getchannel("A").point(lambda alpha: alpha * HIDDEN_OPACITY))
    return sprite


def _path_layer(size: tuple[int, int], path: Path, colour: str, side: int) -> Image.Image:
    layer = Image.new("RGBA", size)
    draw, colour, width = ImageDraw.Draw(layer), _with_opacity(colour, PATH_OPACITY), max(side // 7, 1)
    points = (np.array(path.cells)[:, ::-1] + 0.5) * side
    if len(set(path.cells)) == 1:
        draw.circle(points[0].tolist(), 0.48 * side, outline=colour, width=width // 2)
        return layer
    tip, along = points[-1].copy(), points[-1] - points[-2]
    along *= 0.32 * side / np.hypot(*along)
    across = 0.65 * np.array([along[1], -along[0]])
    points[-1] = tip - along
    draw.line(list(map(tuple, points.tolist())), colour, width, joint="curve")
    draw.polygon(np.concatenate([tip, tip - along + across, tip - along - across]).tolist(), colour)
    return layer


@lru_cache(maxsize=8)
def _ground(
    colours: tuple[tuple[str, ...], ...], paths: tuple[tuple[Path, str], ...], side: int, heat: Heat | None
) -> Image.Image:
    """All that lies under the pieces, which stays the same for many frames."""
    large = side * OVERSAMPLING
    ground = Image.new("RGB", (len(colours[0]) * large, len(colours) * large), BACKGROUND)
    draw, gap = ImageDraw.Draw(ground, "RGBA"), max(large // 40, 1)
    for row, column in np.ndindex(len(colours), len(colours[0])):
        box = column * large + gap, row * large + gap, (column + 1) * large - gap - 1, (row + 1) * large - gap - 1
        draw.rounded_rectangle(box, large // 8, colours[row][column])
        if heat:
            draw.rounded_rectangle(box, large // 8, _with_opacity(HEAT, HEAT_OPACITY * heat[row][column]))
    for path, colour in paths:
        layer = _path_layer(ground.size, path, colour, large)
        ground.paste(layer, mask=layer)
    return ground.reduce(OVERSAMPLING)


def paint_board(scene: Scene, pixels: int = BOARD, heat: Heat | None = None) -> Image.Image:
    """The cells, paths and pieces, in a square of at most `pixels`."""
    legend, side = scene.legend, max(pixels // max(scene.shape), 1)
    colours = tuple(tuple(legend[look].colour for look in row) for row in scene.cells)
    board = _ground(colours, tuple((path, legend[path.look].colour) for path in scene.paths), side, heat).copy()
    for piece in scene.pieces:
        sprite = _sprite(legend[piece.look], side, piece.label, piece.hidden)
        board.paste(sprite, (round(piece.column * side), round(piece.row * side)), sprite)
    return board


@lru_cache(maxsize=256)
def _line(text: str, size: int, colour: str, bold: bool = False, width: int = BOARD) -> Image.Image:
    """A line of text, which shrinks if it is too long."""
    while size > 7 and _font(size, bold).getlength(text) > width:
        size -= 1
    font = _font(size, bold)
    line = Image.new("RGB", (int(font.getlength(text)) + 1, CAPTION_ROW), BACKGROUND)
    ImageDraw.Draw(line).text((0, CAPTION_ROW // 2), text, colour, font, "lm")
    return line


@lru_cache(maxsize=8)
def paint_legend(looks: tuple[Look, ...], width: int = BOARD) -> Image.Image:
    placed, x, y = [], 0, 0
    for look in looks:
        if not look.name:
            continue
        name = _line(look.name, 11, MUTED)
        if x and x + ICON + 4 + name.width > width:
            x, y = 0, y + LEGEND_ROW
        placed.append((look, name, x, y))
        x += ICON + name.width + 16
    legend = Image.new("RGB", (width, y + LEGEND_ROW), BACKGROUND)
    for look, name, x, y in placed:
        if look.shapes:
            legend.paste(_sprite(look, ICON), (x, y), _sprite(look, ICON))
        else:
            ImageDraw.Draw(legend).rounded_rectangle((x + 3, y + 3, x + ICON - 4, y + ICON - 4), 3, look.colour, PANEL)
        legend.paste(name, (x + ICON + 4, y + 1))
    return legend


def _paint_bars(scene: Scene) -> Image.Image:
    """Two to a row."""
    bars = Image.new("RGB", (BOARD, BAR_ROW * ((len(scene.bars) + 1) // 2)), BACKGROUND)
    draw, length = ImageDraw.Draw(bars), (BOARD - MARGIN) // 2
    for index, bar in enumerate(scene.bars):
        x, y = index % 2 * (length + MARGIN), index // 2 * BAR_ROW
        bars.paste(_line(f"{bar.label}  {bar.value}/{bar.maximum}", 11, INK), (x, y))
        top = y + CAPTION_ROW
        draw.rounded_rectangle((x, top, x + length - 1, top + 8), 4, PANEL)
        if filled := round((length - 1) * np.clip(bar.value / max(bar.maximum, 1), 0, 1)):
            draw.rounded_rectangle((x, top, x + filled, top + 8), 4, scene.legend[bar.look].colour)
    return bars


def paint(scene: Scene, captions: Sequence[str] = (), heat: Heat | None = None) -> Image.Image:
    """The status, the board, the bars, a line for each caption, and the legend. The size holds throughout a game."""
    rows, columns = scene.shape
    board_height = min(BOARD * rows // columns, BOARD) if rows else 0
    bars, legend = _paint_bars(scene), paint_legend(tuple(scene.legend.values()))
    bars_top = HEADER + board_height + 8
    captions_top = bars_top + bars.height
    legend_top = captions_top + CAPTION_ROW * len(captions) + 6
    height = legend_top + legend.height + 6
    picture = Image.new("RGB", (WIDTH, height + height % 2), BACKGROUND)  # video codecs need even sides

    banner = _line(scene.banner, 12, ACCENT, bold=True)
    picture.paste(_line(scene.status_line, 13, INK, width=BOARD - banner.width - 6), (MARGIN, MARGIN))
    picture.paste(banner, (WIDTH - MARGIN - banner.width, MARGIN))
    if rows:
        board = paint_board(scene, heat=heat)
        picture.paste(board, ((WIDTH - board.width) // 2, HEADER + (board_height - board.height) // 2))
    picture.paste(bars, (MARGIN, bars_top))
    for index, caption in enumerate(captions):
        picture.paste(_line(caption, 12, INK), (MARGIN, captions_top + index * CAPTION_ROW))
    picture.paste(legend, (MARGIN, legend_top))
    return picture


def paint_gallery(scenes: Sequence[Scene], titles: Sequence[str], columns: int) -> Image.Image:
    """Small boards row by row, each under its title, and the first one's legend."""
    columns = min(columns, len(scenes))
    title_height = TITLE_ROW * (1 + max(title.count("\n") for title in titles)) + 4
    width, height = SMALL_BOARD + MARGIN, title_height + SMALL_BOARD + MARGIN
    legend = paint_legend(tuple(scenes[0].legend.values()), columns * width - MARGIN)
    legend_top = MARGIN + -(-len(scenes) // columns) * height
    gallery = Image.new("RGB", (MARGIN + columns * width, legend_top + legend.height + 6), BACKGROUND)
    for index, (scene, title) in enumerate(zip(scenes, titles, strict=True)):
        x, y = MARGIN + index % columns * width, MARGIN + index // columns * height
        ImageDraw.Draw(gallery).text((x + SMALL_BOARD // 2, y), title, INK, _font(11), "ma", align="center")
        board = paint_board(scene, SMALL_BOARD)
        gallery.paste(board, (x + (SMALL_BOARD - board.width) // 2, y + title_height))
    gallery.paste(legend, (MARGIN, legend_top))
    return gallery


def slide(before: Scene, after: Scene, fraction: float) -> Scene:
    """The pieces part of the way to where they stand in `after`. One that goes further than a step waits."""
    goals = {piece.id: piece for piece in after.pieces}

    def moved(piece: Piece) -> Piece:
        goal = goals.get(piece.id, piece)
        down, right = goal.row - piece.row, goal.column - piece.column
        if abs(down) + abs(right) > 1:
            return piece
        return piece._replace(row=piece.row + fraction * down, column=piece.column + fraction * right)

    return before._replace(pieces=tuple(map(moved, before.pieces)), paths=after.paths)
