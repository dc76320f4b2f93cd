// The address holds all that the page shows, as text after its #.

const FIELDS = ["mode", "game", "rules", "board", "opponent", "policy", "versus", "seed", "index", "turn", "overlay", "moves", "draft", "drawing"];

// For a change after which the turns so far mean nothing.
export const FROM_THE_START = { turn: "", moves: "", draft: "" };

let current = {};
let listener, recordListener;

export const address = () => current;

export function link(changes) {
  const fields = { ...current, ...changes };
  const given = FIELDS.filter((name) => String(fields[name] ?? "") !== "");
  return `#${new URLSearchParams(given.map((name) => [name, fields[name]]))}`.replaceAll("%2F", "/");
}

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  current = Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""]));
}

// Records what the page already shows.
export function record(changes) {
  history.replaceState(null, "", link(changes));
  read();
  recordListener();
}

export function onRecord(notify) {
  recordListener = notify;
}

// Shows something else, from which the browser's Back returns.
export function go(changes) {
  history.pushState(null, "", link(changes));
  read();
  listener();
}

export function follow(show) {
  listener = show;
  addEventListener("hashchange", () => {
    read();
    show();
  });
  read();
  show();
}

export const drawingText = (drawing) => drawing.replaceAll("/", "\n");

// The game as the server takes it.
export function setupOf({ game, rules, board, drawing, opponent }) {
  return { game, rules, board, opponent, drawing: board === "drawn" ? drawingText(drawing) : "" };
}

export const oneGameOf = (fields) => ({ setup: setupOf(fields), seed: fields.seed, index: fields.index });

// A saved policy brings the rules that it was made under, as it does in a rollout.
export function choosing(policy, offered) {
  if (offered.own_rules.includes(policy)) return { policy, rules: policy, turn: "" };
  return { policy, rules: offered.own_rules.includes(current.rules) && !current.versus ? "" : current.rules, turn: "" };
}
