// Asks the server, which knows every rule.

import { withProgress } from "./notices.js";

// The server understood, and the request was at fault.
export class Refusal extends Error {}

async function post(name, request, signal) {
  const headers = { "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(request), signal });
  } catch {
    signal?.throwIfAborted();
    throw new Error("The server does not answer. Start mousehive ui again: the address holds your game.");
  }
  if (response.status === 413) throw new Refusal("That is more than the server takes in one request.");
  if (response.headers.get("Content-Type") !== "application/json") throw new Error(await response.text());
  const answer = await response.json();
  signal?.throwIfAborted();
  if (!response.ok) throw new (response.status === 400 ? Refusal : Error)(answer.error);
  return answer;
}

// With a label, a slow answer shows progress.
export function ask(name, request, { signal, label } = {}) {
  const answer = post(name, request, signal);
  return label ? withProgress(label, answer) : answer;
}

// A job of which only the newest matters.
export class Latest {
  #controller = new AbortController();

  start() {
    this.stop();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  stop() {
    this.#controller.abort();
  }
}
