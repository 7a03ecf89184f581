// A session's message from when it is sent until the server answers. It outlasts the tab, and has
// its idempotency key with it, so the next page can send it again without doubling it.

import { chooseKey, postOnce } from "./api.js";
import { Draft } from "./drafts.js";

const STALE_MS = 10 * 60_000;

export class Outbox {
  constructor(sessionId) {
    this.sessionId = sessionId;
    this.slot = new Draft(`outbox.${sessionId}`);
  }

  /** The message's text, or "" if there is none. */
  get input() {
    return this.slot.value?.body.input ?? "";
  }

  /** Whether it has waited so long that its writer may no longer want it sent. */
  get isStale() {
    return Date.now() - this.slot.value?.time > STALE_MS;
  }

  put(input, { steer = false } = {}) {
    const path = `/v1/sessions/${this.sessionId}/${steer ? "steer" : "turns"}`;
    const body = steer ? { input } : { input, on_limit: "wait" };
    this.slot.value = { path, body, key: chooseKey(path, body), time: Date.now() };
  }

  /** A message that is refused stays, until `clear`. */
  async deliver() {
    const { path, body, key } = this.slot.value;
    await postOnce(path, body, key);
    this.clear();
  }

  clear() {
    this.slot.value = null;
  }
}
