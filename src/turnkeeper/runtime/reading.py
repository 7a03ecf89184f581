"""Following events and waiting for outcomes. A reader holds nothing but its cursor."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable

from turnkeeper.api.events import Event, collect_reply_text
from turnkeeper.api.sessions import Turn
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.store.watch import FEED

FEED_PAGE = 200

# Encoded events, each with its cursor. An empty one says that nothing has happened for a while.
Numbered = list[tuple[int, bytes]]


def _numbered(lines: bytes, last_seq: int, after: int) -> Numbered:
    events = lines.split(b"\n")[:-1]
    unseen = events[max(len(events) - (last_seq - after), 0) :]
    return list(enumerate(unseen, last_seq - len(unseen) + 1))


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
                    yield _numbered(batch.event_lines(), batch.last_seq or 0, after)
                    after = batch.last_seq or after
                if after == known:
                    # Raises if that is because the session was removed.
                    await rt.journal.state(session_id)
            if leaving:
                return
            behind = not await watch.wait(rt.settings.heartbeat)
            if behind:
                yield []
            for commit in watch.take():
                if commit is None or commit.state.seq - len(commit.events) > after:
                    behind = True
                elif commit.state.seq > after:
                    yield _numbered(commit.lines, commit.state.seq, after)
                    after = commit.state.seq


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
