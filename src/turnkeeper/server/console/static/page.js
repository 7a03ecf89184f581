// A page that the server renders whole, and that scrolls as one.

import { afterAction } from "./actions.js";
import { Live } from "./live.js";

const scrollKey = () => `scroll.${location.pathname}${location.search}`;
const [{ type: arrival }] = performance.getEntriesByType("navigation");
// The browser would restore it before the page has anything to scroll.
let scrollToRestore = arrival === "navigate" ? 0 : Number(sessionStorage.getItem(scrollKey()));
history.scrollRestoration = "manual";
addEventListener("pagehide", () => sessionStorage.setItem(scrollKey(), scrollToRestore || scrollY));

export function restoreScroll() {
  if (scrollToRestore) scrollTo(0, scrollToRestore);
  scrollToRestore = 0;
}

/** Keeps the page current. Its view is at `path` under /v1/console. */
export function keepLive(onView = restoreScroll, path = location.pathname) {
  const live = new Live(path + location.search, onView);
  afterAction(() => live.refresh());
  return live;
}
