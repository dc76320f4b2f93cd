// Watching one policy, or two on the same game.

import { address, go, oneGameOf, record } from "./address.js";
import { find, sleep } from "./dom.js";
import { showError } from "./notices.js";
import { Pane } from "./pane.js";
import { Latest } from "./server.js";

const SHORTEST_PAUSE = 300;
const panes = [new Pane("policy", "Policy", seek), new Pane("versus", "Second policy", seek)];
const playback = new Latest();
const slider = find("#turn");
let shown = [], offered, turn = 0, isPlaying = false, isStepping = false;

find("#panes").append(...panes.map((pane) => pane.element));

const lastTurn = () => Math.max(0, ...shown.map((pane) => pane.turns));
const speed = () => Number(find("#speed").value);
const explains = () => address().overlay !== "off";

function showTurn(wanted) {
  turn = Math.max(0, Math.min(Math.trunc(wanted) || 0, lastTurn()));
  record({ turn });
  for (const pane of shown) pane.showTurn(turn, explains());
  slider.max = lastTurn();
  slider.value = turn;
  slider.style.setProperty("--share", turn / lastTurn());
  find("#turn-text").textContent = `Turn ${turn} of ${lastTurn()}`;
  find("#overlay").setAttribute("aria-pressed", explains());
}

function setPlaying(playing) {
  isPlaying = playing;
  isStepping = false;
  find("#toggle").setAttribute("aria-label", playing ? "Pause" : "Play");
  find("#toggle use").setAttribute("href", playing ? "#icon-pause" : "#icon-play");
  return playback.start();
}

function seek(wanted) {
  setPlaying(false);
  showTurn(wanted);
}

async function advance(signal) {
  await Promise.all(shown.map((pane) => pane.animate(turn, speed(), signal)));
  showTurn(turn + 1);
}

async function stepForward() {
  if (isStepping) return seek(turn + 2); // each press counts, even during an animation
  const signal = setPlaying(false);
  isStepping = true;
  await advance(signal);
  isStepping = false;
}

async function togglePlaying() {
  if (isPlaying) return seek(turn);
  const signal = setPlaying(true);
  if (turn === lastTurn()) showTurn(0);
  while (turn < lastTurn()) {
    await advance(signal);
    await sleep(Math.max(SHORTEST_PAUSE, 1000 / shown[0].framesPerSecond) / speed());
    signal.throwIfAborted();
  }
  setPlaying(false);
}

function toggleOverlay() {
  record({ overlay: explains() ? "off" : "" });
  find("#overlay").setAttribute("aria-pressed", explains());
  for (const pane of shown) pane.showReasons(explains());
}

function toggleSecondPolicy() {
  const { policy, versus } = address();
  const rival = offered.scripted.find((name) => name !== policy) ?? policy;
  go({ versus: versus ? "" : rival });
}

const actions = {
  first: () => seek(0),
  back: () => seek(isStepping ? turn : turn - 1),
  toggle: () => togglePlaying().catch(showError),
  forward: () => stepForward().catch(showError),
  last: () => seek(lastTurn()),
  overlay: toggleOverlay,
  compare: toggleSecondPolicy,
};
for (const [id, action] of Object.entries(actions)) find(`#${id}`).addEventListener("click", action);
slider.addEventListener("input", () => seek(Number(slider.value)));

const KEYS = new Map([
  ["Home", actions.first], ["ArrowLeft", actions.back], [" ", actions.toggle], ["ArrowRight", actions.forward],
  ["End", actions.last], ["x", actions.overlay], ["l", () => panes[0].toggleSearch()],
]);

export const actionFor = (key) => KEYS.get(key);

export function leave() {
  setPlaying(false);
  for (const pane of panes) pane.stop();
}

export function forget() {
  for (const pane of panes) pane.forget();
}

export async function show(game, signal) {
  const fields = address();
  offered = game;
  for (const pane of panes) pane.offer(offered.policies);
  const requests = [fields.policy, fields.versus].filter(Boolean).map((policy) => ({ ...oneGameOf(fields), policy }));
  const games = await Promise.all(requests.map((request, index) => panes[index].fetch(request, signal)));
  signal.throwIfAborted();

  shown = panes.slice(0, games.length);
  shown.forEach((pane, index) => pane.load(requests[index], games[index]));
  for (const pane of panes) pane.element.hidden = !shown.includes(pane);
  find("#panes").classList.toggle("two", shown.length === 2);
  find("#compare").setAttribute("aria-pressed", shown.length === 2);
  find("#unlike").hidden = new Set(games.map(({ about, own_rules: own }) => String([about, own]))).size === 1;
  showTurn(Number(fields.turn));
}
