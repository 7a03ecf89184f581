// A session's message from when it is sent until the server answers. It outlasts the page, and has
// its idempotency key with it, so the next page can send it again without doubling it.

import { chooseKey, postOnce } from "./api.js";

export class Outbox {
  constructor(sessionId) {
    this.sessionId = sessionId;
    this.slot = `outbox.${sessionId}`;
  }

  get #message() {
    return JSON.parse(sessionStorage.getItem(this.slot));
  }

  /** The message's text, or "" if there is none. */
  get input() {
    return this.#message?.body.input ?? "";
  }

  put(input, { steer = false } = {}) {
    const path = `/v1/sessions/${this.sessionId}/${steer ? "steer" : "turns"}`;
    const body = steer ? { input } : { input, on_limit: "wait" };
    sessionStorage.setItem(this.slot, JSON.stringify({ path, body, key: chooseKey(path, body) }));
  }

  /** A message that is refused stays, until `clear`. */
  async deliver() {
    const { path, body, key } = this.#message;
    await postOnce(path, body, key);
    this.clear();
  }

  clear() {
    sessionStorage.removeItem(this.slot);
  }
}
