// Shows whatever the address says. If that cannot be done, the address stays, and the page says why.

import { address, assume, filled, follow, isNewLink, record } from "./address.js";
import { find, sleep } from "./dom.js";
import * as draw from "./draw.js";
import { holdInput, releaseInput } from "./input.js";
import { clearError } from "./notices.js";
import * as play from "./play.js";
import { showRefusal } from "./refusal.js";
import { Latest, Refusal, ask, onLostServer } from "./server.js";
import { buildToolbar, showToolbar } from "./toolbar.js";
import * as watch from "./watch.js";

const MODES = { watch, play, draw };
const RETRY_MILLISECONDS = 1000;
const visits = new Latest();
let catalogue = null, hasShownAGame = false, isReconnecting = false;

function choose(what, table, name) {
  if (Object.hasOwn(table, name)) return table[name];
  throw new Refusal(`unknown ${what} '${name}': choose from ${Object.keys(table).join(", ")}`);
}

// Only an address that names no game takes anything from the command's flags, so a link means the same on any server.
function fillInDefaults() {
  if (!address().game) assume({ ...catalogue.opening, ...filled(address()) });
  const game = catalogue.games[address().game];
  assume({ mode: "watch", policy: game?.own?.[0] ?? game?.policies?.[0], seed: 0, index: 0, ...filled(address()) });
}

function showSection(name) {
  for (const section of find("main").children) section.hidden = section.id !== name;
}

async function showAddress(signal) {
  catalogue ??= await ask("catalogue", {}, { signal, label: "Starting" });
  buildToolbar(catalogue, Object.keys(MODES));
  fillInDefaults();
  showToolbar();
  const game = choose("game", catalogue.games, address().game), mode = choose("mode", MODES, address().mode);
  if (isNewLink() && address().drawing) await draw.adopt(game, signal);
  await mode.show(game, signal);
  record();
  showToolbar();
  showSection(address().mode);
  hasShownAGame = true;
  releaseInput(mode.actionFor);
}

async function show() {
  const signal = visits.start();
  clearError();
  holdInput();
  for (const mode of Object.values(MODES)) mode.leave();
  try {
    await showAddress(signal);
  } catch (error) {
    if (signal.aborted) return;
    showRefusal(error, catalogue?.games[address().game], hasShownAGame);
    showSection("refusal");
    releaseInput(null);
  }
}

// The server that returns may offer other policies, or other weights under the same names.
async function reconnect() {
  if (isReconnecting) return;
  isReconnecting = true;
  let next = null;
  while (!next) {
    await sleep(RETRY_MILLISECONDS);
    next = await ask("catalogue", {}).catch(() => null);
  }
  [catalogue, isReconnecting] = [next, false];
  watch.forget();
  await show();
}

function toggleTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
find("#theme").addEventListener("click", toggleTheme);
onLostServer(reconnect);
follow(show);
