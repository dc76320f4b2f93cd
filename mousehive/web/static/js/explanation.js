// The reasons for one decision. Pointing at a row, or tabbing to it, shows it on the board.

import { capitalised, html, percent, signed } from "./dom.js";
import { chips } from "./tokens.js";

const MOST_CHANGES = 4;

export const heading = (title, note) => html("h2", {}, title, " ", note && html("small", {}, note));

function rankedRow(label, share, show, hide) {
  const events = { onpointerenter: show, onfocus: show, onpointerleave: hide, onblur: hide };
  return html("li", { tabindex: 0, style: { "--share": share }, ...events }, label, html("b", {}, percent(share)));
}

function likeliestActions(actions, board, played) {
  const rows = actions.map(({ text, chance, paths }) => {
    const label = html("span", { class: "row" }, chips(text), text === played.text && html("small", {}, "played"));
    return rankedRow(label, chance, () => board.showPaths([], paths), () => board.showPaths(played.paths));
  });
  return html("div", {}, heading("Likeliest actions"), html("ol", { class: "ranked actions" }, rows));
}

function largestChanges(changes, board) {
  const rows = changes.slice(0, MOST_CHANGES).map(({ text, cell, effect, value_change: change }) => {
    const label = html("span", {}, capitalised(text), " ", Math.abs(change) >= 0.005 && html("small", {}, `value ${signed(change, 2)}`));
    return rankedRow(label, effect, () => board.showMarks({ pointed: cell }), () => board.showMarks());
  });
  const title = heading("What sways it", "the chance that this change would alter its action");
  return html("div", {}, title, html("ol", { class: "ranked changes" }, rows));
}

function attentionTable({ name, queries, keys, weights }) {
  const cell = (query, key) => {
    const mean = weights.reduce((sum, head) => sum + head[query][key], 0) / weights.length;
    return html("td", { style: { "--share": mean }, title: `${queries[query]} to ${keys[key]}: ${percent(mean)}` });
  };
  return html("table", {},
    html("tr", {}, html("th", {}, name), keys.map((key) => html("th", { scope: "col" }, html("span", {}, key)))),
    queries.map((label, query) => html("tr", {}, html("th", { scope: "row" }, label), keys.map((_, key) => cell(query, key)))));
}

function attentionTables(attention, isOpen) {
  const summary = html("summary", {}, heading("Attention", "where the network looks, as a mean over its heads"));
  return html("details", { open: isOpen }, summary, html("div", { class: "attention" }, attention.map(attentionTable)));
}

export function showExplanation(container, { actions, changes, attention, figures, notes }, board, played) {
  const isOpen = Boolean(container.querySelector("details[open]"));
  const named = Object.entries(figures).map(([name, figure]) => html("span", {}, `${name} `, html("b", {}, figure.toLocaleString("en"))));
  const parts = [
    actions.length && likeliestActions(actions, board, played),
    notes.length && html("p", { class: "help" }, notes.join(" ")),
    named.length && html("div", {}, heading("Its own figures"), html("div", { class: "status" }, named)),
    changes.length && largestChanges(changes, board),
    attention.length && attentionTables(attention, isOpen),
  ];
  container.replaceChildren(...parts.filter(Boolean));
}
