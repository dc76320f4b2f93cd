// Asks the server, which knows every rule.

import { withProgress } from "./notices.js";

// The server answered with an error. In a refusal, the request was at fault.
export class Failure extends Error {}
export class Refusal extends Failure {}

let lostListener;

export function onLostServer(notify) {
  lostListener = notify;
}

async function post(name, request, signal) {
  const headers = { "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${name}`, { method: "POST", headers, body: JSON.stringify(request), signal });
  } catch {
    signal?.throwIfAborted();
    lostListener();
    throw new Error("The server does not answer. Start mousehive ui again, and this page will carry on.");
  }
  if (response.status === 413) throw new Refusal("That is more than the server takes in one request.");
  if (response.headers.get("Content-Type") !== "application/json") throw new Error(await response.text());
  const answer = await response.json();
  signal?.throwIfAborted();
  if (!response.ok) throw new (response.status === 400 ? Refusal : Failure)(answer.error);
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
