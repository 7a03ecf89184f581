"""Following events and waiting for outcomes. A reader holds nothing but its cursor."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator

from turnkeeper.api.events import Event, collect_reply_text
from turnkeeper.api.sessions import Turn
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.store.journal import Batch
from turnkeeper.store.watch import FEED, Watch

FEED_PAGE = 200
# A large batch is sent in pieces, since a reader that stalls holds on to one.
PIECE_BYTES = 32 << 10

# Encoded events, each with its cursor. An empty one says that nothing has happened for a while.
Numbered = list[tuple[int, bytes]]


def _number(lines: bytes, first_seq: int, after: int) -> Numbered:
    return list(enumerate(lines.split(b"\n")[:-1], first_seq))[max(after + 1 - first_seq, 0) :]


def _cut_piece(lines: bytes, start: int) -> bytes:
    return lines[start : lines.find(b"\n", start + PIECE_BYTES) + 1 or None]


def _split_batch(batch: Batch, after: int) -> Iterator[Numbered]:
    """Yield a batch's events after a `seq`. Between pieces, only the compressed batch is held."""
    start = 0
    seq = batch.first_seq or 0
    while piece := _cut_piece(batch.event_lines(), start):
        if events := _number(piece, seq, after):
            yield events
        start += len(piece)
        seq += piece.count(b"\n")


def _take_small_commits(watch: Watch, after: int) -> Numbered | None:
    """Return the new events after a `seq`, or None if they must be read from the database."""
    events: Numbered = []
    for commit in watch.take():
        if commit is None or len(commit.lines) > PIECE_BYTES:
            return None
        first_seq = commit.state.seq - len(commit.events) + 1
        if first_seq > after + len(events) + 1:
            return None
        events += _number(commit.lines, first_seq, after + len(events))
    return events


async def follow(
    rt: Storage, session_id: str, after: int, *, forever: bool = True
) -> AsyncGenerator[Numbered]:
    """Every event after a `seq`, once and in order."""
    changes = rt.journal.changes
    with changes.watch(session_id) as watch:
        behind = True
        while True:
            leaving = changes.closed or not forever
            if behind or leaving:
                known = after
                async for batch in rt.journal.event_batches(session_id, after):
                    for piece in _split_batch(batch, after):
                        yield piece
                    after = batch.last_seq or after
                if after == known:
                    # Raises if that is because the session was removed.
                    await rt.journal.state(session_id)
            if leaving:
                return
            behind = not await watch.wait(rt.settings.heartbeat)
            if behind:
                yield []
            if (events := _take_small_commits(watch, after)) is None:
                behind = True
            elif events:
                yield events
                after = events[-1][0]


async def follow_feed(
    rt: Storage, after: int, *, forever: bool = True, owner: str | None = None
) -> AsyncGenerator[Numbered]:
    """Turn and approval events of all sessions, after a position in the feed."""
    changes = rt.journal.changes
    with changes.watch(FEED) as watch:
        while True:
            leaving = changes.closed or not forever
            watch.take()
            while page := await rt.queries.feed(after, FEED_PAGE, owner):
                yield page
                after = page[-1][0]
            if leaving:
                return
            if not await watch.wait(rt.settings.heartbeat):
                yield []


async def wait_for_state(
    rt: Storage, session_id: str, done: Callable[[State], bool], timeout: float
) -> State:
    """The state once `done` holds for it, or when the time is up or the server leaves."""
    changes, deadline = rt.journal.changes, time.monotonic() + timeout
    with changes.watch(session_id) as watch:
        state = await rt.journal.state(session_id)
        while not done(state) and not changes.closed and (left := deadline - time.monotonic()) > 0:
            await watch.wait(min(left, rt.settings.heartbeat))
            commits = watch.take()
            # Those of several processes can arrive in any order.
            if commits and all(commits):
                states = [state, *(commit.state for commit in commits if commit)]
                state = max(states, key=lambda each: each.records)
            else:
                state = await rt.journal.state(session_id)
        return state


async def read_partial_reply(events: AsyncIterable[Event], turn_id: str) -> str | None:
    """Return what an unfinished turn has said in these events, if anything."""
    messages = [event async for event in events if event.type.startswith("message.")]
    return collect_reply_text(messages, turn_id) or None


async def read_turn(rt: Storage, session_id: str, turn_id: str, wait: float = 0) -> Turn:
    def ended(state: State) -> bool:
        return all(turn.id != turn_id for turn in (*state.queue, state.turn) if turn)

    if wait:
        await wait_for_state(rt, session_id, ended, wait)
    turn = await rt.queries.turn(session_id, turn_id)
    if turn.status == "running":
        turn.partial = await read_partial_reply(rt.journal.events(session_id, turn.seq), turn_id)
        running = (await rt.journal.state(session_id)).turn
        if running and running.id == turn_id:
            turn.usage = running.usage
    return turn
