// The field in which a person writes to the agent, and its buttons.

import { call } from "./api.js";
import { onSubmit, reportingProblems } from "./controls.js";
import { $ } from "./dom.js";
import { Draft } from "./drafts.js";
import { Outbox } from "./outbox.js";

const composer = $("#composer");
const message = $("textarea", composer);

/** With no turn to steer, a steer is sent as a turn. */
function press(value) {
  const button = $(`button[value=${value}]`, composer) ?? $("button[value=send]", composer);
  if (button && !button.disabled) composer.requestSubmit(button);
}

message.addEventListener("keydown", (event) => {
  // A touch keyboard has no Shift+Enter, so there Enter is a new line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  press(event.altKey ? "steer" : "send");
});

// Typing goes to the composer wherever the focus is. Only after Escape are letters shortcuts.
let escaped = false;
message.addEventListener("focus", () => (escaped = false));
document.addEventListener("pointerdown", () => (escaped = false));
// On the body, so that this comes before the document's shortcuts.
document.body.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (event.key === "Escape") escaped = true;
  if (escaped || !/^\S$/u.test(event.key) || event.target.matches("input, textarea, select")) return;
  event.stopPropagation();
  message.focus();
});

/** Takes up what the last page left: the draft, and a message that the server had not answered. */
export async function openComposer(sessionId, { onSent, onInterrupted }) {
  const outbox = new Outbox(sessionId);
  const draft = new Draft(`message.${sessionId}`);
  // A message stays in the field until the server has it, but is no part of the draft.
  let sending = "";
  const typedSince = () => message.value.slice(message.value.startsWith(sending) ? sending.length : 0);
  const keepDraft = () => (draft.value = typedSince());

  async function deliver(onRefused) {
    keepDraft();
    try {
      await outbox.deliver();
      if (sending) message.value = typedSince();
      onSent();
    } catch (error) {
      onRefused?.();
      throw error;
    } finally {
      outbox.clear();
      sending = "";
      keepDraft();
    }
  }

  if (outbox.isStale) {
    draft.value = outbox.input + (draft.value ?? "");
    outbox.clear();
  }
  message.value = (draft.value ?? "") + message.value;
  message.addEventListener("input", keepDraft);

  onSubmit("send", async ({ button, values: { input } }) => {
    if (button.value === "interrupt") {
      await call("POST", `/v1/sessions/${sessionId}/interrupt?turn=${button.dataset.turn}`);
      return onInterrupted();
    }
    outbox.put(input, { steer: button.value === "steer" });
    sending = input;
    await deliver();
  });

  const unanswered = outbox.input;
  if (!unanswered) return;
  composer.ariaBusy = "true";
  await reportingProblems(() => deliver(() => (message.value = unanswered + message.value)));
  composer.ariaBusy = null;
}
