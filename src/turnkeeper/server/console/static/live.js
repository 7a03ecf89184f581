// Keeps a page current by asking for what follows its cursor. The server remembers nothing about
// the page, so a restart is only a request that has to be made again.

import { call, Refusal, secret, SIGNED_OUT, sleep } from "./api.js";
import { $, patch, pointerReleased, showDeadEnd, showProblem, showTimes } from "./dom.js";

// A browser gives all tabs of a host six connections. Only this many may hold one open.
const WAITING_SLOTS = 3;
const PAUSE_MS = { offline: 1000, failed: 5000, hidden: 3000, withoutSlot: 1000 };
const PATIENCE_MS = 30_000;

/** Runs `work`, telling it whether it has a slot. Locks exist only on HTTPS and on loopback. */
async function withSlot(work, slot = 0) {
  if (document.hidden || !navigator.locks || slot === WAITING_SLOTS) return work(false);
  return navigator.locks.request(`waiting-${slot}`, { ifAvailable: true }, (lock) =>
    lock ? work(true) : withSlot(work, slot + 1),
  );
}

function show({ title, waiting, needs_you, regions }) {
  const icon = `/static/${needs_you ? "icon-waiting" : "icon"}.svg`;
  if (!$("#icon").href.endsWith(icon)) $("#icon").href = icon;
  document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Turnkeeper`;
  Object.assign($("#waiting"), { hidden: !waiting, textContent: waiting });
  for (const [name, html] of Object.entries(regions)) patch($(`[data-region=${name}]`), html);
}

function giveUp(problem) {
  showDeadEnd(problem.status === 401 ? SIGNED_OUT : problem);
  secret.onChange(() => secret.get() && location.reload());
}

function showOnline() {
  if ($("#offline").hidden) return;
  $("#offline").hidden = true;
  document.dispatchEvent(new Event("reconnected"));
}

export class Live {
  #cursor = null;
  #round = new AbortController();

  /** `path` is under /v1/console. `onView` also learns whether the view was asked for with no cursor. */
  constructor(path, onView = () => {}) {
    Object.assign(this, { path, onView });
    document.addEventListener("visibilitychange", () => this.refresh());
    secret.onChange(() => this.refresh());
    setInterval(showTimes, 20_000);
    this.#run();
  }

  /** Asks again at once. */
  refresh() {
    this.#round.abort();
  }

  /** Asks again as if the page had just been opened. */
  restart() {
    this.#cursor = null;
    this.refresh();
  }

  async #run() {
    for (let patient = false; ; patient = !this.#round.signal.aborted && $("#offline").hidden) {
      const { signal } = (this.#round = new AbortController());
      const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
      let pause = 0;
      try {
        pause = await withSlot((held) => this.#update(signal, held, patient));
        showOnline();
      } catch (error) {
        if (signal.aborted) continue;
        if (!error.problem) throw error;
        if (error.problem.status < 500) return giveUp(error.problem);
        if (!error.unreachable) showProblem(error.problem);
        $("#offline").hidden = false;
        pause = error.unreachable ? PAUSE_MS.offline : PAUSE_MS.failed;
      }
      await Promise.race([sleep(pause), aborted]);
    }
  }

  /** Resolves to the pause that should follow. */
  async #update(round, held, patient) {
    if (!secret.get()) throw new Refusal(SIGNED_OUT);
    const url = new URL(`/v1/console${this.path}`, location.origin);
    const fresh = this.#cursor === null;
    if (!fresh) url.searchParams.set("cursor", this.#cursor);
    if (held && patient) url.searchParams.set("wait", true);
    const view = await call("GET", url, { signal: AbortSignal.any([round, AbortSignal.timeout(PATIENCE_MS)]) });
    await pointerReleased();
    round.throwIfAborted();
    this.#cursor = view.cursor;
    show(view);
    this.onView(view, fresh);
    return Math.max(view.pause_ms, held ? 0 : document.hidden ? PAUSE_MS.hidden : PAUSE_MS.withoutSlot);
  }
}
