// Decides whether a key or a click goes to a control or to the game, and holds it back while the game loads.

import { find } from "./dom.js";
import { restoreNumber } from "./fields.js";
import { clearError } from "./notices.js";

const main = find("main");
let actionFor, held = null, usesPointer = false, clickedList = null;

export function holdInput() {
  held = [];
  main.setAttribute("aria-busy", "true");
}

// From now on `next` gives the action of each key. Without it there is no game, and what was held is dropped.
export function releaseInput(next) {
  const presses = next ? held : [];
  [actionFor, held] = [next, null];
  main.setAttribute("aria-busy", "false");
  for (const press of presses) whenLoaded(press);
}

const whenLoaded = (press) => (held ? held.push(press) : press());

// Whether the key belongs to the control that has the focus. Enter and Escape leave a field.
function isForControl({ key, target }) {
  if (target === clickedList && key !== "Tab") {
    target.blur(); // it was closed without a change
    return false;
  }
  if (key === "Escape" && target.matches("[type=number]")) restoreNumber(target);
  if (key === "Escape" ? target.matches("input, select") : key === "Enter" && target.matches("input")) target.blur();
  return target.matches("input, select") || ([" ", "Enter"].includes(key) && target.matches("button, a, summary"));
}

function onKey(event) {
  usesPointer = false;
  if (event.key === "Escape") clearError();
  if (event.ctrlKey || event.metaKey || event.altKey || isForControl(event)) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (!actionFor?.(key)) return;
  event.preventDefault();
  if (!event.repeat || /^Arrow|^Backspace$/.test(key)) whenLoaded(() => actionFor(key)?.());
}

// A double click acts once, except on the buttons that people press several times on purpose.
function onClick(event) {
  const control = event.target.closest("button, a, summary");
  if (!control) return;
  if (usesPointer) control.blur(); // or it would keep Space and Enter from the game
  const isSecond = event.detail === 2 && !control.matches(".repeats");
  if (!isSecond && !(held && main.contains(control))) return;
  event.preventDefault();
  event.stopPropagation();
  if (!isSecond) held.push(() => control.checkVisibility() && control.click());
}

addEventListener("keydown", onKey);
addEventListener("click", onClick, { capture: true });
addEventListener("pointerdown", ({ target }) => {
  usesPointer = true;
  clickedList = target.closest("select");
});
addEventListener("focusout", ({ target }) => target === clickedList && (clickedList = null));
addEventListener("change", ({ target }) => usesPointer && target.blur());
