// Each policy's win rate on the drawing, which sharpens as games come in.

import { link, setupOf } from "./address.js";
import { find, html, percent, sleep } from "./dom.js";
import { Refusal, ask } from "./server.js";

const SETTLE_MILLISECONDS = 300;

class Rate {
  games = 0;
  milliseconds = 0;
  #meter = html("div", { class: "meter" }, html("i"), html("u"));
  #figure = html("b");
  #note = html("small", {}, "waiting");

  constructor(policy, fields) {
    this.policy = policy;
    const href = link({ ...fields, mode: "watch", policy, versus: "", turn: "" });
    this.element = html("li", {}, html("a", { href, title: `Watch ${policy}` }, policy), this.#meter, this.#figure, this.#note);
  }

  async playMore(request, { rated_block: block, rated_games: most }, signal) {
    const began = performance.now();
    if (!this.games) this.#note.replaceChildren(html("span", { class: "spinner" }), " starting");
    try {
      this.#show(await ask("rate", { ...request, policy: this.policy, games: this.games + block }, { signal }));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.games = most;
      this.element.classList.add("refused");
      this.#note.textContent = error.message;
    }
    // The first block's time is mostly compiling.
    this.milliseconds += this.games > block ? performance.now() - began : 1;
  }

  #show({ games, wins, interval: [low, high] }) {
    this.games = games;
    for (const [name, share] of Object.entries({ share: wins / games, low, high })) this.#meter.style.setProperty(`--${name}`, share);
    this.#meter.title = `${percent(low)} to ${percent(high)}`;
    this.#figure.textContent = percent(wins / games);
    this.#note.textContent = `${wins} of ${games}`;
  }
}

// `fields` are those of an address that plays on the drawing.
export async function showRates(fields, policies, limits, signal) {
  const request = { setup: setupOf(fields), seed: fields.seed };
  const rates = policies.map((policy) => new Rate(policy, fields));
  find("#rates").replaceChildren(...rates.map((rate) => rate.element));
  await sleep(SETTLE_MILLISECONDS); // another stroke may follow
  // Searches are the slowest to start. After that, the policy that has had the least time goes next.
  const unfinished = () => rates.filter((rate) => rate.games < limits.rated_games);
  const isSearch = (rate) => rate.policy.endsWith("+search");
  while (unfinished().length) {
    signal.throwIfAborted();
    const [next] = unfinished().sort((a, b) => a.milliseconds - b.milliseconds || isSearch(a) - isSearch(b));
    await next.playMore(request, limits, signal);
  }
}
