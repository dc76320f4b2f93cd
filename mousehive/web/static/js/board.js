// A grid with its pieces, paths and overlay. A cell is one unit wide.

import { svg } from "./dom.js";
import { colourOf, shapesOf } from "./looks.js";

const MARGIN = 0.16, NUMBERED_MARGIN = 0.5, GAP = 0.025, TILE_RADIUS = 0.1, WALL_RADIUS = 0.24;
const FAINTEST_FULL_EFFECT = 0.05;

// Radii run clockwise from the top left.
function roundedSquare(x, y, side, [a, b, c, d]) {
  const arc = (radius, right, down) => `a${radius} ${radius} 0 0 1 ${right * radius} ${down * radius}`;
  return `M${x + a} ${y}h${side - a - b}${arc(b, 1, 1)}v${side - b - c}${arc(c, -1, 1)}` +
    `h${c + d - side}${arc(d, -1, -1)}v${d + a - side}${arc(a, 1, -1)}z`;
}

// Walls join their neighbours, and so does a backdrop. Other cells are separate tiles.
function outlineOf(cells, row, column) {
  const joins = (down, right) => /wall|^air$/.test(cells[row + down]?.[column + right] ?? "");
  if (!joins(0, 0)) return roundedSquare(column + GAP, row + GAP, 1 - 2 * GAP, Array(4).fill(TILE_RADIUS));
  const corners = [[-1, -1], [-1, 1], [1, 1], [1, -1]];
  return roundedSquare(column, row, 1, corners.map(([down, right]) => (joins(down, 0) || joins(0, right) ? 0 : WALL_RADIUS)));
}

function arrowOf(path) {
  const cells = path.cells.filter((cell, index) => String(cell) !== String(path.cells[index - 1]));
  const points = cells.map(([row, column]) => [column + 0.5, row + 0.5]);
  const [x, y] = points.at(-1);
  if (points.length === 1) return [svg("circle", { cx: x, cy: y, r: 0.44 })];
  const [fromX, fromY] = points.at(-2);
  const degrees = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const head = svg("polygon", { points: "0.27,0 -0.13,0.22 -0.13,-0.22", transform: `translate(${x} ${y}) rotate(${degrees})` });
  return [svg("polyline", { points: points.join(" ") }), head];
}

function cellNumbers(rows, columns) {
  const number = (index, x, y) => svg("text", { transform: `translate(${x} ${y}) scale(0.02)` }, String(index + 1));
  return [
    ...Array.from({ length: rows }, (_, row) => number(row, -0.25, row + 0.5)),
    ...Array.from({ length: columns }, (_, column) => number(column, column + 0.5, -0.25)),
  ];
}

const youTag = () => svg("g", { class: "you" }, svg("rect", { x: -17, y: -9, width: 34, height: 18, rx: 9 }), svg("text", {}, "you"));

export class Board {
  #layers = Object.fromEntries(["numbers", "cells", "heat", "paths", "marks", "pieces"].map((name) => [name, svg("g", { class: name })]));
  #pieces = new Map();
  #cells = "";
  #legend = {};
  #player;
  element = svg("svg", { class: "board", role: "img", "aria-label": "The board" }, Object.values(this.#layers));

  // Pieces with the look `player` are marked as the reader's own.
  reset(legend, player) {
    this.#legend = legend;
    this.#player = player;
    this.#cells = "";
    this.#pieces.clear();
    for (const layer of Object.values(this.#layers)) layer.replaceChildren();
  }

  // Pieces slide to their places within this many milliseconds.
  show({ cells, pieces }, milliseconds = 0) {
    this.element.style.setProperty("--step", `${milliseconds}ms`);
    this.#showCells(cells);
    this.#showPieces(pieces);
  }

  #showCells(cells) {
    const text = JSON.stringify(cells);
    if (text === this.#cells) return;
    this.#cells = text;
    const rows = cells.length, columns = cells[0]?.length ?? 0;
    const isBackdrop = cells.flat().every((look) => look === "air"), before = isBackdrop ? MARGIN : NUMBERED_MARGIN;
    this.element.setAttribute("viewBox", `${-before} ${-before} ${before + columns + MARGIN} ${before + rows + MARGIN}`);
    this.#layers.numbers.replaceChildren(...(isBackdrop ? [] : cellNumbers(rows, columns)));
    this.element.toggleAttribute("hidden", !rows);
    const outlines = new Map();
    cells.forEach((looks, row) => {
      looks.forEach((look, column) => outlines.set(look, (outlines.get(look) ?? "") + outlineOf(cells, row, column)));
    });
    const paths = [...outlines].map(([look, d]) => svg("path", { d, style: { fill: colourOf(this.#legend[look]) } }));
    this.#layers.cells.replaceChildren(...paths);
  }

  // A piece that leaves stays in the drawing, unseen, so that it can fade out and come back.
  #showPieces(pieces) {
    const absent = new Set(this.#pieces.values());
    let above = null;
    for (const piece of pieces.toReversed()) {
      const element = this.#pieces.get(`${piece.look}/${piece.id}`) ?? this.#addPiece(piece, above);
      element.style.transform = `translate(${piece.column}px, ${piece.row}px)`;
      element.dataset.cell = `${piece.row},${piece.column}`;
      element.setAttribute("class", piece.hidden ? "piece faint" : "piece");
      const badge = element.lastElementChild;
      badge.toggleAttribute("hidden", !piece.label);
      badge.lastElementChild.textContent = piece.label ?? "";
      absent.delete(element);
      above = element;
    }
    for (const element of absent) element.setAttribute("class", "piece gone");
  }

  #addPiece({ id, look }, above) {
    const badge = svg("g", { class: "badge" }, svg("circle", { r: 10 }), svg("text"));
    const element = svg("g", { "data-id": id, "data-look": look }, shapesOf(this.#legend[look]), look === this.#player && youTag(), badge);
    this.#pieces.set(`${look}/${id}`, element);
    return this.#layers.pieces.insertBefore(element, above);
  }

  // `suggested` paths are dashed.
  showPaths(paths = [], suggested = []) {
    const drawn = (path, kind) => svg("g", { class: kind, style: { color: colourOf(this.#legend[path.look]) } }, arrowOf(path));
    this.#layers.paths.replaceChildren(
      ...paths.map((path) => drawn(path, "path")),
      ...suggested.map((path) => drawn(path, "path suggested")),
    );
  }

  showSaliency(saliency) {
    const largest = Math.max(FAINTEST_FULL_EFFECT, ...(saliency ?? []).flat());
    const tiles = (saliency ?? []).flatMap((effects, row) =>
      effects.map((effect, column) => effect && svg("rect", { ...tileAt(row, column), opacity: effect / largest })));
    this.#layers.heat.replaceChildren(...tiles.filter(Boolean));
  }

  // Each name is a class, and each value a cell or nothing.
  showMarks(marks = {}) {
    const given = Object.entries(marks).filter(([, cell]) => cell);
    this.#layers.marks.replaceChildren(...given.map(([name, cell]) => svg("rect", { ...tileAt(...cell), class: name })));
  }

  // The row and column under a pointer, which may be off the board.
  cellAt({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.element.getScreenCTM().inverse());
    return [Math.floor(y), Math.floor(x)];
  }
}

const tileAt = (row, column) => ({ x: column + GAP, y: row + GAP, width: 1 - 2 * GAP, height: 1 - 2 * GAP, rx: TILE_RADIUS });
