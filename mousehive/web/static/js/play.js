// Playing by hand. Each press goes to the server, which answers with the board and the tokens that may follow.

import { showAbout } from "./about.js";
import { FROM_THE_START, address, go, link, oneGameOf, record, setupOf } from "./address.js";
import { capitalised, find, html, setEnabled, signed } from "./dom.js";
import { policyChoices, setChoices } from "./fields.js";
import { clearError, showError } from "./notices.js";
import { Latest, ask } from "./server.js";
import { Stage, lastSceneOf } from "./stage.js";
import { arrow, chip, chips, keyOf, quarterTurns } from "./tokens.js";

const PLAY_SPEED = 1.5;
const stage = new Stage(), animation = new Latest(), hinting = new Latest();
let position, hint, offered, shownTokens, visit;
let presses = Promise.resolve();

find("#play-stage").append(stage.element);

const readTokens = (text) => (text ? text.split(".") : []);
const readMoves = (text) => (text ? text.split("_").map(readTokens) : []);
const tokenOf = (token) => position.tokens.find((each) => each.token === token);
const adviser = () => address().hint || address().policy;
// A person plays the game that Watch shows, so by default that has the rules of the policy there.
const oneGame = () => ({ ...oneGameOf(address()), setup: { ...setupOf(address()), rules_of: address().policy } });
const askToPlay = (moves, draft) => ask("play", { ...oneGame(), moves, draft }, { signal: visit, label: "Playing" });

function tokenButton({ token, name }) {
  const direction = quarterTurns(name);
  const attributes = { "data-token": token, onclick: () => press(token) };
  const repeats = position.is_one_token ? "" : "repeats";
  if (direction >= 0) return html("button", { ...attributes, class: `way-${direction} ${repeats}`, "aria-label": name }, arrow(name));
  if (/^\d+$/.test(name)) return html("button", { ...attributes, class: "count" }, name);
  const kind = name === "END" ? "primary" : repeats;
  return html("button", { ...attributes, class: `word ${kind}` }, html("span"), " ", html("kbd", {}, capitalised(keyOf(name))));
}

function buildButtons() {
  const buttons = position.tokens.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })).map(tokenButton);
  const group = (name, selector) => html("div", { class: name }, buttons.filter((button) => button.matches(selector)));
  const words = group("words", ".word:not(.primary)");
  words.append(...buttons.filter((button) => button.matches(".primary")));
  find("#tokens").replaceChildren(group("pad", "[class^=way]"), words, group("counts", ".count"));
}

function showDraft(objection) {
  const help = objection ? html("span", { class: "help objection" }, objection) : html("span", { class: "help" }, position.prompt);
  find("#draft").replaceChildren(...position.draft.map((token) => chip(tokenOf(token).name)), help);
}

// The adviser must play this very game, and not one under rules of its own.
function watchLink() {
  const { rules, policy } = address();
  const same = adviser() === policy ? "" : position.own_rules.length ? policy : offered.rules[0];
  return link({ mode: "watch", policy: adviser(), rules: rules || same, turn: "" });
}

function showControls() {
  const { draft, tokens, played, outcome } = position;
  showDraft();
  for (const { token, label, objection } of tokens) {
    const button = find(`[data-token="${token}"]`);
    setEnabled(button, !objection);
    button.title = objection;
    button.querySelector("span")?.replaceChildren(label);
  }
  find("#erase").hidden = position.is_one_token;
  setEnabled(find("#erase"), draft.length);
  setEnabled(find("#take-back"), played.length);
  setEnabled(find("#ask-hint"), !outcome);
  find("#watch-this").href = watchLink();
  const rows = played.map(({ text, reward }, index) =>
    html("li", { value: index + 1 }, chips(text), reward !== 0 && html("b", { class: reward > 0 ? "gain" : "loss" }, signed(reward, Number.isInteger(reward) ? 0 : 2))));
  find("#played").replaceChildren(...rows.reverse());
}

function showHint(next) {
  hint = next;
  hinting.stop();
  find("#hint").hidden = !hint;
  if (hint) find("#hint span").replaceChildren(chips(hint.text), hint.sees === "state" ? html("small", {}, " It may use what you cannot see.") : "");
}

function showPreview() {
  const mover = lastSceneOf(position.film).pieces.find((piece) => piece.id === position.mover);
  stage.board.showPaths(position.paths, hint?.paths);
  stage.board.showMarks({ pointed: mover && [mover.row, mover.column] });
  stage.showNews(position.events, position.outcome);
}

async function showBoard(hasMoved) {
  const signal = animation.start();
  if (hasMoved) {
    stage.board.showPaths();
    stage.board.showMarks();
    stage.showNews([]);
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

function press(token) {
  inOrder(() => {
    const { objection } = tokenOf(token);
    return objection ? showDraft(objection) : change(position.moves, [...position.draft, token]);
  });
}

async function fetchHint() {
  const policy = adviser(), request = { ...oneGame(), moves: position.moves, policy };
  showHint(await ask("hint", request, { signal: hinting.start(), label: `Asking ${policy}` }));
  showBoard(false).catch(showError);
}

const actions = {
  "#erase": () => inOrder(() => change(position.moves, position.draft.slice(0, -1))),
  "#take-back": () => inOrder(() => position.moves.length && change(position.moves.slice(0, -1), [])),
  "#new-game": () => go({ index: Number(address().index) + 1, ...FROM_THE_START }),
  "#ask-hint": () => inOrder(() => void fetchHint().catch(showError)), // play goes on while a policy compiles
  "#hint button": () => inOrder(() => hint && change(position.moves, hint.draft)),
};
for (const [selector, action] of Object.entries(actions)) find(selector).addEventListener("click", action);

find("#hint-policy").addEventListener("change", ({ target }) => {
  record({ hint: target.value });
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
  const fields = address();
  [offered, visit] = [game, signal];
  setChoices(find("#hint-policy"), policyChoices(game.policies), adviser());
  position = await askToPlay(readMoves(fields.moves), readTokens(fields.draft));
  const [look, name] = position.player ?? [], tokens = String([fields.game, position.tokens.map((token) => token.name)]);
  stage.reset(position.legend, look);
  if (tokens !== shownTokens) buildButtons();
  shownTokens = tokens;
  find("#you").textContent = name ? `You are ${name}` : "Your turn";
  showAbout(find("#play .about"), position);
  showHint(null);
  showPosition(position, false);
}
