// What surrounds every page: who is signed in, menus, and the dialog that a link names.

import { call, sleep } from "./api.js";
import { $, $$ } from "./dom.js";

const dialog = document.getElementById(location.hash.slice(1));
if (dialog?.showModal) {
  history.replaceState(null, "", location.pathname + location.search);
  dialog.showModal();
}

function closeMenus({ key, target, type }) {
  if (type === "keydown" && key !== "Escape") return;
  for (const menu of $$(".menu[open]")) if (key || !menu.contains(target)) menu.open = false;
}
document.addEventListener("click", closeMenus);
document.addEventListener("keydown", closeMenus);

async function showCaller() {
  try {
    const { name, admin } = await call("GET", "/v1/caller");
    $("#caller").textContent = `${name ?? "Server"} · ${admin ? "admin" : "member"}`;
    document.body.classList.toggle("member", !admin);
    // Removed rather than left hidden, so that their keys do nothing either.
    for (const part of $$("[data-admin-only]")) admin ? (part.hidden = false) : part.remove();
  } catch (error) {
    // The page itself says what is wrong.
    if (error.problem.status >= 500) sleep(1000).then(showCaller);
  }
}

showCaller();
