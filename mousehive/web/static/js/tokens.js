// How a token looks, and which key presses it. The server says which tokens there are, and which are legal.

import { html, icon } from "./dom.js";

const ARROWS = [["UP", "NORTH"], ["RIGHT", "EAST"], ["DOWN", "SOUTH"], ["LEFT", "WEST"]];
const ARROW_KEYS = ["ArrowUp", "ArrowRight", "ArrowDown", "ArrowLeft"];
const OWN_KEYS = new Map([["END", "Enter"], ["10", "0"]]);

// From 0 for up, clockwise; -1 for any other token.
export const quarterTurns = (name) => ARROWS.findIndex((names) => names.includes(name));

export const keyOf = (name) => ARROW_KEYS[quarterTurns(name)] ?? OWN_KEYS.get(name) ?? name[0].toLowerCase();

export const arrow = (name) => icon("arrow", { rotate: `${90 * quarterTurns(name)}deg` });

export function chip(name) {
  if (quarterTurns(name) < 0) return html("span", { class: "chip" }, name);
  return html("span", { class: "chip direction", role: "img", "aria-label": name, title: name }, arrow(name));
}

// An action's text, as a chip for each word.
export function chips(text) {
  const words = text.replace(/^\w+: /, "").split(" ");
  const shown = words.length > 1 && words.at(-1) === "END" ? words.slice(0, -1) : words;
  return html("span", { class: "chips", title: text }, shown.map(chip));
}
