// One policy's game, with its reasons.

import { FROM_THE_START, address, choosing, go } from "./address.js";
import { valueChart } from "./chart.js";
import { html, setChoices } from "./dom.js";
import { heading, showExplanation } from "./explanation.js";
import { showError, withProgress } from "./notices.js";
import { Latest, ask } from "./server.js";
import { Stage, lastSceneOf } from "./stage.js";
import { chips } from "./tokens.js";

const SEARCH_LABEL = "Next loss";

export class Pane {
  #stage = new Stage();
  #select = html("select", { onchange: () => this.#choose(this.#select.value) });
  #result = html("span", { class: "tag" });
  #search = html("button", { class: "next-loss", onclick: () => this.toggleSearch() }, SEARCH_LABEL);
  #action = html("div", { class: "action" });
  #chart = html("div", { class: "value" });
  #reasons = html("div", { class: "reasons" });
  element = html("div", { class: "pane", hidden: true },
    html("div", { class: "card" }, html("div", { class: "row" }, this.#select, this.#result, this.#search), this.#stage.element),
    html("div", { class: "card analysis" }, this.#action, this.#chart, this.#reasons));

  #jobs = { values: new Latest(), explanation: new Latest(), search: new Latest() };
  #field; #onPick; #offered; #request; #game; #values; #explanations; #turn;
  #isSearching = false;
  #isMoving = false;

  // `field` is the part of the address that names this pane's policy.
  constructor(field, label, onPick) {
    this.#field = field;
    this.#onPick = onPick;
    this.#select.setAttribute("aria-label", label);
  }

  get turns() {
    return this.#game.turns.length;
  }

  get framesPerSecond() {
    return this.#game.fps;
  }

  #choose(policy) {
    go(this.#field === "policy" ? choosing(policy, this.#offered) : { [this.#field]: policy });
  }

  offer(offered) {
    this.#offered = offered;
    setChoices(this.#select, offered.policies, address()[this.#field]);
  }

  // Changes nothing on the page, so that a refusal leaves the last game there.
  async fetch(request, signal) {
    if (JSON.stringify(request) === JSON.stringify(this.#request)) return this.#game;
    return ask("watch", request, { signal, label: `${request.policy} is playing` });
  }

  load(request, game) {
    if (game === this.#game) return;
    this.#request = request;
    this.#game = game;
    this.#values = undefined;
    this.#explanations = new Map();
    this.#stage.reset(game.legend);
    this.#reasons.replaceChildren();
    this.#result.textContent = game.outcome.ending;
    this.#result.classList.toggle("won", game.outcome.won);
    this.#fetchValues().catch(showError);
  }

  stop() {
    this.#jobs.explanation.stop();
    this.#jobs.search.stop();
  }

  async #fetchValues() {
    const options = { signal: this.#jobs.values.start(), label: "Working out the values" };
    this.#values = (await ask("values", this.#request, options)).values;
    this.#showValues();
  }

  #showValues() {
    this.#chart.hidden = !this.#values;
    if (!this.#values) return;
    const title = heading("Value", this.#values[this.#turn]?.toFixed(2));
    this.#chart.replaceChildren(title, valueChart(this.#values, this.#turn, this.#onPick));
  }

  // The position after this many turns, and the decision that follows it.
  showTurn(wanted, explains) {
    const { opening, turns, outcome } = this.#game, { board } = this.#stage;
    const turn = Math.min(wanted, turns.length), next = turns[turn];
    this.#turn = turn;
    this.#isMoving = false;
    this.#stage.show(lastSceneOf(turn ? turns[turn - 1].film : opening));
    this.#stage.showOutcome(next ? null : outcome);
    this.#action.replaceChildren(heading("Next move"), next ? chips(next.text) : html("span", { class: "help" }, "The game is over."));
    this.#showValues();
    this.#clearOverlay();
    board.showPaths(next?.paths);
    this.#reasons.hidden = !(explains && next);
    this.element.classList.toggle("explains", explains);
    const signal = this.#jobs.explanation.start();
    if (explains && next) this.#explain(turn, signal).catch(showError);
  }

  #clearOverlay() {
    this.#stage.board.showSaliency(null);
    this.#stage.board.showMarks();
  }

  async #explain(turn, signal) {
    const known = this.#explanations;
    if (!known.has(turn)) {
      this.#reasons.setAttribute("aria-busy", "true");
      known.set(turn, await ask("explain", { ...this.#request, turn }, { signal, label: "Explaining the move" }));
    }
    this.#reasons.setAttribute("aria-busy", "false");
    showExplanation(this.#reasons, known.get(turn), this.#stage.board, this.#game.turns[turn].paths);
    if (!this.#isMoving) this.#stage.board.showSaliency(known.get(turn).saliency);
  }

  async animate(turn, speed, signal) {
    if (turn >= this.turns) return;
    this.#isMoving = true;
    this.#clearOverlay();
    await this.#stage.animate(this.#game.turns[turn].film, this.#game.fps * speed, signal);
  }

  async toggleSearch() {
    if (this.#isSearching) return this.#jobs.search.stop();
    const request = this.#request, signal = this.#jobs.search.start();
    this.#isSearching = true;
    this.#search.textContent = "Stop looking";
    try {
      let last = { index: request.index, found: false };
      while (!last.found) {
        last = await withProgress("Looking for a loss", ask("next-loss", { ...request, index: last.index }, { signal }));
        this.#search.textContent = `Stop: won ${last.index - request.index}`;
      }
      go({ index: last.index, ...FROM_THE_START });
    } catch (error) {
      showError(error);
    } finally {
      this.#isSearching = false;
      this.#search.textContent = SEARCH_LABEL;
    }
  }
}
