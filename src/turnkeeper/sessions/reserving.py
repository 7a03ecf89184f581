"""Whether a session is free, keeping it so for a while, and waiting until it is."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from turnkeeper import clock
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.state import State
from turnkeeper.sessions.leases import Lease
from turnkeeper.sessions.reading import wait_for_state
from turnkeeper.sessions.runtime import Runtime, Storage
from turnkeeper.store.queries import StoredSession


def require_open(state: State) -> None:
    if state.closed:
        raise TurnkeeperError.of("session_closed", "It takes no more turns.")
    if state.expired(clock.now(state.clock)):
        raise TurnkeeperError.of("session_expired", f"It had no turn for {state.expires_after:g} seconds.")


def require_quiet(state: State) -> None:
    if turn_id := state.current_turn_id:
        raise TurnkeeperError.of("session_busy", f"Turn {turn_id} is running.", turn_id=turn_id)
    if reserved := state.reservation(clock.now(state.clock)):
        raise TurnkeeperError.of("session_busy", f"The session is held for {reserved.purpose}.")


@asynccontextmanager
async def reserved(rt: Storage, session_id: str, purpose: str) -> AsyncIterator[State]:
    """Keep turns from starting; they queue meanwhile. Refuses a session that is busy."""
    async with Lease.for_request(rt, session_id, purpose).held(require_quiet) as state:
        yield state


async def settled(rt: Runtime, session_id: str, done: Callable[[State], bool]) -> StoredSession:
    if not done(await rt.journal.state(session_id)):
        await rt.placement.ensure_hosted(session_id)
        if not done(await wait_for_state(rt, session_id, done, rt.settings.request_timeout)):
            raise TurnkeeperError.of("session_busy", "Its Codex is still being stopped.", hint="Try again.")
    return await rt.queries.session(session_id)
