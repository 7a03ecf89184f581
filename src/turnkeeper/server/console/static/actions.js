// Forms that call the public API as their data attributes, or their button's, say:
//
//   method, path, body   The request. The form's fields are added to the body.
//   ask, warning         What a person must confirm first.
//   preview              The body's flag for a dry run, whose files are shown with that question.
//   forceable            A refusal's code. The person is then asked whether to force the request.
//   busy, done           What to say meanwhile, and afterwards if the answer has no `message`.
//   succeeded            The answer's field that is false if its `message` is bad news.
//   then                 The page to go to.

import { call, Refusal } from "./api.js";
import { onSubmit } from "./controls.js";
import { $, element } from "./dom.js";

const NEWS = "news";
const NEWS_MS = 8000;
const MAX_LISTED = 20;

const news = $("#news");
let newsTimer;

/** Says what has happened. With no text, it takes the last news away. */
export function announce(text = "", { lasting = false } = {}) {
  clearTimeout(newsTimer);
  news.textContent = text;
  if (!lasting) newsTimer = setTimeout(() => news.replaceChildren(), NEWS_MS);
}

announce(sessionStorage.getItem(NEWS) ?? "");
sessionStorage.removeItem(NEWS);

export const afterAction = (listener) => document.addEventListener("acted", listener);

/** Resolves to whether the person agreed. The focus starts on Cancel, so a second Enter does no harm. */
function confirm(button, question, warning, files = []) {
  const dialog = $("#confirm");
  const paths = files.slice(0, MAX_LISTED).map(({ path }) => path);
  if (files.length > MAX_LISTED) paths.push(`and ${files.length - MAX_LISTED} more`);
  $("h2", dialog).textContent = question;
  $("p", dialog).textContent = warning;
  $("ul", dialog).replaceChildren(...paths.map((path) => element("li", { textContent: path })));
  const yes = $("[value=yes]", dialog);
  yes.textContent = button.textContent;
  yes.className = button.matches(".danger") ? "danger" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

$("#confirm").addEventListener("click", ({ target }) => target.value === "yes" && $("#confirm").close("yes"));

async function send({ method, path }, body) {
  const text = await call(method, path, { body: method === "DELETE" ? undefined : body, read: "text" });
  return text ? JSON.parse(text) : {};
}

/** Resolves to the answer, or to null if the person backed out. */
async function perform(action, button, body) {
  const preview = action.preview && (await send(action, { ...body, [action.preview]: true }));
  if (preview?.files.length === 0) return preview;
  if (action.ask && !(await confirm(button, action.ask, action.warning, preview?.files))) return null;
  announce(action.busy, { lasting: true });
  try {
    return await send(action, body);
  } catch (error) {
    announce();
    // A refusal can change what the page should offer.
    document.dispatchEvent(new Event("acted"));
    if (error.problem.code !== action.forceable) throw error;
    const agreed = await confirm(button, `${button.textContent} it all the same?`, `${error.problem.detail} ${action.warning}`);
    return agreed ? send({ ...action, path: `${action.path}?force=true` }) : null;
  }
}

onSubmit("call", async ({ form, button, values }) => {
  const action = { ...form.dataset, ...button.dataset };
  const answer = await perform(action, button, { ...JSON.parse(action.body ?? "{}"), ...values });
  if (!answer) return;
  const message = answer.message ?? action.done ?? "";
  if (action.then) {
    sessionStorage.setItem(NEWS, message);
    return location.assign(action.then);
  }
  form.reset();
  document.dispatchEvent(new Event("acted"));
  const failed = answer[action.succeeded] === false;
  announce(failed ? "" : message);
  if (failed) throw new Refusal({ title: "That did not succeed", detail: message, hint: "The task's page has its attempts." });
});
