// A game's aim and rules, and how they differ from what the reader might expect.

import { html } from "./dom.js";

export function showAbout(container, { about: [aim, ...rules], own_rules: own, transfers }) {
  const isOpen = container.querySelector("details")?.open ?? container.matches(".open");
  const notes = [
    own.length && `This game has the rules that the chosen policy was made for: ${own.join(", ")}.`,
    ...Object.entries(transfers).map(([who, changes]) => `${who} was trained under other rules: ${changes.join("; ")}.`),
  ];
  const parts = [
    aim && html("p", { class: "aim" }, aim),
    rules.length && html("details", { open: isOpen }, html("summary", {}, "Rules"), html("ul", {}, rules.map((rule) => html("li", {}, rule)))),
    ...notes.filter(Boolean).map((note) => html("p", { class: "note" }, note)),
  ];
  container.replaceChildren(...parts.filter(Boolean));
  container.hidden = !container.children.length;
}
