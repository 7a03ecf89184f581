"""A run of events as the blocks of a conversation.

Any run can be folded by itself, so a long session is read a leaf at a time, from its end. A block
that spans two leaves has the same key in both, and `static/conversation.js` joins its halves.
"""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Turn
from turnkeeper.formatting import to_diff_lines
from turnkeeper.runtime.context import Storage

# A leaf must be light enough for a browser to lay out between two frames of a scroll.
LEAF_WEIGHT = 4000
# So many lines of a patch are shown at once. Its other files load when they are unfolded.
PATCH_LINES = 120
FIRST_READ = 128

STREAMED = ("message.delta", "reasoning.delta", "tool.output", "tool.input")
# Shown from the session's state, or only in the timeline.
_UNSHOWN = (
    "turn.queued",
    "turn.held",
    "turn.released",
    "usage",
    "session.woke",
    "diff.updated",
    "agent.started",
)


@dataclass(eq=False)
class Block:
    """One item of a conversation, such as a message or a tool call, with its latest event."""

    key: str
    # The latest event that describes it whole; failing that, its first.
    event: Event
    streamed: list[str] = field(default_factory=list)
    # What a sub-agent did; None for any other block.
    children: list["Block"] | None = None
    # The answer to a request for approval.
    verdict: Event | None = None

    @property
    def continues(self) -> bool:
        """Whether it only adds to what an earlier leaf may hold."""
        return self.children is not None or self.event.type in (*STREAMED, "approval.resolved")

    @property
    def moves(self) -> bool:
        """Whether it belongs where it last changed, and not where it began."""
        return self.children is None and self.event.type == "plan.updated"


@dataclass(frozen=True)
class Leaf:
    """One page of a conversation: the events after one `seq`, up to and including another."""

    after: int
    upto: int
    blocks: list[Block]
    turns: dict[str, Turn]


def _key(event: Event) -> str | None:
    """Return the key of the block that shows an event, or None if none does."""
    scope = f"{event.turn_id}/{event.agent or ''}"
    item_key = f"{scope}/{event.type.partition('.')[0]}/{event.item_id}"
    if event.type in STREAMED:
        return item_key
    if event.type in _UNSHOWN or event.is_malformed:
        return None
    match payload := event.payload:
        # What a steer cut short was really said. Only an attempt that is made again gives way.
        case p.MessageAbandoned(reason="steer"):
            return None
        case p.Item():
            return item_key
        case p.ActionStarted() | p.ActionCompleted():
            return f"action/{payload.id}"
        case p.ApprovalRequested() | p.ApprovalResolved():
            return f"approval/{payload.id}"
        case p.PlanUpdated():
            return f"{scope}/plan"
    return str(event.seq)


def fold(events: Iterable[Event]) -> list[Block]:
    """Group events into the blocks of a conversation."""
    top: list[Block] = []
    known: dict[str, Block] = {}
    agents: dict[str, list[Block]] = {}

    def siblings(event: Event) -> list[Block]:
        if not (agent := event.agent):
            return top
        key = f"{event.turn_id}/{agent}"
        if key not in agents:
            agents[key] = []
            top.append(Block(key, event, children=agents[key]))
        return agents[key]

    for event in events:
        if (key := _key(event)) is None:
            continue
        if (block := known.get(key)) is None:
            block = known[key] = Block(key, event)
            siblings(event).append(block)
        elif block.moves:
            siblings(event).remove(block)
            siblings(event).append(block)
        if event.type in STREAMED:
            block.streamed.append(event.text)
        elif event.type == "approval.resolved":
            block.verdict = event
        else:
            block.event = event
            block.streamed = []
    return top


async def read_events_between(rt: Storage, session_id: str, after: int, upto: int) -> AsyncIterator[Event]:
    if after < upto:
        async for event in rt.journal.events(session_id, after):
            yield event
            if event.seq == upto:
                return


async def _read_backwards(rt: Storage, session_id: str, upto: int) -> AsyncIterator[Event]:
    """Yield events from the latest to the first.

    The journal reads only forwards, so this goes back in growing steps.
    """
    step = FIRST_READ
    while upto > 0:
        after = max(upto - step, 0)
        for event in reversed([event async for event in read_events_between(rt, session_id, after, upto)]):
            yield event
        upto = after
        step = step * 2


def _weigh(event: Event) -> int:
    """Estimate what an event costs to show. A word of a message weighs 1."""
    if event.type in STREAMED:
        return 1 + len(event.text) // 16
    payload = event.payload
    changes = payload.changes if isinstance(payload, p.ToolCall) else []
    lines = sum(len(to_diff_lines(change)) for change in changes)
    return 40 + len(msgspec.json.encode(event.data)) // 16 + 10 * min(lines, PATCH_LINES)


async def _take_one_page(events: AsyncIterator[Event]) -> list[Event]:
    taken = []
    weight = 0
    async for event in events:
        taken.append(event)
        if (weight := weight + _weigh(event)) >= LEAF_WEIGHT:
            break
    return taken


async def read_leaf_ending_at(rt: Storage, session_id: str, upto: int) -> Leaf:
    events = await _take_one_page(_read_backwards(rt, session_id, upto))
    return await _build_leaf(rt, session_id, upto - len(events), events[::-1])


async def read_leaf_after(rt: Storage, session_id: str, after: int, latest: int) -> Leaf:
    return await _build_leaf(
        rt, session_id, after, await _take_one_page(read_events_between(rt, session_id, after, latest))
    )


async def _build_leaf(rt: Storage, session_id: str, after: int, events: list[Event]) -> Leaf:
    naming_a_turn = ("turn.started", "turn.ended", "files.changed")
    ids = (event.turn_id for event in events if event.type in naming_a_turn)
    return Leaf(after, after + len(events), fold(events), await rt.queries.turns_by_id(session_id, ids))
