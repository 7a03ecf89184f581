"""A host's hold on its session: the latest state, and writes that are redacted and fenced."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import msgspec

from turnkeeper import clock
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.sessions import NewTurn, codex_runner
from turnkeeper.journal.decisions import Decision, SteerAccepted, TurnAccepted, TurnStarted
from turnkeeper.journal.records import Record, decode_decision, to_record
from turnkeeper.journal.state import QueuedTurn, RunningTurn, State
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.secrets import Sealed
from turnkeeper.store.commits import Commit, Decide, SpoolCursor
from turnkeeper.store.database import Job
from turnkeeper.store.journal import Claim
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.watch import Watch


class SessionWriter:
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
        self.redactor = rt.secret_store.redactor(options)
        # The session's latest options and former secrets, and the `Configured` record that they are of.
        self._latest = options
        self._former: list[str] = []
        self._configured: int | None = None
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
        await rt.secret_store.sweep(session_id, claim.state.sealed_keys)
        writer = cls(rt, session, await rt.secret_store.load_options(claim.state, in_use=True), claim, watch)
        await writer._load_latest_options()
        if turn := claim.state.turn:
            # Earlier versions recorded a turn's changes only after its start.
            writer.options = _apply_changes(writer.options, (await writer.accepted(turn.queued)).request)
        writer.redactor = rt.secret_store.redactor(writer.options, writer._latest, former=writer._former)
        return writer

    @property
    def turn(self) -> RunningTurn:
        assert self.state.turn, "only its host ends a running turn"
        return self.state.turn

    async def record(self, *decisions: Decision, also: Job[None] | None = None) -> None:
        await self.append([to_record(self.redactor.value(decision)) for decision in decisions], also=also)

    async def append(
        self, records: Sequence[Record], cursor: SpoolCursor | None = None, also: Job[None] | None = None
    ) -> None:
        """Commit what was deferred, and then these records, which must be redacted already."""
        await self._commit(lambda _: records, cursor, also)

    async def _commit(
        self,
        decide: Decide,
        cursor: SpoolCursor | None = None,
        also: Job[None] | None = None,
        sealed: Sealed | None = None,
    ) -> None:
        async with self._appending:
            if self._in_doubt:
                raise TurnkeeperError.of("store_unavailable", "A commit of Codex's output failed.")
            deferred = self._deferred
            cursor = cursor or self._deferred_cursor
            # If this fails, going on would skip those frames. A new host reads them from the spool.
            self._in_doubt, self._deferred, self._deferred_cursor = bool(self._deferred), [], None
            commit = await self.rt.secret_store.append(
                self.id,
                lambda state: [*deferred, *decide(state)],
                sealed,
                cursor=cursor,
                epoch=self.epoch,
                also=also,
            )
            self._in_doubt, self.state, self.cursor = False, commit.state, cursor or self.cursor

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
        whole = await self.rt.secret_store.unseal(self.id, turn.id, accepted.request)
        return msgspec.structs.replace(accepted, request=whole)

    async def options_for(self, request: NewTurn) -> Options:
        """Return the options that a turn would start with now: the session's, with the turn's changes."""
        await self._load_latest_options()
        return _apply_changes(self._latest, request)

    async def start(self, started: TurnStarted, options: Options) -> None:
        """Start a turn with what `options_for` returned. Does nothing if the session has changed since."""
        secret_store = self.rt.secret_store
        sealed = Sealed()
        records = [to_record(self.redactor.value(started))]
        if options != self._latest:
            # Deferred frames may begin a turn of Codex's own, which `decide` must see.
            if self.has_deferred:
                await self.append([])
            records.insert(
                0, to_record(await secret_store.seal_change(sealed, self.state, self._latest, options))
            )

        def decide(state: State) -> list[Record]:
            free = state.turn is None and not state.reservation(clock.now(state.clock))
            unchanged = state.configured == self._configured and state.current_turn_id == started.turn_id
            return records if free and unchanged else []

        await self._commit(decide, sealed=sealed)
        if self.state.turn and self.state.turn.id == started.turn_id:
            self.options = options
            await self._load_latest_options()
            self.redactor = secret_store.redactor(options, former=self._former)

    async def _load_latest_options(self) -> None:
        state = self.state
        if self._configured != state.configured:
            self._latest = await self.rt.secret_store.load_options(state)
            self._former = await self.rt.secret_store.former_secrets(state)
            self._configured = state.configured


def _apply_changes(options: Options, request: NewTurn) -> Options:
    return merge_options(options, request.options) if request.options else options
