// What works alike on every page: forms, dialogs, parts that load on demand, and keys.

import { call, secret, SIGNED_OUT } from "./api.js";
import { $, $$, hideProblem, parse, problemBox, showDeadEnd, showProblem, writingEnded } from "./dom.js";
import { discardDrafts } from "./drafts.js";

export async function reportingProblems(work) {
  try {
    await work();
  } catch (error) {
    if (!error.problem) throw error;
    showProblem(error.problem);
  }
}

/** The fields that were filled in, with a ticked box as `true`. Pasting often brings a stray space. */
function filledIn(form) {
  const valueOf = (field) => ({ checkbox: field.checked, text: field.value.trim() })[field.type] ?? field.value;
  return Object.fromEntries($$("[name]", form).filter(valueOf).map((field) => [field.name, valueOf(field)]));
}

/**
 * Handles the forms whose `data-action` is `name`, each with one request at a time.
 * The handler's `signal` is aborted if the person closes the form's dialog meanwhile.
 */
export function onSubmit(name, handler) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.dataset.action !== name) return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    hideProblem();
    const dialog = form.closest("dialog");
    const closing = new AbortController();
    dialog?.addEventListener("close", () => closing.abort(), { once: true });
    await reportingProblems(async () => {
      await handler({ form, button: event.submitter, values: filledIn(form), signal: closing.signal });
      if (!dialog || closing.signal.aborted) return;
      dialog.close();
      // The Back button can bring this page back as it is now.
      form.reset();
    });
    form.ariaBusy = null;
  });
}

/** Fills a part of the page from its `data-load`, or says there why that failed. */
export async function load(part) {
  const answer = call("GET", part.dataset.load, { read: "text" });
  const content = await answer.then(parse, ({ problem }) => problemBox(problem));
  await writingEnded(part);
  $(".loaded", part).replaceChildren(content);
}

document.addEventListener(
  "toggle",
  ({ target }) => target.open && target.dataset.load && !$(".loaded > :not(.problem)", target) && load(target),
  { capture: true },
);

document.addEventListener("reconnected", () => {
  for (const box of $$(".loaded > .outage")) load(box.closest("[data-load]"));
});

document.addEventListener("close", hideProblem, { capture: true });

// The second click of a double click would land, unread, on whatever took the first button's place.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

document.addEventListener("click", ({ target }) => {
  const { opens, closes, fills } = target.dataset;
  if (opens) $(`#${opens}`).showModal();
  if (closes !== undefined) target.closest("dialog").close();
  if (fills) $(`#${fills}`).value = target.value;
});

$("#sign-out").addEventListener("click", () => {
  secret.replace(null);
  sessionStorage.clear();
  discardDrafts();
  showDeadEnd(SIGNED_OUT);
});

export function moveAmongRows(step) {
  const rows = $$("[data-row]");
  // The focus may be on one of a row's buttons.
  const current = rows.findIndex((row) => (row.closest(".item, .row") ?? row).contains(document.activeElement));
  rows[Math.max(current + step, 0)]?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("dialog[open]")) return;
  if (key === "Escape") {
    hideProblem();
    target.blur();
  }
  if (target.matches("input, textarea, select")) return;
  if (key === "j" || key === "k") return moveAmongRows(key === "j" ? 1 : -1);
  const control = $$("[data-shortcut]").find((element) => element.dataset.shortcut === key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("a, button")) control.click();
  else control.focus();
});
