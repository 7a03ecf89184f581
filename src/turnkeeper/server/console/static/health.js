// The health page. Checks and disk use are costly, so they are taken only when asked for.

import { load } from "./controls.js";
import { $, $$ } from "./dom.js";
import { Live } from "./live.js";

const again = $("#check-again");

async function check() {
  again.ariaDisabled = "true";
  for (const loaded of $$(".loaded")) loaded.replaceChildren();
  await Promise.all($$("[data-load]").map(load));
  again.ariaDisabled = null;
}

again.addEventListener("click", () => again.ariaDisabled || check());
new Live("/health", (_, fresh) => fresh && check());
