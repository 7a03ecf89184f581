"""Leases, which keep a session's turns from starting. Only its holder renews or releases one.

A lease runs out unless it is renewed, so that its holder's crash frees the session. The exception is a
request's lease on one machine: its holder dies only with the server, and the next server releases it.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.store.queries import StoredSession

log = logging.getLogger(__name__)

LEASE_SECONDS = 30
RENEW_SECONDS = 10.0
# How often a write is tried against a fault of the store that is not expected to pass.
MAX_REFUSALS = 20
RETRY_SECONDS = 0.5
# How long a request waits for its release or its note, which then goes on without it.
RELEASE_SECONDS = 5

_REQUEST = "hold"
_NEVER = 1e11
# The writes that are still being tried, each with its session's id.
_pending: dict[asyncio.Task[None], str] = {}

# Looks at the state under the session's lock, and raises to refuse.
Guard = Callable[[State], None]


@dataclass(frozen=True)
class Lease:
    rt: Storage
    session_id: str
    holder: str
    purpose: str
    expires: bool = True

    @classmethod
    def for_request(cls, rt: Storage, session_id: str, purpose: str) -> Self:
        return cls(rt, session_id, new_id(_REQUEST), purpose, expires=bool(rt.settings.temporal))

    @asynccontextmanager
    async def held(self, guard: Guard, *also: d.Decision, hand_on: bool = False) -> AsyncIterator[State]:
        """Take the lease, with the decisions `also`, and keep it while the block runs.

        If the lease is lost, the block is cancelled and `session_busy` is raised. With `hand_on`, a block
        that succeeds leaves the lease for its holder to renew.
        """
        granted = False

        def take(state: State) -> list[Record]:
            nonlocal granted
            guard(state)
            granted = True
            return [self._extend(state), *map(to_record, also)]

        try:
            asked_at = asyncio.get_running_loop().time()
            state = (await self.rt.journal.append(self.session_id, take)).state
            async with self._renewing(asked_at) if self.expires else contextlib.nullcontext():
                yield state
        except BaseException as error:
            # A commit that failed or was cancelled may have happened all the same.
            if granted or isinstance(error, asyncio.CancelledError):
                await self.release()
            raise
        if not hand_on:
            await self.release()

    async def renew(self, guard: Guard = lambda _: None) -> None:
        """Extend the lease, even one that has run out, unless something else has had the session since."""

        def extend(state: State) -> list[Record]:
            guard(state)
            if not self._is_current(state):
                raise self._lost()
            return [self._extend(state)]

        await self.rt.journal.append(self.session_id, extend)

    async def release(self) -> None:
        """End the lease if it is still this holder's, trying for as long as the store fails."""

        def end(state: State) -> list[Record]:
            ended = d.Reserved(self.holder, self.purpose, until=0, ended=True)
            return [to_record(ended)] if self._is_current(state) else []

        await _append_eventually(self.rt, self.session_id, end)

    @asynccontextmanager
    async def _renewing(self, asked_at: float) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        # The holder gives up a little before anyone else sees the lease run out.
        term = LEASE_SECONDS * 0.9
        deadline = asyncio.timeout_at(asked_at + term)

        async def keep_renewed() -> None:
            pause = RENEW_SECONDS
            while True:
                await asyncio.sleep(pause)
                until = loop.time() + term
                try:
                    await self.renew()
                except TurnkeeperError as error:
                    if isinstance(error, StoreError):
                        log.warning(
                            "a lease could not be renewed: %s", error, extra={"session_id": self.session_id}
                        )
                        pause = RETRY_SECONDS
                        continue
                    until = loop.time()
                if deadline.expired():
                    return
                deadline.reschedule(until)
                pause = RENEW_SECONDS

        try:
            async with deadline:
                renewing = asyncio.create_task(keep_renewed())
                try:
                    yield
                finally:
                    renewing.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise self._lost() from None

    def _extend(self, state: State) -> Record:
        until = clock.now(state.clock) + LEASE_SECONDS if self.expires else _NEVER
        return to_record(d.Reserved(self.holder, self.purpose, until))

    def _is_current(self, state: State) -> bool:
        return (
            state.reserved is not None and state.reserved.holder == self.holder and not state.reserved.ended
        )

    def _lost(self) -> TurnkeeperError:
        detail = f"Session {self.session_id} is no longer held for {self.purpose}."
        return TurnkeeperError.of("session_busy", detail, hint="Try again.")


async def record_eventually(rt: Storage, session_id: str, note: d.Noted) -> None:
    """Journal something that has already happened, so that a fault of the store is no failure of it.

    Call it under the session's lease. The release waits for the note, so no turn starts without it.
    """
    await _append_eventually(rt, session_id, lambda _: [to_record(note)])


async def _append_eventually(rt: Storage, session_id: str, decide: Callable[[State], list[Record]]) -> None:
    """Append after the session's other pending writes, trying for as long as the store fails."""
    earlier = [task for task, owner in _pending.items() if owner == session_id]

    async def keep_trying() -> None:
        await asyncio.gather(*earlier, return_exceptions=True)
        for attempt in itertools.count(1):
            try:
                await rt.journal.append(session_id, decide)
                return
            except TurnkeeperError as error:
                # Otherwise the session has been removed, or the store will never take the write.
                if not isinstance(error, StoreError) or (
                    attempt > MAX_REFUSALS and not error.problem.retryable
                ):
                    return
                log.warning(
                    "the journal could not be written yet: %s", error, extra={"session_id": session_id}
                )
            await asyncio.sleep(RETRY_SECONDS)

    task = asyncio.create_task(keep_trying())
    _pending[task] = session_id
    task.add_done_callback(_pending.pop)
    await asyncio.wait([task], timeout=RELEASE_SECONDS)


async def release_dead_leases(rt: Storage) -> None:
    """Release the leases of the last server's requests. Only for one machine, as its server starts."""
    leases = (
        Lease(rt, state.session_id, reserved.holder, reserved.purpose)
        for state in await rt.queries.leased_states()
        if (reserved := state.reservation(clock.now(state.clock))) and reserved.holder.startswith(_REQUEST)
    )
    await asyncio.gather(*(lease.release() for lease in leases))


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
async def hold_session(rt: Storage, session_id: str, purpose: str) -> AsyncIterator[State]:
    """Keep turns from starting; they queue meanwhile. Refuses a session that is busy."""
    async with Lease.for_request(rt, session_id, purpose).held(require_quiet) as state:
        yield state


async def wait_until(rt: Runtime, session_id: str, done: Callable[[State], bool]) -> StoredSession:
    if not done(await rt.journal.state(session_id)):
        await rt.placement.ensure_hosted(session_id)
        if not done(await wait_for_state(rt, session_id, done, rt.settings.request_timeout)):
            raise TurnkeeperError.of("session_busy", "Its agent is still being stopped.", hint="Try again.")
    return await rt.queries.session(session_id)
