// Puts the server's HTML, and problems, on the page.

import { sleep } from "./api.js";
import { ASK_AN_ADMIN, isForAdmins, rewordDetail, rewordHint } from "./wording.js";

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The content security policy lets markup in through this one door.
const views = globalThis.trustedTypes?.createPolicy("views", { createHTML: (html) => html });

/** Only for HTML that the server's templates made. */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = views ? views.createHTML(html) : html;
  for (const hint of $$(".hint[data-code]", template.content)) {
    hint.replaceChildren(...hintOf({ code: hint.dataset.code, hint: hint.textContent }));
  }
  return template.content;
}

/** A click or a selection is lost if what it began on is replaced, or moves, before it ends. */
export async function pointerReleased() {
  while ($("[data-region]:active, #conversation:active")) await sleep(50);
}

/** If a field is replaced while someone writes in it, their next letters are shortcuts. */
export async function writingEnded(part) {
  while ($$("textarea", part).includes(document.activeElement)) await sleep(50);
}

const sources = new WeakMap();

/** Changes only the children that differ, so focus, a selection and half-typed answers stay. */
export function patch(region, html) {
  if (sources.get(region) === html) return;
  sources.set(region, html);
  const focusedKey = $(":scope > :focus-within", region)?.dataset.key;
  const present = new Map([...region.children].map((child) => [sources.get(child), child]));
  const wanted = [...parse(html).children].map((child) => {
    const source = child.outerHTML;
    sources.set(child, source);
    const kept = present.get(source) ?? child;
    present.delete(source);
    return kept;
  });
  const staying = new Set(wanted);
  for (const child of [...region.children]) if (!staying.has(child)) child.remove();
  wanted.forEach((child, index) => {
    if (region.children[index] !== child) region.insertBefore(child, region.children[index] ?? null);
  });
  if (focusedKey && !region.contains(document.activeElement)) {
    const renewed = wanted.find((child) => child.dataset.key === focusedKey);
    (renewed && ($("[data-row]", renewed) ?? renewed))?.focus({ preventScroll: true });
  }
  showTimes(region);
}

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

export function showTimes(root = document) {
  for (const time of $$("time", root)) {
    const then = new Date(time.dateTime);
    const seconds = (Date.now() - then) / 1000;
    const [size, unit] = UNITS.find(([size]) => Math.abs(seconds) >= size) ?? [];
    const amount = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
    const text = !unit ? "just now" : seconds > 0 ? `${amount} ago` : `in ${amount}`;
    if (time.textContent !== text) time.textContent = text;
    time.title ||= then.toString();
  }
}

export function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Text between backticks is code, as in the catalogue's hints. */
function ticked(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", { textContent: part }) : part));
}

function hintOf({ code, hint = "" }) {
  const words = ticked(rewordHint(code, hint));
  if (!isForAdmins(hint)) return words;
  // Who is signed in may not be known yet, so the styles choose.
  const forAdmins = element("span", { className: "for-admins" });
  forAdmins.append(...words);
  return [forAdmins, element("span", { className: "for-members", textContent: ASK_AN_ADMIN })];
}

function fill(box, problem) {
  const words = { title: ticked(problem.title), detail: ticked(rewordDetail(problem.detail)), hint: hintOf(problem) };
  for (const field of $$("[data-field]", box)) field.replaceChildren(...words[field.dataset.field]);
  box.classList.toggle("outage", problem.status >= 500);
  box.hidden = false;
}

const toast = $("#toast");
$("button", toast).addEventListener("click", hideProblem);
document.addEventListener("reconnected", () => toast.matches(".outage") && hideProblem());

export function problemBox(problem) {
  const box = element("div", { className: "problem" });
  box.append(...$$("[data-field]", toast).map((field) => field.cloneNode()));
  fill(box, problem);
  return box;
}

export function showProblem(problem) {
  // Nothing outside an open dialog can be read or clicked.
  ($("dialog[open]") ?? document.body).append(toast);
  fill(toast, problem);
}

export function hideProblem() {
  toast.hidden = true;
}

/** In place of the page. */
export function showDeadEnd(problem) {
  $("main")?.remove();
  document.title = `${problem.title} · Turnkeeper`;
  document.body.classList.toggle("signed-out", problem.code === "unauthorized");
  fill($("#dead-end"), problem);
}
