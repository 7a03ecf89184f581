// Keeps a selection in text that is drawn again as it streams.

import { $ } from "./dom.js";

const REDRAWN = ".prose, .streaming";

/** Returns a function that finds the same place in the text, even once its nodes have been replaced. */
function remember(node, offset, findBlock) {
  const text = (node instanceof Element ? node : node.parentElement)?.closest(REDRAWN);
  const key = text?.closest(".block")?.dataset.key;
  if (!key) return () => [node, offset];
  const before = new Range();
  before.setStart(text, 0);
  before.setEnd(node, offset);
  const characters = before.toString().length;
  return () => findCharacter($(REDRAWN, findBlock(key)), characters);
}

function findCharacter(text, characters) {
  const nodes = text && document.createNodeIterator(text, NodeFilter.SHOW_TEXT);
  for (let node; (node = nodes?.nextNode()); characters -= node.length) {
    if (characters <= node.length) return [node, characters];
  }
  return text && [text, text.childNodes.length];
}

/** Runs `redraw`. `findBlock` gives the block that has a key, as it is afterwards. */
export function keepingSelection(findBlock, redraw) {
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  if (selection.isCollapsed) return redraw();
  const ends = [remember(anchorNode, anchorOffset, findBlock), remember(focusNode, focusOffset, findBlock)];
  redraw();
  if (anchorNode.isConnected && focusNode.isConnected) return;
  const [anchor, focus] = ends.map((find) => find());
  if (anchor && focus) selection.setBaseAndExtent(...anchor, ...focus);
}
