// Trades the link's one-time code for this browser's secret.

import { call, secret } from "./api.js";
import { showDeadEnd } from "./dom.js";

const query = new URLSearchParams(location.search);

/** Anyone can edit a link, so a `next` that leads off this site is ignored. */
function destination() {
  const next = query.get("next") ?? "/";
  const url = URL.canParse(next, location.origin) && new URL(next, location.origin);
  return next.startsWith("/") && url.origin === location.origin ? url.href : "/";
}

try {
  await secret.replace((await call("POST", "/sign-in", { body: { code: query.get("code") ?? "" } })).secret);
  location.replace(destination());
} catch ({ problem }) {
  // A browser that is signed in already loses nothing by a spent link.
  if (secret.get()) location.replace(destination());
  else showDeadEnd({ ...problem, title: "This link did not sign you in" });
}
