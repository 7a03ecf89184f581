// A review's comments on lines. They are a draft until they are sent as one message.

import { $, $$ } from "./dom.js";
import { Draft } from "./drafts.js";

/** Where a row is: `side` is "old" for a removed line. Its code tells it from a later line of that number. */
function placeOf(row) {
  const [old, now, code] = row.cells;
  const removed = row.matches(".removed");
  return {
    path: row.closest(".file").dataset.path,
    side: removed ? "old" : "new",
    line: Number((removed ? old : now).dataset.number),
    code: code.textContent,
  };
}

const isAt = (comment, place) => Object.entries(place).every(([name, value]) => comment[name] === value);
const describe = ({ path, side, line }) => `${path}:${line}${side === "old" ? " (a removed line)" : ""}`;
const clone = (id) => $(id).content.firstElementChild.cloneNode(true);

export const LINES = "tr:is(.added, .removed, .context)";

export class Comments {
  #draft;
  #all = [];
  #editors = new WeakMap();

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Takes up the comments that were left for this recipient, in any tab. */
  open(recipient) {
    for (const editor of $$(".remark")) editor.remove();
    this.#draft = new Draft(`comments.${recipient}`);
    this.#all = this.#draft.value ?? [];
  }

  /** Those that say something, in the order of the files. */
  get written() {
    const written = this.#all.filter(({ text }) => text.trim());
    return written.sort((a, b) => a.path.localeCompare(b.path) || a.line - b.line);
  }

  /** Puts the cursor in the comment on this row, making one if need be. */
  edit(row) {
    const place = placeOf(row);
    const comment = this.#all.find((each) => isAt(each, place)) ?? { ...place, text: "" };
    if (!this.#all.includes(comment)) this.#all.push(comment);
    $("textarea", this.#show(comment, row)).focus();
  }

  /** Shows the comments on a file whose lines have just come. */
  showIn(file) {
    for (const comment of this.written.filter(({ path }) => path === file.dataset.path)) {
      const row = $$(LINES, file).find((each) => isAt(comment, placeOf(each)));
      if (row) this.#show(comment, row);
    }
  }

  /** Lists them all, also those whose lines have changed since. */
  listIn(list) {
    const items = this.written.map((comment) => {
      const item = clone("#listed-remark");
      $("b", item).textContent = describe(comment);
      $("p", item).textContent = comment.text;
      $("button", item).addEventListener("click", () => this.remove([comment]));
      return item;
    });
    list.replaceChildren(...items);
  }

  remove(comments) {
    for (const comment of comments) this.#editors.get(comment)?.remove();
    this.#all = this.#all.filter((each) => !comments.includes(each));
    this.#save();
  }

  #show(comment, row) {
    if (this.#editors.get(comment)?.isConnected) return this.#editors.get(comment);
    const editor = clone("#remark");
    const field = $("textarea", editor);
    const leave = (drop) => {
      focusLine(row);
      if (drop) this.remove([comment]);
    };
    field.value = comment.text;
    field.addEventListener("input", () => {
      comment.text = field.value;
      this.#save();
    });
    field.addEventListener("keydown", (event) => {
      const done = event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey));
      if (!done || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation();
      leave(!field.value.trim());
    });
    $("button", editor).addEventListener("click", () => leave(true));
    row.after(editor);
    this.#editors.set(comment, editor);
    return editor;
  }

  #save() {
    this.#draft.value = this.written;
    this.onChange();
  }
}

export function focusLine(row) {
  row.tabIndex = -1;
  row.focus();
}

const MAX_QUOTED = 300;

export function composeMessage(comments, overall = "") {
  const onLines = comments.map((comment) => `${describe(comment)}\n> ${comment.code.slice(0, MAX_QUOTED)}\n${comment.text.trim()}`);
  return ["I have reviewed your changes. Address each comment.", overall.trim(), ...onLines].filter(Boolean).join("\n\n");
}
