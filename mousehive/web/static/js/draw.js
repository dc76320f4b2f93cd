// Drawing a maze or a map.

import { FROM_THE_START, address, assume, link, record } from "./address.js";
import { Board } from "./board.js";
import { find, html, sentence, setEnabled } from "./dom.js";
import { Palette, cellsBetween } from "./drawing.js";
import { setChoices, showNumber, takeNumber } from "./fields.js";
import { swatch } from "./looks.js";
import { clearError, guarded, showError } from "./notices.js";
import { showRates } from "./rates.js";
import { Latest, ask } from "./server.js";
import { canUndo, keepDrawing, latestDrawing, undoDrawing } from "./versions.js";

const CURSOR_KEYS = new Map([["ArrowUp", [-1, 0]], ["ArrowDown", [1, 0]], ["ArrowLeft", [0, -1]], ["ArrowRight", [0, 1]]]);
const DOUBLE_CLICK_MILLISECONDS = 400;
const board = new Board(), judging = new Latest(), canvas = find("#canvas");
let game, editor, palette, tool, visit;
let rows = [], stroke = null, lastClick = null, cursor = [0, 0], problemCell = null, generated = 0;

canvas.append(board.element);

const symbolAt = ([row, column]) => rows[row]?.[column];
const isSame = (cell, other) => String(cell) === String(other);
const check = (text, signal) => ask("check", { game: address().game, text }, { signal });
const on = (selector, type, handler) => find(selector).addEventListener(type, guarded(handler));
// A second use of a tool on the same cell rubs out.
const toolFor = (cell) => (palette.toolOf(symbolAt(cell)) === tool && !tool.is_single ? palette.floor : tool);
// The example is not the user's drawing until they change it.
const savedRows = () => (latestDrawing(editor.noun) ? latestDrawing(editor.noun).split("/") : editor.example);

// The fields of an address that plays on the drawing. Turns that were played on it already stay.
function drawn() {
  const drawing = rows.join("/"), isNew = address().board !== "drawn" || address().drawing !== drawing;
  return { board: "drawn", drawing, ...(isNew && FROM_THE_START) };
}

function showDrawing() {
  if (!symbolAt(cursor)) cursor = [0, 0];
  board.show(palette.sceneOf(rows), 120);
  board.showMarks({ cursor, problem: problemCell });
  showNumber(find("#rows"), rows.length);
  showNumber(find("#columns"), rows[0].length);
  setEnabled(find("#undo"), canUndo(editor.noun));
  find("#cursor-text").textContent = `Row ${cursor[0] + 1}, cell ${cursor[1] + 1}: ${palette.nameOf(palette.toolOf(symbolAt(cursor)))}.`;
}

// `kind` is valid, invalid or unknown.
function showVerdict(kind, text, cell = null) {
  problemCell = cell;
  showDrawing();
  find("#verdict").dataset.kind = kind;
  find("#verdict span").textContent = text;
  find("#play-this").href = link({ mode: "play", ...drawn() });
  find("#play-this").hidden = find("#rates-card").hidden = kind !== "valid";
}

async function judge() {
  const signal = judging.start();
  if (latestDrawing(editor.noun)) record(drawn());
  showVerdict("unknown", "Not checked yet.");
  const { problem, cell } = await check(rows.join("\n"), signal);
  if (problem) return showVerdict("invalid", sentence(problem), cell);
  showVerdict("valid", `This ${editor.noun} can be played.`);
  await showRates({ ...address(), ...drawn() }, game.rated, editor.limits, signal);
}

function commit(next) {
  rows = next;
  if (isSame(rows, savedRows())) return;
  for (const version of [savedRows(), rows]) keepDrawing(editor.noun, version.join("/"));
  clearError();
  judge().catch(showError);
}

// A stroke that begins on a piece, or by placing one, carries that piece. Any other draws or rubs out walls.
function beginStroke(cell) {
  const isOnPiece = palette.isPiece(symbolAt(cell)), used = toolFor(cell);
  if (!isOnPiece) rows = palette.paint(rows, cell, used);
  stroke = { tool: used, last: cell, isOnPiece, carries: palette.isPiece(symbolAt(cell)), isClick: true };
  cursor = cell;
}

function extendStroke(cell) {
  if (isSame(cell, stroke.last)) return;
  stroke.isClick = false;
  if (!stroke.carries) {
    const bare = cellsBetween(stroke.last, cell).filter((each) => symbolAt(each) && !palette.isPiece(symbolAt(each)));
    for (const each of bare) [rows, cursor] = [palette.paint(rows, each, stroke.tool), each];
  } else if (palette.toolOf(symbolAt(cell)) === palette.floor) {
    [rows, cursor] = [palette.moved(rows, cursor, cell), cell];
  }
  stroke.last = cell;
}

