// A task's page. Each candidate's diff loads by itself, since it costs more than the rest.

import { load } from "./controls.js";
import { loadWhenNear } from "./diff.js";
import { $$ } from "./dom.js";
import { keepLive, restoreScroll } from "./page.js";

const begun = new WeakSet();

keepLive(() => {
  restoreScroll();
  for (const diff of $$("[data-commit]")) {
    if (!begun.has(diff)) load(diff).then(() => loadWhenNear(diff));
    begun.add(diff);
  }
});
