// A whole scene: the board, its bars and status, the legend, and how the game ended.

import { Board } from "./board.js";
import { capitalised, html, sleep } from "./dom.js";
import { colourOf, legendItems } from "./looks.js";

const LONGEST_SLIDE = 220;

// The scenes of a film, which holds each grid and piece once.
const scenesOf = ({ grids, pieces, scenes }) =>
  scenes.map((scene) => ({ ...scene, cells: grids[scene.cells], pieces: scene.pieces.map((index) => pieces[index]) }));

export const lastSceneOf = (film) => scenesOf(film).at(-1);

// Some games are won by an ending that does not sound like it.
export const endingOf = ({ won, ending }) => (won && !/^(won|win|victory)$/.test(ending) ? `won by ${ending}` : ending);

export class Stage {
  board = new Board();
  #status = html("div", { class: "status" });
  #bars = html("div", { class: "bars" });
  #banner = html("div", { class: "banner", hidden: true });
  #outcome = html("div", { class: "outcome", role: "status", hidden: true });
  #events = html("p", { class: "events", "aria-live": "polite" });
  #legendList = html("ul", { class: "legend", "aria-label": "Legend" });
  #legend = {};
  element = html("div", { class: "stage", tabindex: -1 },
    html("div", { class: "readout" }, this.#status, this.#bars, this.#outcome),
    html("div", { class: "frame" }, this.board.element, this.#banner),
    this.#events,
    this.#legendList);

  reset(legend, player) {
    this.#legend = legend;
    this.board.reset(legend, player);
    this.#bars.replaceChildren();
    this.#legendList.replaceChildren(...legendItems(legend), html("li", { class: "heat-key" }, html("i"), "what sways it"));
  }

  show(scene, milliseconds = LONGEST_SLIDE) {
    this.board.show(scene, milliseconds);
    this.#showStatus(scene);
    this.#showBars(scene.bars);
    this.#banner.textContent = scene.banner;
    this.#banner.hidden = !scene.banner;
  }

  #showStatus({ status }) {
    this.#status.replaceChildren(...status.map(([label, value]) => html("span", {}, `${label} `, html("b", {}, value))));
  }

  #showBars(bars) {
    if (this.#bars.children.length !== bars.length) {
      this.#bars.replaceChildren(...bars.map(() => html("div", {}, html("span"), html("div", { class: "meter" }, html("i")), html("b"))));
    }
    bars.forEach(({ look, label, value, maximum }, index) => {
      const [name, meter, figure] = this.#bars.children[index].children;
      name.textContent = label;
      figure.textContent = value;
      meter.style.setProperty("--share", Math.max(0, value) / (maximum || 1));
      meter.style.setProperty("--colour", colourOf(this.#legend[look]));
    });
  }

  async animate(film, framesPerSecond, signal) {
    const milliseconds = 1000 / framesPerSecond;
    for (const scene of scenesOf(film)) {
      signal.throwIfAborted();
      this.show(scene, Math.min(milliseconds, LONGEST_SLIDE));
      await sleep(Math.min(milliseconds, LONGEST_SLIDE));
    }
    signal.throwIfAborted();
  }

  // What happened in the last turn, and how the game ended if it has.
  showNews(events, outcome) {
    this.#events.textContent = events.join(" ");
    this.#outcome.hidden = !outcome;
    if (!outcome) return;
    this.#banner.hidden = true;
    this.#outcome.classList.toggle("won", outcome.won);
    this.#outcome.replaceChildren(html("b", {}, capitalised(endingOf(outcome))), ` in turn ${outcome.turns}, with a score of ${outcome.score.toLocaleString("en")}`);
  }
}
