"""A host's hold on its session: the latest state, and writes that are redacted and fenced."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import msgspec

from turnkeeper.protocol.api import NewTurn
from turnkeeper.protocol.decisions import Configured, Decision, SteerAccepted, TurnAccepted
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.options import Options, changed
from turnkeeper.protocol.records import Record, decided, decode_decision
from turnkeeper.protocol.state import QueuedTurn, RunningTurn, State
from turnkeeper.sessions.runners.choice import codex_runner
from turnkeeper.sessions.runtime import Storage
from turnkeeper.store.changes import Watch
from turnkeeper.store.commits import Commit, SpoolCursor
from turnkeeper.store.database import Job
from turnkeeper.store.journal import Claim
from turnkeeper.store.queries import StoredSession


def _sealed_keys(state: State) -> set[str]:
    """What may have a whole copy in the vault: turns, steers and answers."""
    turn = state.turn
    return {
        *state.codex.codex_calls,
        *(queued.id for queued in state.queue),
        *((turn.id, *turn.steers) if turn else ()),
    }


class Seat:
    def __init__(
        self, rt: Storage, session: StoredSession, options: Options, claim: Claim, watch: Watch
    ) -> None:
        self.rt, self.session = rt, session
        self.id, self.workspace = session.id, Path(session.workspace)
        # Replaced at every commit: read it anew after each `await`.
        self.state: State = claim.state
        self.cursor, self.epoch = claim.cursor, claim.epoch
        # As they were when the latest turn started.
        self.options = options
        self.redactor = rt.sealing.redactor(options)
        self._configured = session.state.configured
        self._former: list[str] = []
        self._former_as_of = 0
        self._watch = watch
        self._appending = asyncio.Lock()
        self._deferred: list[Record] = []
        self._deferred_cursor: SpoolCursor | None = None
        self._in_doubt = False
        self._news: Commit | None = None
        # Starts the work that goes on beside the host, wherever the host happens to wait.
        self.before_waiting: Callable[[], None] = lambda: None

    @classmethod
    async def take(cls, rt: Storage, session_id: str, watch: Watch) -> Self:
        claim = await rt.journal.claim(session_id)
        session = await rt.queries.session(session_id)
        seat = cls(rt, session, await rt.sealing.options(session), claim, watch)
        await seat._learn_former_secrets()
        return seat

    @property
    def turn(self) -> RunningTurn:
        assert self.state.turn, "only its host ends a running turn"
        return self.state.turn

    async def record(self, *decisions: Decision, also: Job[None] | None = None) -> None:
        await self.append([decided(self.redactor.value(decision)) for decision in decisions], also=also)

    async def append(
        self, records: Sequence[Record], cursor: SpoolCursor | None = None, also: Job[None] | None = None
    ) -> None:
        """Commit what was deferred, and then these records, which must be redacted already."""
        async with self._appending:
            if self._in_doubt:
                raise TurnkeeperError.of("store_unavailable", "A commit of Codex's output failed.")
            batch, cursor = [*self._deferred, *records], cursor or self._deferred_cursor
            # If this fails, going on would skip those frames. A new host reads them from the spool.
            self._in_doubt, self._deferred, self._deferred_cursor = bool(self._deferred), [], None
            commit = await self.rt.journal.append(
                self.id, lambda _: batch, cursor=cursor, epoch=self.epoch, also=also
            )
            done_with = _sealed_keys(self.state) - _sealed_keys(commit.state)
            self._in_doubt, self.state, self.cursor = False, commit.state, cursor or self.cursor
        for key in done_with:
            await self.rt.sealing.vault.discard(self.id, key)

    def defer(self, records: Iterable[Record], cursor: SpoolCursor) -> None:
        """Let Codex's output go with the next commit. Until then the spool keeps it safe."""
        self._deferred += records
        self._deferred_cursor = cursor

    @property
    def has_deferred(self) -> bool:
        return self._deferred_cursor is not None

    async def pause(self, timeout: float) -> None:
        """Wait until someone else writes to the journal, or the time is up."""
        known = self.state.records
        poked = await self.catch_up()
        self.before_waiting()
        if self.state.records == known and not poked:
            await self._watch.wait(timeout)
            await self.catch_up()

    async def catch_up(self) -> bool:
        """Take in what others have written. True if the host was poked."""
        commits = self._watch.take()
        for commit in commits:
            state = commit.state if commit else await self.rt.journal.state(self.id, self.epoch)
            if state.records > self.state.records:
                self.state, self._news = state, commit
        return None in commits

    async def accepted(self, turn: QueuedTurn) -> TurnAccepted:
        """What was asked for, with its secrets back in place."""
        if not turn.record:
            return TurnAccepted(turn.id, NewTurn(input=""), codex_runner(self.options))
        if self._news and self._news.last_record and self._news.state.records == turn.record:
            record = self._news.last_record
        else:
            record = await self.rt.journal.record_at(self.id, turn.record)
        decision = decode_decision(record[1:])
        accepted = decision.otherwise if isinstance(decision, SteerAccepted) else decision
        assert isinstance(accepted, TurnAccepted)
        if not accepted.sealed:
            return accepted
        whole = await self.rt.sealing.unseal(self.id, turn.id, accepted.request)
        return msgspec.structs.replace(accepted, request=whole)

    async def options_for(self, request: NewTurn) -> Options:
        """The session's options with a turn's changes."""
        if self.state.configured != self._configured:
            session = await self.rt.queries.session(self.id)
            self.options, self._configured = await self.rt.sealing.options(session), session.state.configured
        return changed(self.options, request.options) if request.options else self.options

    async def apply_options(self, request: NewTurn) -> None:
        sealing = self.rt.sealing
        await self.catch_up()
        # Most turns change nothing, and in a cluster the lock is slow to take.
        if await self.options_for(request) != self.options:
            async with sealing.changing(self.id):
                await self.catch_up()
                options = await self.options_for(request)
                await self.record(Configured(await sealing.seal_options(self.id, options, self.options)))
                self.options, self._configured = options, self.state.configured
        if self._former_as_of != self._configured:
            await self._learn_former_secrets()
        self.redactor = sealing.redactor(self.options, former=self._former)

    async def _learn_former_secrets(self) -> None:
        self._former, self._former_as_of = await self.rt.sealing.former_secrets(self.id), self._configured
        self.redactor = self.rt.sealing.redactor(self.options, former=self._former)
