// The forms that make a session: a new one, and a fork.

import { call, postOnce } from "./api.js";
import { onSubmit } from "./controls.js";
import { $ } from "./dom.js";
import { Outbox } from "./outbox.js";

/** The request that made the session cannot be called back, so cancelling removes what it made. */
async function openUnlessCancelled(sessionId, signal) {
  if (signal.aborted) await call("DELETE", `/v1/sessions/${sessionId}`, { read: "text" });
  else location.assign(`/sessions/${sessionId}`);
}

// A clone can take minutes, and its first message is not sent before it is made.
let unsent = false;
addEventListener("beforeunload", (event) => unsent && $("#new-session").open && event.preventDefault());

onSubmit("create", async ({ values: { input = "", ...options }, signal }) => {
  const hasMessage = input.trim() !== "";
  unsent = hasMessage;
  const { id } = await postOnce("/v1/sessions", options).finally(() => (unsent = false));
  if (hasMessage && !signal.aborted) {
    const outbox = new Outbox(id);
    outbox.put(input);
    // The session's page tries a refused message again, says why it fails, and offers it to correct.
    await outbox.deliver().catch(() => {});
  }
  await openUnlessCancelled(id, signal);
});

onSubmit("fork", async ({ form, values, signal }) => {
  const { id } = await postOnce(`/v1/sessions/${form.dataset.session}/fork`, values);
  await openUnlessCancelled(id, signal);
});
