// The modes, and the choice of a game.

import { FROM_THE_START, MAZE_SETTINGS, address, blank, go } from "./address.js";
import { capitalised, find, html } from "./dom.js";
import { policyChoices, setChoices, showNumber, takeNumber } from "./fields.js";
import { guarded } from "./notices.js";
import { latestDrawing } from "./versions.js";

const BOARD_FIELDS = ["board", "drawing", ...MAZE_SETTINGS], PLAYER_FIELDS = ["rules", "opponent", "policy", "versus", "hint"];
const field = (name) => find(`#toolbar [name=${name}]`);
const pick = (fields, names) => Object.fromEntries(names.map((name) => [name, fields?.[name] ?? ""]));
// What was last chosen for each game and for each kind of board, to come back to.
const players = new Map(), boards = new Map();
let catalogue;

const offered = () => catalogue.games[address().game];

function remember(fields) {
  players.set(fields.game, pick(fields, PLAYER_FIELDS));
  boards.set(catalogue.games[fields.game]?.board, pick(fields, BOARD_FIELDS));
}

function chooseGame(name) {
  const now = address(), game = catalogue.games[name];
  if (name === now.game) return;
  remember(now);
  const mode = now.mode === "draw" && !game.board ? "watch" : now.mode;
  const isOtherSide = game.board && game.board === offered()?.board && game.rules.includes(now.rules);
  const chosen = { ...pick(players.get(name), PLAYER_FIELDS), ...pick(boards.get(game.board), BOARD_FIELDS) };
  go({ ...chosen, ...(isOtherSide && { rules: now.rules }), game: name, mode, ...FROM_THE_START });
}

function choose({ target }) {
  const value = target.matches("input") ? takeNumber(target) : target.value;
  const changes = { [target.name]: value, ...FROM_THE_START };
  if (target.name !== "board") return go(changes);
  const settings = offered().generators.includes(value) ? {} : blank(MAZE_SETTINGS);
  go({ ...changes, ...settings, drawing: value === "drawn" ? latestDrawing(offered().board) : "" });
}

find("#toolbar").addEventListener("change", guarded(choose));
find("#settings").addEventListener("click", ({ currentTarget: button }) => {
  button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") !== "true");
});

export function buildToolbar(next, modes) {
  if (next === catalogue) return;
  catalogue = next;
  remember(catalogue.opening);
  const button = (name, onclick) => html("button", { value: name, onclick }, capitalised(name));
  find("#modes").replaceChildren(...modes.map((mode) => button(mode, () => go({ mode }))));
  find("#games").replaceChildren(...Object.keys(catalogue.games).map((game) => button(game, () => chooseGame(game))));
  for (const [name, [min, max]] of Object.entries(catalogue.ranges)) Object.assign(field(name), { min, max });
}

function offerChoices(name, choices) {
  setChoices(field(name), choices, address()[name]);
  field(name).parentElement.hidden = choices.length < 2;
}

function offerNumber(name, isOffered) {
  showNumber(field(name), address()[name]);
  field(name).parentElement.hidden = !isOffered;
}

export function showToolbar() {
  const now = address(), game = offered(), isDrawing = now.mode === "draw";
  for (const button of find("#modes").children) button.setAttribute("aria-pressed", button.value === now.mode);
  for (const button of find("#games").children) button.setAttribute("aria-pressed", button.value === now.game);
  find("#fields").hidden = !game?.policies;
  if (!game?.policies) return;
  find("#modes [value=draw]").disabled = !game.board;

  const lenders = policyChoices(game.policies).filter(([name]) => !game.rules.includes(name) && (game.own.includes(name) || name === now.rules));
  const drawings = now.board === "drawn" || latestDrawing(game.board) ? [["drawn", "my drawing"]] : [];
  offerChoices("rules", [["", "the policy's own"], ...game.rules, ...lenders.map(([name, label]) => [name, `as for ${label}`])]);
  offerChoices("board", isDrawing ? [] : [["", "as in the rules"], ...drawings, ...game.boards, ...game.generators]);
  offerChoices("opponent", [["", "the usual one"], ...policyChoices(game.opponents)]);
  for (const name of MAZE_SETTINGS) offerNumber(name, !isDrawing && now.board !== "drawn" && (now[name] || game.generators.includes(now.board)));
  offerNumber("seed", true);
  offerNumber("index", !isDrawing);
}