on("#canvas", "pointerdown", (event) => {
  const cell = board.cellAt(event);
  const isSecond = isSame(cell, lastClick?.cell) && tool === lastClick.tool && event.timeStamp - lastClick.time < DOUBLE_CLICK_MILLISECONDS;
  if (event.button !== 0 || !symbolAt(cell) || isSecond || stroke) return;
  beginStroke(cell);
  canvas.setPointerCapture(event.pointerId);
  showDrawing();
});
on("#canvas", "pointermove", (event) => {
  if (!stroke) return;
  extendStroke(board.cellAt(event));
  showDrawing();
});
on("#canvas", "lostpointercapture", (event) => {
  const { tool: used, last, isOnPiece, isClick } = stroke;
  stroke = null;
  lastClick = isClick ? { cell: last, tool, time: event.timeStamp } : null;
  commit(isOnPiece && isClick ? palette.paint(rows, last, used) : rows);
});

function actionOnCanvas(key) {
  if (CURSOR_KEYS.has(key)) return () => moveCursor(...CURSOR_KEYS.get(key));
  if (key === " " || key === "Enter") return () => commit(palette.paint(rows, cursor, toolFor(cursor)));
  if (key === "Delete" || key === "Backspace") return () => commit(palette.paint(rows, cursor, palette.floor));
  if (key.length === 1 && palette.toolOf(key.toUpperCase())) return () => commit(palette.write(rows, cursor, key.toUpperCase()));
}

function moveCursor(down, right) {
  const next = [cursor[0] + down, cursor[1] + right];
  if (symbolAt(next)) cursor = next;
  showDrawing();
}

function undo() {
  undoDrawing(editor.noun);
  rows = savedRows();
  return judge();
}

function resize({ target }) {
  const side = Number(takeNumber(target));
  commit(target.id === "rows" ? palette.resized(rows, side, rows[0].length) : palette.resized(rows, rows.length, side));
}

async function generate() {
  const seed = (Number(address().seed) + generated++) % 2 ** 32;
  const request = { game: address().game, kind: find("#generator").value, size: Math.max(rows.length, rows[0].length), seed };
  commit((await ask("generate", request, { signal: visit, label: "Generating" })).rows);
}

async function open({ target }) {
  const [file] = target.files;
  target.value = ""; // so that the same file can be opened again
  if (!file) return;
  const limit = editor.limits.board_characters;
  if (file.size > limit) throw new Error(`${file.name} is larger than the limit of ${limit.toLocaleString("en")} bytes.`);
  const text = await file.text();
  if (text.includes("\0")) throw new Error(`${file.name} is not UTF-8 text: save it as UTF-8.`);
  try {
    commit((await check(text, visit)).rows);
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(`${file.name}: ${error.message}`);
  }
}

function save() {
  const href = URL.createObjectURL(new Blob(rows.map((row) => `${row}\n`), { type: "text/plain" }));
  html("a", { href, download: `${editor.noun}.txt` }).click();
  URL.revokeObjectURL(href);
}

on("#undo", "click", undo);
on("#clear", "click", () => commit(palette.withoutWalls(rows)));
on("#rows", "change", resize);
on("#columns", "change", resize);
on("#generate", "click", generate);
on("#open", "click", () => find("#file").click());
on("#file", "change", open);
on("#save", "click", save);

function chooseTool(chosen) {
  tool = chosen;
  palette.tools.forEach((each, index) => find("#tools").children[index].setAttribute("aria-pressed", each === tool));
}

function useEditor(next) {
  editor = next;
  palette = new Palette(editor);
  board.reset(editor.legend);
  find("#tools").replaceChildren(...palette.tools.map((each) =>
    html("button", { onclick: () => chooseTool(each) }, swatch(editor.legend[each.look]), palette.nameOf(each))));
  chooseTool(palette.wall);
  setChoices(find("#generator"), editor.generators, editor.generators[0]);
  const [min, max] = editor.sides;
  for (const input of find("#size").children) Object.assign(input, { min, max });
  find("#size").hidden = min === max;
}

export function actionFor(key) {
  const action = key === "u" ? undo : document.activeElement === canvas && actionOnCanvas(key);
  return action && guarded(action);
}

export function leave() {
  judging.stop();
}

// A link's drawing becomes the newest version, from which Undo leads back to the user's own.
export async function adopt(offered, signal) {
  const drawing = (await check(address().drawing.replaceAll("/", "\n"), signal)).rows.join("/");
  keepDrawing(offered.board, drawing);
  assume({ drawing });
}

export async function show(offered, signal) {
  const next = await ask("editor", { game: address().game }, { signal, label: "Opening the editor" });
  [game, visit] = [offered, signal];
  if (JSON.stringify(next) !== JSON.stringify(editor)) useEditor(next);
  if (address().drawing && !latestDrawing(editor.noun)) await adopt(offered, signal);
  if (!stroke) rows = savedRows();
  judge().catch(showError);
}
