"""A scene as text."""

import textwrap

from policy_jax.render.scene import Scene

BAR_WIDTH, LINE_WIDTH = 20, 100


def board_lines(scene: Scene) -> list[str]:
    legend = scene.legend
    symbols = [[legend[look].symbol for look in row] for row in scene.cells]
    for path in scene.paths:
        for row, column in path.cells:
            symbols[row][column] = legend[path.look].symbol
    for piece in scene.pieces:
        symbols[round(piece.row)][round(piece.column)] = legend[piece.look].symbol
    return [" ".join(row) for row in symbols]


def _bar_lines(scene: Scene) -> list[str]:
    label_width = max((len(bar.label) for bar in scene.bars), default=0)
    lines = []
    for bar in scene.bars:
        filled = scene.legend[bar.look].symbol * round(BAR_WIDTH * bar.value / max(bar.maximum, 1))
        lines.append(f"{bar.label:{label_width}} [{filled:{BAR_WIDTH}}] {bar.value}/{bar.maximum}")
    return lines


def _legend_lines(scene: Scene) -> list[str]:
    # No-break spaces keep an entry on one line.
    entries = (f"{look.symbol} {look.name}".replace(" ", "\xa0") for look in scene.legend.values() if look.name)
    return [line.replace("\xa0", " ") for line in textwrap.wrap("   ".join(entries), LINE_WIDTH)]


def scene_text(scene: Scene) -> str:
    status = f"{scene.status_line}  {scene.banner}".strip()
    return "\n".join(filter(None, (*board_lines(scene), *_bar_lines(scene), status, *_legend_lines(scene))))
