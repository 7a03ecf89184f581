// What a block shows of later events, which the leaf that holds it knew nothing of.

import { $, $$ } from "./dom.js";

/** Says of each tool call with no result whether it runs, waits, or outlived its turn. */
export function markProgress(stack, runningTurn) {
  const held = $$(".approval").map((approval) => approval.dataset.item);
  const endings = new Map($$(".ending", stack).map(({ dataset }) => [dataset.turn, dataset.status]));
  const stateOf = ({ item, turn }) => {
    if (held.includes(item)) return "waiting";
    if (turn === runningTurn) return "running";
    // A command in the background can outlast a turn that completed.
    return { completed: "no result yet", interrupted: "interrupted" }[endings.get(turn)] ?? "no result";
  };
  for (const mark of $$(".progress", stack)) mark.dataset.state = stateOf(mark.dataset);
}

export function markUndone(stack) {
  const undone = new Map($$("[data-rewrites]", stack).map(({ dataset }) => [dataset.rewrites, !("redone" in dataset)]));
  for (const changes of $$(".turn-changes", stack)) {
    if (!undone.has(changes.dataset.turn)) continue;
    const isUndone = changes.classList.toggle("undone", undone.get(changes.dataset.turn));
    $("[data-undo]", changes).textContent = isUndone ? "Redo" : "Undo";
  }
}

/** Keeps a message that was cancelled in the queue below the turn that ran at the time. */
export function moveUnstarted(stack) {
  const unstarted = new Set($$("[data-unstarted]", stack).map((ending) => ending.parentElement));
  if (!unstarted.size) return;
  let turn;
  let cancelled = [];
  for (const block of $$(".leaf > .block", stack)) {
    if (unstarted.has(block)) {
      cancelled.push(block);
    } else if (turn && block.dataset.turn === turn) {
      block.after(...cancelled);
    } else if ($(":scope > .prompt[data-turn]", block) || !turn) {
      turn = block.dataset.turn;
      cancelled = [];
    }
  }
}
