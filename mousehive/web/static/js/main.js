// Shows whatever the address says. If the server refuses that, the page goes back to what it showed before.

import { address, choosing, follow, onRecord, record } from "./address.js";
import { find } from "./dom.js";
import * as draw from "./draw.js";
import { clearError, showError } from "./notices.js";
import * as play from "./play.js";
import { Latest, Refusal, ask } from "./server.js";
import { buildToolbar, showToolbar } from "./toolbar.js";
import * as watch from "./watch.js";

const MODES = { watch, play, draw };
const visits = new Latest();
let catalogue, lastShown = null, focused = null, isReady = false, usesPointer = false;

function choose(what, table, name) {
  if (Object.hasOwn(table, name)) return table[name];
  throw new Refusal(`unknown ${what} '${name}': choose from ${Object.keys(table).join(", ")}`);
}

function fillInDefaults() {
  const given = address(), { opening, games } = catalogue;
  const name = given.game || opening.game, game = choose("game", games, name);
  const policy = given.policy ? {} : choosing(name === opening.game ? opening.policy : game.policies[0], game);
  record({ ...policy, turn: given.turn, mode: given.mode || "watch", game: name, seed: given.seed || opening.seed, index: given.index || 0 });
  return game;
}

function setReady(ready) {
  isReady = ready;
  find("main").setAttribute("aria-busy", !ready);
  if (find("main").contains(document.activeElement)) focused = document.activeElement;
  find("main").inert = !ready;
  if (!ready) return;
  if (!usesPointer && document.activeElement === document.body) focused?.focus(); // being inert took the focus away
  focused = null;
}

async function showAddress(signal) {
  setReady(false);
  for (const mode of Object.values(MODES)) mode.leave();
  const game = fillInDefaults(), name = address().mode, mode = choose("mode", MODES, name);
  showToolbar();
  await mode.show(game, signal);
  for (const each of Object.keys(MODES)) find(`#${each}`).hidden = each !== name;
  lastShown = address();
  setReady(true);
}

async function show() {
  const signal = visits.start();
  clearError();
  try {
    await showAddress(signal);
  } catch (error) {
    if (signal.aborted) return;
    showError(error);
    if (!lastShown && !(error instanceof Refusal)) return; // the address may be right, so it stays
    record(lastShown ?? Object.fromEntries(Object.keys(address()).map((name) => [name, ""])));
    await showAddress(visits.start()).catch(showError);
  }
}

function onKey(event) {
  usesPointer = false;
  if (event.key === "Escape") return clearError();
  const isTyping = event.target.matches("input, select");
  const activates = [" ", "Enter"].includes(event.key) && event.target.matches("button, a, summary");
  if (!isReady || isTyping || activates || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = MODES[address().mode].actionFor(event.key.length === 1 ? event.key.toLowerCase() : event.key);
  if (!action) return;
  event.preventDefault();
  action();
}

// A control that was used with the pointer must not keep the arrow keys and Enter from the game.
function releaseKeys({ type, target }) {
  const control = target.closest(type === "click" ? "button, a" : "select, [type=range]");
  if (usesPointer) control?.blur();
}

function toggleTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
find("#theme").addEventListener("click", toggleTheme);
addEventListener("keydown", onKey);
addEventListener("pointerdown", () => (usesPointer = true));
addEventListener("click", releaseKeys);
addEventListener("change", releaseKeys);
onRecord(() => isReady && (lastShown = address()));

try {
  catalogue = await ask("catalogue", {}, { label: "Starting" });
  buildToolbar(catalogue, Object.keys(MODES));
  follow(show);
} catch (error) {
  showError(error);
}
