// A session's page: what a person can do there. Each action is a call to the public API.

import { call, postOnce } from "./api.js";
import { onSubmit } from "./controls.js";
import { Conversation } from "./conversation.js";
import { $, $$, element } from "./dom.js";
import { Live } from "./live.js";

const composer = $("#composer");
const message = $("textarea", composer);
let conversation;

const route = (path) => `/v1/sessions/${conversation.sessionId}/${path}`;
const draftKey = () => `draft.${conversation.sessionId}`;
const keepDraft = () => sessionStorage.setItem(draftKey(), message.value);

const live = new Live(location.pathname, (view, fresh) => {
  if (!conversation) open(view.session_id);
  conversation.append(view.leaf, { fresh, runningTurn: view.running_turn });
  if (!fresh && conversation.shouldStartAfresh(view.behind)) live.restart();
  else if (view.behind) live.refresh();
});

function open(sessionId) {
  conversation = new Conversation(sessionId);
  // From here on by id: a name can pass to another session.
  live.path = `/sessions/${sessionId}`;
  const first = sessionStorage.getItem(`first.${sessionId}`);
  sessionStorage.removeItem(`first.${sessionId}`);
  message.value ||= first ?? sessionStorage.getItem(draftKey()) ?? "";
  message.addEventListener("input", keepDraft);
  keepDraft();
  if (first) press("send");
}

/** With no turn to steer, a steer is sent as a turn. */
function press(value) {
  const button = $(`button[value=${value}]`, composer) ?? $("button[value=send]", composer);
  if (button && !button.disabled) composer.requestSubmit(button);
}

/** Shows an action's result without waiting for the next update. */
function onAction(name, handler) {
  onSubmit(name, async (submission) => {
    await handler(submission);
    live.refresh();
  });
}

message.addEventListener("keydown", (event) => {
  // A touch keyboard has no Shift+Enter, so there Enter is a new line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  press(event.altKey ? "steer" : "send");
});

onAction("send", async ({ button, values: { input } }) => {
  if (button.value === "interrupt") return call("POST", route(`interrupt?turn=${button.dataset.turn}`));
  if (button.value === "steer") await postOnce(route("steer"), { input });
  else await postOnce(route("turns"), { input, on_limit: "wait" });
  // What was typed meanwhile stays.
  if (message.value.startsWith(input)) message.value = message.value.slice(input.length);
  keepDraft();
  conversation.follow();
});

function answerOf(field) {
  if (field.multiple) return [...field.selectedOptions].map((option) => JSON.parse(option.value));
  try {
    return "json" in field.dataset ? JSON.parse(field.value) : field.value;
  } catch {
    // The server says what would have fitted.
    return field.value;
  }
}

// The second click of a double click could land on the next approval, unread.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".approval button")) event.preventDefault();
});

onAction("verdict", ({ form, button }) => {
  const given = $$("[data-answer]", form).filter((field) => field.value);
  const answers = Object.fromEntries(given.map((field) => [field.dataset.answer, answerOf(field)]));
  const approval = { decision: "approve", scope: button.value, answers };
  const denial = { decision: "deny", reason: form.querySelector("[data-reason]")?.value || null };
  const verdict = button.value === "deny" ? denial : approval;
  return call("POST", route(`approvals/${form.dataset.key}`), { body: { ...verdict, by: "console" } });
});

onAction("queued", ({ form: { dataset }, button }) =>
  call("POST", route(button.value === "release" ? `release?turn=${dataset.turn}` : `turns/${dataset.turn}/cancel`)),
);

onAction("undo", () => call("POST", route("undo"), { body: {} }));

onSubmit("fork", async ({ values }) => {
  location.assign(`/sessions/${(await postOnce(route("fork"), values)).id}`);
});

const suspects = $("#suspects");

async function makeHandoff({ suspect, ...words }) {
  const body = suspect ? { ...words, [suspect]: $$("li", suspects).map((item) => item.textContent) } : words;
  try {
    return await call("POST", route("handoff"), { body, read: "blob" });
  } catch (error) {
    if (error.problem.code !== "handoff_secret") throw error;
    const paths = [...(body[suspect] ?? []), ...error.problem.context.paths];
    $("ul", suspects).replaceChildren(...paths.map((path) => element("li", { textContent: path })));
    suspects.hidden = false;
    throw error;
  }
}

onSubmit("handoff", async ({ values }) => {
  const href = URL.createObjectURL(await makeHandoff(values));
  element("a", { href, download: `${$("h1").textContent}.handoff.zip` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
