"""Gives a host its session's latest state, and makes its writes."""

from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from turnkeeper import clock
from turnkeeper.api.events import Event
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.sessions import NewTurn, codex_runner
from turnkeeper.journal.decisions import Decision, SteerAccepted, TurnAccepted, TurnStarted
from turnkeeper.journal.records import Record, decode_decision, to_record
from turnkeeper.journal.state import QueuedTurn, RunningTurn, State
from turnkeeper.runtime.secrets import Sealed, SecretStore
from turnkeeper.store.commits import Decide, SpoolCursor
from turnkeeper.store.database import Job
from turnkeeper.store.journal import Claim, Journal
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.watch import Watch

T = TypeVar("T")


class SessionWriter:
    """A host's only way to its journal. Writes are redacted, and fail once another host has the session.

    It is for one task: `state` changes only while that task awaits one of these methods.
    """

    def __init__(
        self,
        journal: Journal,
        secret_store: SecretStore,
        session: StoredSession,
        claim: Claim,
        watch: Watch,
        options: Options,
        on_wait: Callable[[State], None] | None,
    ) -> None:
        self.session = session
        self.id = session.id
        self.workspace = Path(session.workspace)
        # Replaced at every commit: read it anew after each `await`.
        self.state: State = claim.state
        # As they were when the latest turn started.
        self.options = options
        self.redactor = secret_store.redactor(options)
        self._journal = journal
        self._secret_store = secret_store
        self._epoch = claim.epoch
        self._watch = watch
        self._on_wait = on_wait
        # The session's latest options and former secrets, and the `Configured` record that they are of.
        self._latest = options
        self._former: list[str] = []
        self._configured: int | None = None

    @classmethod
    async def open(
        cls,
        journal: Journal,
        secret_store: SecretStore,
        session: StoredSession,
        claim: Claim,
        watch: Watch,
        *,
        on_wait: Callable[[State], None] | None = None,
    ) -> Self:
        """Return the writer for a claimed session. `watch` must be older than `claim`.

        `on_wait` is given the state before each wait, to start work that goes on beside the host.
        """
        await secret_store.sweep(session.id, claim.state.sealed_keys)
        options = await secret_store.load_options(claim.state, in_use=True)
        writer = cls(journal, secret_store, session, claim, watch, options, on_wait)
        await writer._load_latest_options()
        if turn := claim.state.turn:
            # Earlier versions recorded a turn's changes only after its start.
            writer.options = _apply_changes(options, (await writer.read_accepted(turn.queued)).request)
        writer.redactor = secret_store.redactor(writer.options, writer._latest, former=writer._former)
        return writer

    @property
    def turn(self) -> RunningTurn:
        assert self.state.turn, "only its host ends a running turn"
        return self.state.turn

    def encode(self, *decisions: Decision) -> list[Record]:
        """Return decisions as redacted records."""
        return [to_record(self.redactor.value(decision)) for decision in decisions]

    async def record(self, *decisions: Decision, also: Job[None] | None = None) -> None:
        """Commit decisions. `also` runs in the same transaction."""
        records = self.encode(*decisions)
        await self._commit(lambda _: records, also=also)

    async def append(self, records: Sequence[Record], cursor: SpoolCursor | None = None) -> None:
        """Commit records that are redacted already, and how far the agent's output has been read."""
        await self._commit(lambda _: records, cursor=cursor)

    async def _commit(
        self,
        decide: Decide,
        *,
        cursor: SpoolCursor | None = None,
        also: Job[None] | None = None,
        sealed: Sealed | None = None,
    ) -> None:
        commit = await self._secret_store.append(
            self.id, decide, sealed, cursor=cursor, epoch=self._epoch, also=also
        )
        self.state = commit.state

    def events(self, after_seq: int = 0) -> AsyncIterator[Event]:
        return self._journal.events(self.id, after_seq)

    async def unseal(self, key: str | None, public: T) -> T:
        """Return a journaled value with its secrets back in place."""
        return await self._secret_store.unseal(self.id, key, public)

    async def wait_for_change(self, timeout: float) -> None:
        """Wait until someone else writes to the journal or calls `wake`, or the time is up."""
        known = self.state.records
        woken = await self.catch_up()
        if self._on_wait:
            self._on_wait(self.state)
        if self.state.records == known and not woken:
            await self._watch.wait(timeout)
            await self.catch_up()

    def wake(self) -> None:
        """End the current or the next `wait_for_change`. Any task may call this."""
        self._journal.changes.poke(self.id)

    async def catch_up(self) -> bool:
        """Take in what others have written. True if the host was woken with no commit."""
        commits = self._watch.take()
        for commit in commits:
            state = commit.state if commit else await self._journal.state(self.id, self._epoch)
            if state.records > self.state.records:
                self.state = state
        return None in commits

    async def read_name_of(self, other_id: str) -> str | None:
        return await self._journal.read_name(other_id)

    async def read_accepted(self, turn: QueuedTurn) -> TurnAccepted:
        """Return what was asked for, with its secrets back in place."""
        if not turn.record:
            return TurnAccepted(turn.id, NewTurn(input=""), codex_runner(self.options))
        record = await self._journal.record_at(self.id, turn.record)
        decision = decode_decision(record[1:])
        accepted = decision.otherwise if isinstance(decision, SteerAccepted) else decision
        assert isinstance(accepted, TurnAccepted)
        if not accepted.sealed:
            return accepted
        whole = await self.unseal(turn.id, accepted.request)
        return msgspec.structs.replace(accepted, request=whole)

    async def load_options(self, request: NewTurn) -> Options:
        """Return the options that a turn would start with now: the session's, with the turn's changes."""
        await self._load_latest_options()
        return _apply_changes(self._latest, request)

    async def start_turn(self, started: TurnStarted, options: Options) -> None:
        """Start a turn with what `load_options` returned. Does nothing if the session has changed since."""
        secret_store = self._secret_store
        sealed = Sealed()
        records = self.encode(started)
        if options != self._latest:
            configured = await secret_store.seal_change(sealed, self.state, self._latest, options)
            records.insert(0, to_record(configured))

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
            self._latest = await self._secret_store.load_options(state)
            self._former = await self._secret_store.former_secrets(state)
            self._configured = state.configured


def _apply_changes(options: Options, request: NewTurn) -> Options:
    return merge_options(options, request.options) if request.options else options
