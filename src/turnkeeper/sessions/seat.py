"""A host's hold on its session: the latest state, and writes that are redacted and fenced."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import msgspec

from turnkeeper.protocol.api import NewTurn
from turnkeeper.protocol.decisions import Configured, Decision, TurnAccepted
from turnkeeper.protocol.options import Options, changed
from turnkeeper.protocol.records import Record, decided
from turnkeeper.protocol.state import QueuedTurn, RunningTurn, State
from turnkeeper.sessions.runners.choice import codex_runner
from turnkeeper.sessions.runtime import Storage
from turnkeeper.store.changes import Watch
from turnkeeper.store.commits import SpoolCursor
from turnkeeper.store.journal import Claim
from turnkeeper.store.queries import StoredSession


def _sealed_keys(state: State) -> set[str]:
    """What may have a whole copy in the vault: the running turn, its steers, and answers."""
    turn = state.turn
    return {*state.codex.codex_calls, *((turn.id, *turn.steers) if turn else ())}


class Seat:
    def __init__(
        self, rt: Storage, session: StoredSession, options: Options, claim: Claim, watch: Watch
    ) -> None:
        self.rt = rt
        self.id, self.owner, self.workspace = session.id, session.owner, Path(session.workspace)
        # Replaced at every commit: read it anew after each `await`.
        self.state: State = claim.state
        self.cursor, self.epoch = claim.cursor, claim.epoch
        # As they were when the latest turn started.
        self.options = options
        self.redactor = rt.sealing.redactor(options)
        self._configured = session.state.configured
        self._watch = watch
        # Starts the work that goes on beside the host, wherever the host happens to wait.
        self.before_waiting: Callable[[], None] = lambda: None

    @classmethod
    async def take(cls, rt: Storage, session_id: str, watch: Watch) -> Self:
        claim = await rt.journal.claim(session_id)
        session = await rt.queries.session(session_id)
        return cls(rt, session, await rt.sealing.options(session), claim, watch)

    @property
    def turn(self) -> RunningTurn:
        assert self.state.turn, "only its host ends a running turn"
        return self.state.turn

    async def record(self, *decisions: Decision) -> None:
        await self.append([decided(self.redactor.value(decision)) for decision in decisions])

    async def append(self, records: Sequence[Record], cursor: SpoolCursor | None = None) -> None:
        """The records must be redacted already."""
        commit = await self.rt.journal.append(self.id, lambda _: records, cursor=cursor, epoch=self.epoch)
        done_with = _sealed_keys(self.state) - _sealed_keys(commit.state)
        self.state, self.cursor = commit.state, cursor or self.cursor
        for key in done_with:
            await self.rt.sealing.vault.discard(self.id, key)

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
            state = commit.state if commit else await self.rt.journal.state(self.id)
            if state.records > self.state.records:
                self.state = state
        return None in commits

    async def accepted(self, turn: QueuedTurn) -> TurnAccepted:
        """What was asked for, with its secrets back in place."""
        if not turn.record:
            return TurnAccepted(turn.id, NewTurn(input=""), codex_runner(self.options))
        record = await self.rt.journal.record_at(self.id, turn.record)
        accepted = msgspec.json.decode(record[1:], type=TurnAccepted)
        whole = await self.rt.sealing.unseal(self.id, turn.id, accepted.request)
        return msgspec.structs.replace(accepted, request=whole)

    async def options_for(self, request: NewTurn) -> Options:
        """The session's options with a turn's changes."""
        if self.state.configured != self._configured:
            session = await self.rt.queries.session(self.id)
            self.options, self._configured = await self.rt.sealing.options(session), session.state.configured
        return changed(self.options, request.options) if request.options else self.options

    async def apply_options(self, request: NewTurn) -> None:
        options = await self.options_for(request)
        if options != self.options:
            await self.record(Configured(await self.rt.sealing.seal_options(self.id, options)))
            self.options, self._configured = options, self.state.configured
        self.redactor = self.rt.sealing.redactor(options)
