// Stands in for a game that cannot be shown: the reason, and some ways on.

import { FROM_THE_START, address, go, link } from "./address.js";
import { find, html, sentence } from "./dom.js";
import { policyChoices, setChoices } from "./fields.js";
import { Failure } from "./server.js";

const policies = find("#refusal select");

policies.addEventListener("change", () => go({ policy: policies.value, versus: "", ...FROM_THE_START }));

// `game` is what the server offers for the address's game, if it knows that.
export function showRefusal(error, game, canGoBack) {
  const { mode, board, moves, draft, policy } = address(), hasAnswered = error instanceof Failure;
  const way = (label, href) => html("a", { class: "button", href }, label);
  const ways = [
    canGoBack && html("button", { class: "primary", onclick: () => history.back() }, "Go back"),
    board === "drawn" && mode !== "draw" && way("Edit the drawing", link({ mode: "draw" })),
    (moves || draft) && way("Play it from the start", link(FROM_THE_START)),
    way("Open the first page", "#"),
  ];
  find("#refusal p").textContent = sentence(error.message);
  find("#ways").replaceChildren(...(hasAnswered ? ways.filter(Boolean) : []));
  setChoices(policies, policyChoices(game?.policies ?? []), policy);
  policies.parentElement.hidden = !(hasAnswered && policies.length && mode !== "draw");
}
