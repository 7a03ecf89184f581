// What a person has written and not yet sent. It outlasts the tab, until they sign out.

const PREFIX = "turnkeeper.draft.";

export class Draft {
  constructor(name) {
    this.key = PREFIX + name;
  }

  /** Null if there is none. */
  get value() {
    return JSON.parse(localStorage.getItem(this.key));
  }

  set value(value) {
    if (value === null || value.length === 0) localStorage.removeItem(this.key);
    else localStorage.setItem(this.key, JSON.stringify(value));
  }
}

/** Calls back when another tab may have changed a draft. */
export function onDraftChange(listener) {
  addEventListener("storage", ({ key }) => key?.startsWith(PREFIX) && listener());
  addEventListener("pageshow", ({ persisted }) => persisted && listener());
}

export function discardDrafts() {
  for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
}
