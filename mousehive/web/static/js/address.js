// The address holds all that the page shows, as text after its #.

export const MAZE_SETTINGS = ["maze_size", "cats", "moving_cheeses"];
const FIELDS = [
  "mode", "game", "rules", "board", ...MAZE_SETTINGS, "opponent", "policy", "versus", "hint", "seed", "index", "turn", "overlay",
  "moves", "draft", "drawing",
];
// Browsers refuse or ignore a page that rewrites its address many times a second, as a dragged slider would.
const WRITE_MILLISECONDS = 120;
// The state of each entry that the page has written. An entry without it is a link that someone followed.
const VISITED = "visited";

// For a change after which the turns so far mean nothing.
export const FROM_THE_START = { turn: "", moves: "", draft: "" };

let current = {}, listener, lastWrite = -Infinity, nextWrite = null;

export const address = () => current;
export const isNewLink = () => history.state !== VISITED;
export const blank = (names) => Object.fromEntries(names.map((name) => [name, ""]));
export const filled = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => String(value ?? "") !== ""));

export function link(changes) {
  const fields = filled({ ...blank(FIELDS), ...current, ...changes });
  return `#${new URLSearchParams(fields)}`.replaceAll("%2F", "/");
}

function read(hash) {
  const given = new URLSearchParams(hash.slice(1));
  current = Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""]));
}

function cancelWrite() {
  clearTimeout(nextWrite);
  nextWrite = null;
}

function write() {
  cancelWrite();
  lastWrite = performance.now();
  history.replaceState(VISITED, "", link());
}

// Changes the fields, but not yet the browser's address.
export const assume = (changes) => read(link(changes));

// Records what the page already shows.
export function record(changes) {
  assume(changes);
  const wait = lastWrite + WRITE_MILLISECONDS - performance.now();
  if (wait <= 0) write();
  else nextWrite ??= setTimeout(write, wait);
}

// Shows something else, from which the browser's Back returns.
export function go(changes) {
  if (nextWrite) write();
  assume(changes);
  history.pushState(VISITED, "", link());
  listener();
}

export function follow(show) {
  const arrive = () => {
    cancelWrite();
    read(location.hash);
    show();
  };
  listener = show;
  addEventListener("popstate", arrive);
  arrive();
}

// The game as the server takes it. A drawing has its own size and pieces.
export function setupOf(fields) {
  const names = ["game", "rules", "board", "opponent", ...(fields.board === "drawn" ? ["drawing"] : MAZE_SETTINGS)];
  return filled(Object.fromEntries(names.map((name) => [name, fields[name]])));
}

export const oneGameOf = (fields) => ({ setup: setupOf(fields), seed: fields.seed, index: fields.index });
