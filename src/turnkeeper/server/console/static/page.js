// A page that the server renders whole, and that scrolls as one.

import { afterAction } from "./actions.js";
import { $, $$ } from "./dom.js";
import { Live } from "./live.js";

const placeKey = () => `place.${location.pathname}${location.search}`;
const [{ type: arrival }] = performance.getEntriesByType("navigation");
let placeToRestore = arrival === "navigate" ? null : JSON.parse(sessionStorage.getItem(placeKey()));

/** A diff's files have no fixed heights, so there the place is told by the file nearest to the top. */
function readPlace() {
  const files = $$(".file[id]").map((file) => ({ id: file.id, top: file.getBoundingClientRect().top }));
  const [nearest] = files.sort((a, b) => Math.abs(a.top) - Math.abs(b.top));
  return { y: scrollY, ...nearest };
}

// The browser would restore it before the page has anything to scroll.
history.scrollRestoration = "manual";
addEventListener("pagehide", () => sessionStorage.setItem(placeKey(), JSON.stringify(placeToRestore ?? readPlace())));

export function restoreScroll() {
  const { y, id, top } = placeToRestore ?? {};
  placeToRestore = null;
  if (!y) return;
  const file = document.getElementById(id);
  if (!file) return scrollTo(0, y);
  scrollBy(0, file.getBoundingClientRect().top - top);
  $("summary", file).focus({ preventScroll: true });
}

/** Keeps the page current. Its view is at `path` under /v1/console. */
export function keepLive(onView = restoreScroll, path = location.pathname) {
  const live = new Live(path + location.search, onView);
  afterAction(() => live.refresh());
  return live;
}
