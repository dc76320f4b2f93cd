// Each policy's win rate on the drawing, which sharpens as games come in.

import { link, setupOf } from "./address.js";
import { find, html, percent, sleep } from "./dom.js";
import { policyChoices } from "./fields.js";
import { Failure, ask } from "./server.js";

const SETTLE_MILLISECONDS = 300, LANES = 2;
// A policy that has not begun waits for those that play a block of games in less time than this.
const QUICK_MILLISECONDS = 1000;

class Rate {
  games = 0;
  milliseconds = QUICK_MILLISECONDS;
  isBusy = false;
  #meter = html("div", { class: "meter" }, html("i"), html("u"));
  #figure = html("b");
  #note = html("small", {}, "waiting");

  constructor([policy, label], fields) {
    this.policy = policy;
    const href = link({ ...fields, mode: "watch", policy, versus: "", turn: "" });
    this.element = html("li", {}, html("a", { href, title: `Watch ${policy}` }, label), this.#meter, this.#figure, this.#note);
  }

  async playMore(request, { rated_block: block, rated_games: most }, signal) {
    const began = performance.now();
    this.isBusy = true;
    if (!this.games) this.#note.replaceChildren(html("span", { class: "spinner" }), " starting");
    try {
      this.#show(await ask("rate", { ...request, policy: this.policy, games: this.games + block }, { signal }));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.games = most;
      this.element.classList.add("refused");
      this.#note.textContent = error.message;
    }
    this.isBusy = false;
    this.milliseconds = this.games > block ? performance.now() - began : 0; // the first block's time is mostly compiling
  }

  #show({ games, wins, interval: [low, high], own_rules: own }) {
    this.games = games;
    for (const [name, share] of Object.entries({ share: wins / games, low, high })) this.#meter.style.setProperty(`--${name}`, share);
    this.#meter.title = `${percent(low)} to ${percent(high)}`;
    this.#figure.textContent = percent(wins / games);
    this.#note.textContent = `${wins} of ${games}${own.length ? ", own rules" : ""}`;
    this.#note.title = own.join(", ");
  }
}

// `fields` are those of an address that plays on the drawing.
export async function showRates(fields, policies, limits, signal) {
  const request = { setup: setupOf(fields), seed: fields.seed };
  const rates = policyChoices(policies).map((choice) => new Rate(choice, fields));
  find("#rates").replaceChildren(...rates.map((rate) => rate.element));
  await sleep(SETTLE_MILLISECONDS); // another stroke may follow
  // The quickest goes next, and searches begin last. A slow policy holds up only its own lane.
  const isSearch = (rate) => rate.policy.endsWith("+search");
  const ready = () => rates.filter((rate) => !rate.isBusy && rate.games < limits.rated_games);
  const lane = async () => {
    while (ready().length) {
      signal.throwIfAborted();
      const [next] = ready().sort((a, b) => a.milliseconds - b.milliseconds || isSearch(a) - isSearch(b));
      await next.playMore(request, limits, signal);
    }
  };
  await Promise.all(Array.from({ length: LANES }, lane));
}
