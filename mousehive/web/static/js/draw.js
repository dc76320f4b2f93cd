// Drawing a maze or a map.

import { FROM_THE_START, address, drawingText, link, record } from "./address.js";
import { Board } from "./board.js";
import { capitalised, find, html, setChoices } from "./dom.js";
import { Palette, cellsBetween } from "./drawing.js";
import { swatch } from "./looks.js";
import { clearError, showError } from "./notices.js";
import { showRates } from "./rates.js";
import { Latest, ask } from "./server.js";

const CURSOR_KEYS = new Map([["ArrowUp", [-1, 0]], ["ArrowDown", [1, 0]], ["ArrowLeft", [0, -1]], ["ArrowRight", [0, 1]]]);
const board = new Board(), judging = new Latest(), canvas = find("#canvas");
let game, editor, palette, tool, visit;
let rows = [], earlier = [], stroke = null, cursor = [0, 0], problemCell = null, generated = 0;

canvas.append(board.element);

const symbolAt = ([row, column]) => rows[row]?.[column];
const nameOf = (each) => (each === palette.floor ? each.look : editor.legend[each.look].name);
const drawn = () => ({ board: "drawn", drawing: rows.join("/"), ...FROM_THE_START });
const check = (text, signal) => ask("check", { game: address().game, text }, { signal });
// A second use of a tool on the same cell rubs out.
const toolFor = (cell) => (palette.toolOf(symbolAt(cell)) === tool && !tool.is_single ? palette.floor : tool);

function showDrawing() {
  if (!symbolAt(cursor)) cursor = [0, 0];
  board.show(palette.sceneOf(rows), 120);
  board.showMarks({ cursor, problem: problemCell });
  find("#rows").value = rows.length;
  find("#columns").value = rows[0].length;
  find("#undo").disabled = !earlier.length;
}

function showVerdict({ problem, cell }, signal) {
  problemCell = cell;
  showDrawing();
  find("#verdict").classList.toggle("invalid", Boolean(problem));
  find("#verdict span").textContent = problem ? `${capitalised(problem)}.` : `This ${editor.noun} can be played.`;
  const onIt = address().board === "drawn" ? {} : drawn();
  find("#play-this").href = link({ mode: "play", ...onIt });
  find("#play-this").hidden = find("#rates-card").hidden = Boolean(problem);
  if (!problem) showRates({ ...address(), ...onIt }, game.policies, editor.limits, signal).catch(showError);
}

async function judge() {
  const signal = judging.start();
  record(drawn());
  showDrawing();
  const verdict = await check(rows.join("\n"), signal);
  if (verdict.problem) record({ board: "" }); // the other modes stay open, and the drawing is kept
  showVerdict(verdict, signal);
}

function commit(next, before = rows) {
  rows = next;
  if (String(next) === String(before)) return;
  earlier.push(before);
  clearError();
  return judge();
}

// Runs a handler, and shows what it throws.
const guarded = (handler) => async (event) => {
  try {
    await handler(event);
  } catch (error) {
    showError(error);
  }
};
const on = (selector, type, handler) => find(selector).addEventListener(type, guarded(handler));

function paintAt(cell) {
  stroke.last = cell;
  if (!symbolAt(cell) || palette.toolOf(symbolAt(cell)) === stroke.tool) return;
  cursor = cell;
  rows = palette.paint(rows, cell, stroke.tool);
  showDrawing();
}

on("#canvas", "pointerdown", (event) => {
  const cell = board.cellAt(event);
  if (event.button !== 0 || !symbolAt(cell)) return;
  canvas.setPointerCapture(event.pointerId);
  stroke = { tool: toolFor(cell), before: rows };
  paintAt(cell);
});
on("#canvas", "pointermove", (event) => {
  if (stroke?.tool.symbols.length !== 1) return;
  for (const cell of cellsBetween(stroke.last, board.cellAt(event))) paintAt(cell);
});
on("#canvas", "lostpointercapture", () => {
  const { before } = stroke;
  stroke = null;
  return commit(rows, before);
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
  find("#cursor-text").textContent = `Row ${cursor[0] + 1}, cell ${cursor[1] + 1}: ${nameOf(palette.toolOf(symbolAt(cursor)))}.`;
}

function undo() {
  if (!earlier.length) return;
  rows = earlier.pop();
  return judge();
}

function resize({ target }) {
  const [height, width] = [find("#rows").valueAsNumber, find("#columns").valueAsNumber];
  if (target.checkValidity() && target.value) return commit(palette.resized(rows, height, width));
  showDrawing();
  throw new Error(`Each side needs ${editor.sides.join(" to ")} cells.`);
}

async function generate() {
  const seed = (Number(address().seed) + generated++) % 2 ** 32;
  const request = { game: address().game, kind: find("#generator").value, size: Math.max(rows.length, rows[0].length), seed };
  await commit((await ask("generate", request, { signal: visit, label: "Generating" })).rows);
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
    await commit((await check(text, visit)).rows);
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
  palette = new Palette(editor.tools);
  earlier = [];
  board.reset(editor.legend);
  find("#tools").replaceChildren(...palette.tools.map((each) =>
    html("button", { onclick: () => chooseTool(each) }, swatch(editor.legend[each.look]), nameOf(each))));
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

export async function show(offered, signal) {
  const fields = address();
  const next = await ask("editor", { game: fields.game }, { signal, label: "Opening the editor" });
  const verdict = await check(drawingText(fields.drawing) || next.example.join("\n"), signal);
  [game, visit, rows] = [offered, signal, verdict.rows];
  if (JSON.stringify(next) !== JSON.stringify(editor)) useEditor(next);
  showVerdict(verdict, judging.start());
}
