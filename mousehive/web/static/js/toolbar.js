// The modes, and the choice of a game.

import { FROM_THE_START, address, go } from "./address.js";
import { capitalised, find, html, setChoices } from "./dom.js";

const field = (name) => find(`#toolbar [name=${name}]`);
let games;

function chooseGame(game) {
  const now = address();
  if (game === now.game) return;
  const keepsBoard = games[game].board === games[now.game].board;
  const mode = now.mode === "draw" && !games[game].board ? "watch" : now.mode;
  const cleared = { rules: "", opponent: "", policy: "", versus: "", ...(keepsBoard ? {} : { board: "", drawing: "" }) };
  go({ game, mode, ...cleared, ...FROM_THE_START });
}

export function buildToolbar(catalogue, modes) {
  games = catalogue.games;
  const button = (name, onclick) => html("button", { value: name, onclick }, capitalised(name));
  find("#modes").append(...modes.map((mode) => button(mode, () => go({ mode }))));
  find("#games").append(...Object.keys(games).map((game) => button(game, () => chooseGame(game))));
  find("#toolbar").addEventListener("change", ({ target }) => go({ [target.name]: target.value, ...FROM_THE_START }));
}

function offer(name, choices, chosen) {
  setChoices(field(name), choices, chosen);
  field(name).parentElement.hidden = choices.length < 2;
}

export function showToolbar() {
  const now = address(), game = games[now.game];
  for (const button of find("#modes").children) button.setAttribute("aria-pressed", button.value === now.mode);
  for (const button of find("#games").children) button.setAttribute("aria-pressed", button.value === now.game);
  find("#modes [value=draw]").disabled = !game.board;

  const ruleLabel = (rules) => [rules, game.own_rules.includes(rules) ? `as in ${rules}` : rules];
  const boards = [["", "default"], ...(now.drawing ? [["drawn", "my drawing"]] : []), ...game.generators];
  offer("rules", game.rules.map(ruleLabel), now.rules || game.rules[0]);
  offer("board", now.mode === "draw" ? [] : boards, now.board);
  offer("opponent", [["", "default"], ...game.opponents], now.opponent);
  field("seed").value = now.seed;
  field("index").value = now.index;
  field("index").parentElement.hidden = now.mode === "draw";
}
