// Loads the lines of a diff's files as they come near the screen.

import { load } from "./controls.js";
import { $, $$ } from "./dom.js";

const isEmpty = (file) => !$(".loaded > :not(.problem)", file);

const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target: file, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      nearby.unobserve(file);
      if (file.open && isEmpty(file)) load(file);
    }
  },
  { rootMargin: "100% 0px" },
);

export function loadWhenNear(root) {
  for (const file of $$(".file", root)) {
    // It keeps about the room that its lines will need, so that the page does not jump.
    file.style.setProperty("--lines", file.dataset.lines);
    if (isEmpty(file)) nearby.observe(file);
  }
}

// A `details` that arrives open reports that as a toggle, which would load every file at once.
addEventListener(
  "toggle",
  (event) => {
    const file = event.target;
    if (!file.matches?.(".file")) return;
    event.stopPropagation();
    if (!file.open || !isEmpty(file)) return;
    nearby.unobserve(file);
    nearby.observe(file);
  },
  { capture: true },
);
