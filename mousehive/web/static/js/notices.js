// The error message, and the sign that the server is at work.

import { find } from "./dom.js";

const QUIET_MILLISECONDS = 250, COMPILE_SECONDS = 2;
const message = find("#message"), progress = find("#progress");
const tasks = new Set();
let timer = null;

export function showError(error) {
  if (error.name === "AbortError") return;
  message.firstElementChild.textContent = error.message;
  message.hidden = false;
}

// Runs a handler, and shows what it throws.
export const guarded = (handler) => async (event) => {
  try {
    await handler(event);
  } catch (error) {
    showError(error);
  }
};

export function clearError() {
  message.hidden = true;
}

message.querySelector("button").addEventListener("click", clearError);

function showProgress() {
  const [oldest] = tasks;
  const waited = oldest ? performance.now() - oldest.began : 0;
  progress.hidden = waited < QUIET_MILLISECONDS;
  if (!oldest) {
    clearInterval(timer);
    timer = null;
    return;
  }
  const seconds = Math.floor(waited / 1000);
  const reason = seconds >= COMPILE_SECONDS ? ` ${seconds} s. The first time, this compiles.` : "";
  progress.lastElementChild.textContent = `${oldest.label}…${reason}`;
}

export async function withProgress(label, promise) {
  const task = { label, began: performance.now() };
  tasks.add(task);
  timer ??= setInterval(showProgress, QUIET_MILLISECONDS);
  try {
    return await promise;
  } finally {
    tasks.delete(task);
    showProgress();
  }
}
