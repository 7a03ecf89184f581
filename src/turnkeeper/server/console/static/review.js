// The review of a diff: its tree, its lines by mouse and by keyboard, and sending the comments.

import { announce } from "./actions.js";
import { call, postOnce, Refusal } from "./api.js";
import { Comments, composeMessage, focusLine, LINES } from "./comments.js";
import { load, onSubmit } from "./controls.js";
import { loadWhenNear } from "./diff.js";
import { $, $$, parse, problemBox, writingEnded } from "./dom.js";
import { Draft, onDraftChange } from "./drafts.js";
import { keepLive, restoreScroll } from "./page.js";

const diff = $("#diff");
const narrow = matchMedia("(max-width: 900px)");
const comments = new Comments(showComments);

function showComments() {
  const { written } = comments;
  const button = $("#send-comments");
  button.textContent = written.length ? `Send ${written.length} comment${written.length > 1 ? "s" : ""}` : "Comment";
  button.classList.toggle("primary", written.length > 0);
  button.hidden = !$("#comments [value=send]");
  comments.listIn($("#remarks"));
  const paths = new Set(written.map(({ path }) => path));
  for (const link of $$(".tree .commented")) link.classList.remove("commented");
  for (const file of paths.size ? $$(".file") : []) {
    if (paths.has(file.dataset.path)) $(`.tree [href="#${file.id}"]`).classList.add("commented");
  }
}

function placeComments() {
  // Signing out takes the page away.
  if (!diff.isConnected) return;
  for (const lines of $$(".file table")) comments.showIn(lines.closest(".file"));
  showComments();
}

let recipient;
const overallField = $("[name=overall]");
const overallDraft = () => new Draft(`overall.${recipient}`);
overallField.addEventListener("input", () => (overallDraft().value = overallField.value));

function openDrafts() {
  comments.open(recipient);
  overallField.value = overallDraft().value ?? "";
  placeComments();
}

onDraftChange(openDrafts);

// A comment needs its recipient, so the diff is not shown before the first view.
let onFirstView;
const hasView = new Promise((resolve) => (onFirstView = resolve));
let loads = 0;

/** Leaves the page as it is if the diff is the same. */
async function loadDiff() {
  const mine = ++loads;
  const answer = call("GET", `/v1/console${location.pathname}/diff${location.search}`, { read: "text" });
  const fresh = await answer.then(parse, ({ problem }) => problemBox(problem));
  const version = $(".review", fresh)?.dataset.version;
  await hasView;
  await writingEnded(diff);
  if (mine !== loads || (version && version === $(".review", diff)?.dataset.version)) return;
  $(".tree", fresh)?.toggleAttribute("open", !narrow.matches);
  diff.replaceChildren(fresh);
  loadWhenNear(diff);
  placeComments();
  restoreScroll();
}

new MutationObserver((changes) => {
  for (const { target } of changes) if (target.matches(".file > .loaded")) comments.showIn(target.parentElement);
}).observe(diff, { childList: true, subtree: true });

let revision;
loadDiff();
document.addEventListener("reconnected", loadDiff);
const live = keepLive((view) => {
  if (revision !== undefined && revision !== view.revision) loadDiff();
  revision = view.revision;
  if (recipient !== view.recipient) {
    recipient = view.recipient;
    openDrafts();
    onFirstView();
  }
  $("#send-comments").hidden = !$("#comments [value=send]");
});

function showWhole(file) {
  if (!file.dataset.load.endsWith("&whole=true")) file.dataset.load += "&whole=true";
  return load(file);
}

diff.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest(".tree a");
  if (link) {
    event.preventDefault();
    const file = $(link.hash);
    if (narrow.matches) $(".tree").open = false;
    file.open = true;
    file.scrollIntoView();
    $("summary", file).focus({ preventScroll: true });
  } else if (target.closest(".hunk")) showWhole(target.closest(".file"));
  else if (target.matches(`${LINES} > [data-number]`)) comments.edit(target.parentElement);
});

diff.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!target.matches(`.file > summary, ${LINES}`) || event.ctrlKey || event.metaKey || event.altKey) return;
  const file = target.closest(".file");
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (step) {
    const stops = $$(`.file > summary, .file[open] ${LINES}`);
    const next = stops[stops.indexOf(target) + step];
    if (next?.matches("tr")) focusLine(next);
    else next?.focus();
  } else if (key === "x") {
    $("summary", file).focus();
    showWhole(file);
  } else if (target.matches("tr") && (key === "c" || key === "Enter")) comments.edit(target);
  else {
    // These keys go on from the file that has the focus.
    if (key === "j" || key === "k") $("summary", file).focus({ preventScroll: true });
    return;
  }
  event.preventDefault();
});

onSubmit("send-comments", async ({ form, button, values: { overall } }) => {
  const { written } = comments;
  if (!written.length && !overall?.trim()) {
    throw new Refusal({ title: "Nothing to send", detail: "The review is empty.", hint: "Write something here, or click a line's number." });
  }
  const { path, body = "{}" } = button.dataset;
  await postOnce(path, { ...JSON.parse(body), input: composeMessage(written, overall) });
  comments.remove(written);
  overallDraft().value = null;
  form.reset();
  announce("Your review has gone to the agent.");
  live.refresh();
});
