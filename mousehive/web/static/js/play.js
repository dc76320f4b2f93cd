// Playing by hand. Each press goes to the server, which answers with the board and the tokens that may follow.

import { FROM_THE_START, address, go, link, oneGameOf, record } from "./address.js";
import { capitalised, find, html, setChoices, signed } from "./dom.js";
import { clearError, showError } from "./notices.js";
import { Latest, ask } from "./server.js";
import { Stage, lastSceneOf } from "./stage.js";
import { arrow, chip, chips, keyOf, quarterTurns } from "./tokens.js";

const PLAY_SPEED = 1.5;
const stage = new Stage(), animation = new Latest(), hinting = new Latest();
let position, hint, shownGame, visit;
let presses = Promise.resolve();

find("#play-stage").append(stage.element);

const readTokens = (text) => (text ? text.split(".") : []);
const readMoves = (text) => (text ? text.split("_").map(readTokens) : []);
const nameOf = (token) => position.tokens.find((each) => each.token === token).name;
const askToPlay = (moves, draft) => ask("play", { ...oneGameOf(address()), moves, draft }, { signal: visit, label: "Playing" });

function tokenButton({ token, name }) {
  const direction = quarterTurns(name), isCount = /^\d+$/.test(name);
  const attributes = { "data-token": token, onclick: () => press(token) };
  if (direction >= 0) return html("button", { ...attributes, class: `way-${direction}`, "aria-label": name, title: name }, arrow(name));
  if (isCount) return html("button", { ...attributes, class: "count" }, name);
  const label = name === "END" ? "Run" : capitalised(name.toLowerCase());
  return html("button", { ...attributes, class: name === "END" ? "word primary" : "word" }, label, " ", html("kbd", {}, capitalised(keyOf(name))));
}

function buildButtons() {
  const buttons = position.tokens.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })).map(tokenButton);
  const group = (name, selector) => html("div", { class: name }, buttons.filter((button) => button.matches(selector)));
  const words = group("words", ".word:not(.primary)");
  words.append(...buttons.filter((button) => button.matches(".primary")));
  find("#tokens").replaceChildren(group("pad", "[class^=way]"), words, group("counts", ".count"));
}

function prompt() {
  if (position.outcome) return "The game is over.";
  if (position.mover) return "Choose a step for the marked monster.";
  if (position.is_one_token) return "Choose with the keys or the buttons.";
  return position.draft.length ? "" : "Build a program with the keys or the buttons, then run it.";
}

function showControls() {
  const { draft, tokens, played, outcome } = position;
  find("#draft").replaceChildren(...draft.map(nameOf).map(chip), html("span", { class: "help" }, prompt()));
  for (const { token, legal } of tokens) find(`[data-token="${token}"]`).disabled = !legal;
  find("#erase").hidden = position.is_one_token;
  find("#erase").disabled = !draft.length;
  find("#take-back").disabled = !played.length;
  find("#ask-hint").disabled = Boolean(outcome);
  find("#watch-this").href = link({ mode: "watch", turn: "" });
  const rows = played.map(({ text, reward }, index) =>
    html("li", { value: index + 1 }, chips(text), reward !== 0 && html("b", { class: reward > 0 ? "gain" : "loss" }, signed(reward))));
  find("#played").replaceChildren(...rows.reverse());
}

function showHint(next) {
  hint = next;
  hinting.stop();
  find("#hint").hidden = !hint;
  if (hint) find("#hint span").replaceChildren(chips(hint.text));
}

function showPreview() {
  const mover = lastSceneOf(position.film).pieces.find((piece) => piece.id === position.mover);
  stage.board.showPaths(position.paths, hint?.paths);
  stage.board.showMarks({ pointed: mover && [mover.row, mover.column] });
  stage.showOutcome(position.outcome);
}

async function showBoard(hasMoved) {
  const signal = animation.start();
  if (hasMoved) {
    stage.board.showPaths();
    stage.board.showMarks();
    await stage.animate(position.film, position.fps * PLAY_SPEED, signal);
  }
  stage.show(lastSceneOf(position.film));
  showPreview();
}

function showPosition(next, hasMoved) {
  position = next;
  record({ moves: position.moves.map((move) => move.join(".")).join("_"), draft: position.draft.join(".") });
  showControls();
  showBoard(hasMoved).catch(showError);
}

async function change(moves, draft) {
  const next = await askToPlay(moves, draft);
  clearError();
  if (next.moves.length !== position.moves.length) showHint(null);
  showPosition(next, next.moves.length > moves.length);
}

// Keys may come faster than answers, and each depends on the one before.
function inOrder(action) {
  const signal = visit;
  presses = presses.then(() => signal.aborted || action()).catch(showError);
}

const press = (token) => inOrder(() => change(position.moves, [...position.draft, token]));

async function fetchHint() {
  const { policy } = address();
  const request = { ...oneGameOf(address()), moves: position.moves, policy };
  showHint(await ask("hint", request, { signal: hinting.start(), label: `Asking ${policy}` }));
  showBoard(false).catch(showError);
}

const actions = {
  "#erase": () => inOrder(() => change(position.moves, position.draft.slice(0, -1))),
  "#take-back": () => inOrder(() => change(position.moves.slice(0, -1), [])),
  "#new-game": () => go({ index: Number(address().index) + 1, ...FROM_THE_START }),
  "#ask-hint": () => inOrder(() => void fetchHint().catch(showError)), // play goes on while a policy compiles
  "#hint button": () => inOrder(() => hint && change(position.moves, hint.draft)),
};
for (const [selector, action] of Object.entries(actions)) find(selector).addEventListener("click", action);

find("#hint-policy").addEventListener("change", ({ target }) => {
  record({ policy: target.value });
  showHint(null);
  showPosition(position, false);
});

const KEYS = new Map([
  ["Backspace", actions["#erase"]], ["u", actions["#take-back"]], ["n", actions["#new-game"]],
  ["h", () => actions[hint ? "#hint button" : "#ask-hint"]()],
]);

export function actionFor(key) {
  const pressed = position.tokens.find(({ name }) => keyOf(name) === key);
  const action = pressed ? () => press(pressed.token) : KEYS.get(key);
  return action && (() => {
    stage.element.focus({ preventScroll: true }); // or Enter would go to whichever button was used last
    action();
  });
}

export function leave() {
  animation.stop();
  hinting.stop();
}

export async function show(game, signal) {
  const fields = address(), wanted = JSON.stringify(oneGameOf(fields));
  visit = signal;
  setChoices(find("#hint-policy"), game.policies, fields.policy);
  position = await askToPlay(readMoves(fields.moves), readTokens(fields.draft));
  if (wanted !== shownGame) {
    shownGame = wanted;
    stage.reset(position.legend);
    buildButtons();
  }
  showHint(null);
  showPosition(position, false);
}
