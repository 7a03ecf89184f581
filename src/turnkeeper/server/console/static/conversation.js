// The conversation, as a stack of leaves: earlier ones are added above as the reader scrolls up,
// and what happens next is added below. server/console/conversation.py makes them.

import { call, sleep } from "./api.js";
import { $, $$, parse, pointerReleased, showTimes } from "./dom.js";
import { markProgress, markUndone, moveUnstarted } from "./marks.js";
import { keepingSelection } from "./selection.js";

const BLOCKS_PER_LEAF = 100;
// A page that only follows the end starts afresh after so many blocks, or when it has slept through
// so many events. The rest is a scroll away.
const MAX_FOLLOWED_BLOCKS = 2000;
const MAX_EVENTS_BEHIND = 2000;
const MAX_OUTPUT = 20_000;
const NEAR_END_PX = 16;
const NEAR_START_PX = 1500;
const SCROLLING_KEY = /^(Arrow|Page|Home|End| )/;

const [scroller, stack, earlier, latest] = ["#scroller", "#conversation", "#earlier", "#latest"].map((id) => $(id));

export class Conversation {
  #blocks = new Map();
  #following = true;
  #loading = false;
  #lastTop = 0;
  #formatting = new WeakSet();
  #runningTurn = null;

  constructor(sessionId) {
    this.sessionId = sessionId;
    scroller.addEventListener("scroll", () => this.#onScroll(), { passive: true });
    earlier.addEventListener("click", () => this.#loadEarlier());
    latest.addEventListener("click", () => this.follow());
    // What the reader unfolds must stay in view, and not be scrolled away as new content is.
    stack.addEventListener("click", ({ target }) => target.closest("summary") && this.#setFollowing(false));
    const resizes = new ResizeObserver(() => (this.#following ? this.follow() : this.#onScroll()));
    resizes.observe(stack);
    resizes.observe(scroller);
    // With the focus nowhere, as after Escape or an approval, these keys would scroll nothing.
    document.addEventListener("keydown", ({ key, target }) => {
      if (target === document.body && SCROLLING_KEY.test(key)) scroller.focus({ focusVisible: false });
    });
    this.#setFollowing(true);
  }

  shouldStartAfresh(eventsBehind) {
    return this.#following && (this.#blocks.size > MAX_FOLLOWED_BLOCKS || eventsBehind > MAX_EVENTS_BEHIND);
  }

  follow() {
    this.#setFollowing(true);
    scroller.scrollTop = scroller.scrollHeight;
    this.#lastTop = scroller.scrollTop;
  }

  /** A `fresh` leaf takes the place of all others. */
  append(html, { fresh, runningTurn }) {
    if (fresh) {
      this.#blocks.clear();
      stack.replaceChildren();
    }
    const last = stack.lastElementChild;
    const leaf = this.#join(html, (leaf) => stack.append(leaf), { isEarlier: false });
    if (last && last.childElementCount + leaf.childElementCount < BLOCKS_PER_LEAF) {
      last.append(...leaf.children);
      leaf.remove();
    } else if (last && !leaf.childElementCount) {
      leaf.remove();
    }
    this.#runningTurn = runningTurn;
    this.#settle();
  }

  /** Adds a leaf, and makes one block of any two that share a key. */
  #join(html, insert, { isEarlier }) {
    // A scroll's event comes a frame late, and following the end would undo that scroll.
    this.#noticeScroll();
    const leaf = parse(html).firstElementChild;
    showTimes(leaf);
    insert(leaf);
    // Backwards, so that a sub-agent's blocks are joined before the block that holds them.
    this.#redraw(() => {
      for (const block of $$(".block", leaf).reverse()) {
        const twin = this.#blocks.get(block.dataset.key);
        const joined = !twin ? block : isEarlier ? joinBlocks(block, twin) : joinBlocks(twin, block);
        this.#blocks.set(block.dataset.key, joined);
        if (twin && $("[data-slot]", joined)?.dataset.source) this.#format($("[data-slot]", joined));
      }
    });
    return leaf;
  }

  #redraw(change) {
    keepingSelection((key) => this.#blocks.get(key), change);
  }

  /** Has the server render an unfinished message, until what is shown is all that has come. */
  async #format(prose) {
    if (this.#formatting.has(prose)) return;
    this.#formatting.add(prose);
    for (let shown = ""; prose.isConnected && shown !== prose.dataset.source; ) {
      const text = prose.dataset.source;
      try {
        const html = await call("POST", "/v1/console/markdown", { body: { text }, read: "text" });
        await pointerReleased();
        this.#redraw(() => prose.replaceChildren(parse(html)));
        shown = text;
      } catch ({ problem }) {
        prose.textContent = text;
        if (!problem.retryable) break;
        await sleep(1000);
      }
      // The longer the message, the less often it is rendered again.
      await sleep(Math.min(text.length / 40, 2000));
    }
    this.#formatting.delete(prose);
  }

  #settle() {
    markProgress(stack, this.#runningTurn);
    markUndone(stack);
    moveUnstarted(stack);
    earlier.hidden = stack.firstElementChild.dataset.after === "0";
    if (this.#following) this.follow();
    if (scroller.scrollTop < NEAR_START_PX || mayLackMessageStart()) this.#loadEarlier();
  }

  #setFollowing(following) {
    this.#following = following;
    latest.hidden = following;
    scroller.classList.toggle("following", following);
  }

  #onScroll() {
    this.#noticeScroll();
    if (scroller.scrollTop < NEAR_START_PX) this.#loadEarlier();
  }

  #noticeScroll() {
    const top = scroller.scrollTop;
    const atEnd = scroller.scrollHeight - top - scroller.clientHeight < NEAR_END_PX;
    // Not while something that the reader unfolded is still to come.
    if (atEnd) this.#setFollowing(this.#following || !$("[open] > .loaded:empty", stack));
    // Content that grows moves the end away too, but only the reader moves up.
    else if (top < this.#lastTop) this.#setFollowing(false);
    this.#lastTop = top;
  }

  async #loadEarlier() {
    const first = stack.firstElementChild;
    if (this.#loading || earlier.hidden) return;
    this.#loading = true;
    const path = `/v1/console/sessions/${this.sessionId}/leaf?upto=${first.dataset.after}`;
    // If it fails, the next update of the page tries again.
    const html = await call("GET", path, { read: "text" }).catch(() => null);
    this.#loading = false;
    if (html === null || first !== stack.firstElementChild) return;
    const [top, fromEnd] = [scroller.scrollTop, scroller.scrollHeight - scroller.scrollTop];
    this.#join(html, (leaf) => stack.prepend(leaf), { isEarlier: true });
    // Setting it stops a scroll that is under way, so only if the browser has not kept the place itself.
    if (scroller.scrollTop === top) scroller.scrollTop = scroller.scrollHeight - fromEnd;
    this.#settle();
  }
}

/** Whether the latest unfinished message may begin in an earlier leaf. Without its start it reads wrong. */
function mayLackMessageStart() {
  const turn = $$(".prose[data-slot]", stack).at(-1)?.dataset.turn;
  const ofTurn = turn && `[data-turn="${CSS.escape(turn)}"]`;
  return ofTurn && $(`.prose${ofTurn}`, stack.firstElementChild) && !$(`.prompt${ofTurn}`, stack);
}

/** Leaves one block on the page in place of two, and returns it. */
function joinBlocks(before, after) {
  if ("moves" in after.dataset) {
    before.remove();
    return after;
  }
  if (!("continues" in after.dataset)) {
    if ($(":scope > [open]", before)) $(":scope > details", after)?.toggleAttribute("open", true);
    before.replaceWith(after);
    return after;
  }
  // A block that is complete has no slot.
  const [slot, more] = [$("[data-slot]", before), $("[data-slot]", after)];
  if (slot?.matches(".prose")) slot.dataset.source += more.dataset.source;
  else if (slot?.matches("pre")) slot.textContent = (slot.textContent + more.textContent).slice(-MAX_OUTPUT);
  else slot?.append(...more.children);
  after.remove();
  return before;
}
