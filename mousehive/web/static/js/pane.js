// One policy's game, with its reasons.

import { showAbout } from "./about.js";
import { FROM_THE_START, address, go } from "./address.js";
import { valueChart } from "./chart.js";
import { html, sleep } from "./dom.js";
import { heading, showExplanation } from "./explanation.js";
import { policyChoices, setChoices } from "./fields.js";
import { showError, withProgress } from "./notices.js";
import { Latest, ask } from "./server.js";
import { Stage, endingOf, lastSceneOf } from "./stage.js";
import { chips } from "./tokens.js";

const SEARCH_LABEL = "Next loss", SETTLE_MILLISECONDS = 60;

export class Pane {
  #stage = new Stage();
  #select = html("select", { onchange: () => this.#choose(this.#select.value) });
  #about = html("div", { class: "about" });
  #result = html("span", { class: "tag" });
  #search = html("button", { class: "next-loss", title: "Find the next game that it does not win (L)", onclick: () => this.toggleSearch() }, SEARCH_LABEL);
  #action = html("div", { class: "action" });
  #chart = html("div", { class: "value" });
  #reasons = html("div", { class: "reasons" });
  element = html("div", { class: "pane", hidden: true },
    html("div", { class: "card scene" }, html("div", { class: "row" }, html("label", {}, "Played by", this.#select), this.#result, this.#search), this.#stage.element),
    html("div", { class: "card analysis" }, this.#about, this.#action, this.#chart, this.#reasons));

  #jobs = { values: new Latest(), explanation: new Latest(), search: new Latest() };
  #field; #onPick; #request; #game; #values; #explanations; #turn;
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
    go({ [this.#field]: policy, ...(this.#field === "policy" && FROM_THE_START) });
  }

  offer(policies) {
    setChoices(this.#select, policyChoices(policies), address()[this.#field]);
  }

  forget() {
    this.#request = undefined;
  }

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
    this.#result.textContent = `result: ${endingOf(game.outcome)}`;
    showAbout(this.#about, game);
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
    const title = heading(`Value ${this.#values[this.#turn]?.toFixed(2) ?? ""}`, "the reward that it still expects, turn by turn");
    this.#chart.replaceChildren(title, valueChart(this.#values, this.#turn, this.#onPick));
  }

  // The position after this many turns, and the decision that follows it.
  showTurn(wanted, explains) {
    const { opening, turns, outcome } = this.#game, { board } = this.#stage;
    const turn = Math.min(wanted, turns.length), next = turns[turn];
    this.#turn = turn;
    this.#isMoving = false;
    this.#stage.show(lastSceneOf(turn ? turns[turn - 1].film : opening));
    this.#stage.showNews(turns[turn - 1]?.events ?? [], next ? null : outcome);
    this.#action.replaceChildren(heading("Next action"), next ? chips(next.text) : html("span", { class: "help" }, "The game is over."));
    this.#showValues();
    board.showPaths(next?.paths);
    this.showReasons(explains);
  }

  showReasons(explains) {
    const turn = this.#turn, next = this.#game.turns[turn];
    this.#clearOverlay();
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
      await sleep(SETTLE_MILLISECONDS); // a dragged slider passes many turns
      signal.throwIfAborted();
      try {
        known.set(turn, await ask("explain", { ...this.#request, turn }, { signal, label: "Explaining the action" }));
      } catch (error) {
        if (!signal.aborted) this.#reasons.replaceChildren(); // they are another turn's
        throw error;
      }
    }
    this.#reasons.setAttribute("aria-busy", "false");
    showExplanation(this.#reasons, known.get(turn), this.#stage.board, this.#game.turns[turn]);
    if (!this.#isMoving) this.#stage.board.showSaliency(known.get(turn).saliency);
  }

  async animate(turn, speed, signal) {
    if (turn >= this.turns) return;
    this.#isMoving = true;
    this.#stage.showNews([]);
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
