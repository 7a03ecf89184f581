// The list of sessions.

import { moveAmongRows } from "./controls.js";
import { $ } from "./dom.js";
import "./new-session.js";
import { keepLive, restoreScroll } from "./page.js";

const search = $("#search");
// Set while the rows are not yet those of what was typed.
let searching = null;

const live = keepLive(() => {
  restoreScroll();
  if (searching?.entered) moveAmongRows(1);
  searching = null;
}, "/overview");

search.value = new URLSearchParams(location.search).get("q") ?? "";
search.addEventListener("input", () => {
  const url = new URL(location);
  url.searchParams.delete("page");
  if (search.value) url.searchParams.set("q", search.value);
  else url.searchParams.delete("q");
  history.replaceState(null, "", url);
  live.path = `/overview${url.search}`;
  searching = { entered: false };
  live.restart();
});
search.addEventListener("keydown", (event) => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  if (searching) searching.entered = true;
  else moveAmongRows(1);
});
