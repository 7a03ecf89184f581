// What works alike on every page: forms, dialogs, parts that load on demand, and keys.

import { call, secret } from "./api.js";
import { $, $$, hideProblem, parse, problemBox, showProblem } from "./dom.js";

async function reportingProblems(work) {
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

/** Handles the forms whose `data-action` is `name`, each with one request at a time. */
export function onSubmit(name, handler) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.dataset.action !== name) return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    hideProblem();
    await reportingProblems(async () => {
      await handler({ form, button: event.submitter, values: filledIn(form) });
      form.closest("dialog")?.close();
    });
    form.ariaBusy = null;
  });
}

/** Fills a part of the page from its `data-load`, or says there why that failed. */
export async function load(part) {
  const answer = call("GET", part.dataset.load, { read: "text" });
  $(".loaded", part).replaceChildren(await answer.then(parse, ({ problem }) => problemBox(problem)));
}

document.addEventListener(
  "toggle",
  ({ target }) => target.open && target.dataset.load && !$(".loaded > :not(.problem)", target) && load(target),
  { capture: true },
);

document.addEventListener("close", hideProblem, { capture: true });

document.addEventListener("click", ({ target }) => {
  const { opens, closes, fills } = target.dataset;
  if (opens) $(`#${opens}`).showModal();
  if (closes !== undefined) target.closest("dialog").close();
  if (fills) $(`#${fills}`).value = target.value;
});

$("#sign-out").addEventListener("click", () =>
  reportingProblems(async () => {
    await call("DELETE", "/v1/sign-ins/current", { read: "text" });
    secret.forget();
    sessionStorage.clear();
    location.assign("/");
  }),
);

export function moveAmongRows(step) {
  const rows = $$("[data-row]");
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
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
