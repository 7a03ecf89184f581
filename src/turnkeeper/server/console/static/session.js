// A session's page: what a person can do there. Each action is a call to the public API.

import "./actions.js";
import { call } from "./api.js";
import { openComposer } from "./composer.js";
import { onSubmit } from "./controls.js";
import { Conversation } from "./conversation.js";
import { $, $$, element, showProblem, saveAs } from "./dom.js";
import { Live } from "./live.js";
import "./new-session.js";

let conversation;

const route = (path) => `/v1/sessions/${conversation.sessionId}/${path}`;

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
  $("#fork form").dataset.session = sessionId;
  openComposer(sessionId, {
    onSent() {
      conversation.follow();
      live.refresh();
    },
    onInterrupted: () => live.refresh(),
  });
}

/** Shows an action's result without waiting for the next update. */
function onAction(name, handler) {
  onSubmit(name, async (submission) => {
    await handler(submission);
    live.refresh();
  });
}

function answerOf(field) {
  if (field.multiple) return [...field.selectedOptions].map((option) => JSON.parse(option.value));
  try {
    return "json" in field.dataset ? JSON.parse(field.value) : field.value;
  } catch {
    // The server says what would have fitted.
    return field.value;
  }
}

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

// The dialog takes its words from the turn's own button, so a turn that ends meanwhile changes nothing.
$("#conversation").addEventListener("click", ({ target }) => {
  const changes = target.matches("[data-undo]") && target.closest(".turn-changes");
  if (!changes) return;
  $("#undo").replaceChildren($(`template[data-for=${target.textContent}]`, changes).content.cloneNode(true));
  $("#undo").showModal();
});

onAction("undo", async ({ form, button }) => {
  const body = { turn: form.dataset.turn, redo: button.value === "redo" };
  const { skipped } = await call("POST", route("undo"), { body });
  if (!skipped.length) return;
  const detail = skipped.map(({ path, reason }) => `${path}: ${reason}`).join("\n");
  const warn = () => showProblem({ title: "Some files were left alone", detail });
  // Closing a dialog dismisses the problem that is shown.
  if ($("#undo").open) $("#undo").addEventListener("close", warn, { once: true });
  else warn();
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

onSubmit("handoff", async ({ values, signal }) => {
  const handoff = await makeHandoff(values);
  if (signal.aborted) return;
  saveAs(`${$("h1").textContent}.handoff.zip`, handoff);
  suspects.hidden = true;
});
