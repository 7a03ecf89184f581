"""Tells other processes that a journal has grown, by PostgreSQL's notifications.

Servers hear of every session, and a worker of what others write to its own. A trigger announces all but a
host's own commits, which are nearly all there are: a transaction that notifies holds a database-wide lock
until it is on disk, so those are announced afterwards, except for a turn's first token.

A notification is a topic and its sender, and sends the topic's watchers to the database. A request to a
host and a first token also carry their commit, if it fits: its state, records and events, each in base64.
"""

import asyncio
import contextlib
import logging
from base64 import b64decode, b64encode
from functools import partial
from typing import NoReturn

import msgspec
import psycopg
import zstandard
from psycopg import sql
from sqlalchemy import Connection, text

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import decode_events
from turnkeeper.runtime.context import Storage
from turnkeeper.store.commits import Commit, decode_state
from turnkeeper.store.postgres import connection_parameters
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.watch import JournalWatchers

log = logging.getLogger(__name__)

SERVERS = "turnkeeper"
RECONNECT_SECONDS = 0.5
# PostgreSQL takes 8,000 bytes, and base64 adds a third. The trigger has the same limit.
MAX_CARRIED_BYTES = 5000

# A turn's start is announced once Codex has been sent the turn, or else after so long.
START_DELAY_SECONDS = 0.05
_FIRST_TOKENS = ("message.delta", "reasoning.delta", "tool.started")

_NOTIFY = Prepared(
    text(f"SELECT pg_notify('{SERVERS}', payload) FROM unnest(CAST(:payloads AS text[])) payload")
)


def _encode_commit(commit: Commit) -> str:
    """Encode a commit for readers, which need no records."""
    parts = (msgspec.json.encode(commit.state), b"", commit.lines)
    if sum(map(len, parts)) > MAX_CARRIED_BYTES:
        return commit.state.session_id
    return " ".join([commit.state.session_id, "", *(b64encode(part).decode() for part in parts)])


def _decode_commit(parts: list[str]) -> Commit:
    state, records, lines = map(b64decode, parts)
    last_record = records and zstandard.decompress(records).rpartition(b"\n")[2]
    return Commit(decode_state(state), decode_events(lines), lines, last_record, notable=[])


class Announcer:
    """Sends a worker's notifications. The servers' slow poll finds what a crash keeps it from sending."""

    def __init__(self, storage: Storage) -> None:
        self._database = storage.database
        self._grown: set[str] = set()
        self._before_first_token: set[str] = set()
        self._due = asyncio.Event()

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            await self.flush()

    async def flush(self) -> None:
        self._due.clear()
        grown, self._grown = list(self._grown), set()
        with contextlib.suppress(TurnkeeperError):
            if grown:
                await self._database.read(partial(_NOTIFY.run, payloads=grown))

    def _has_first_token(self, commit: Commit) -> bool:
        waiting = commit.state.session_id in self._before_first_token
        return waiting and any(event.type in _FIRST_TOKENS for event in commit.events)

    def send_first_token(self, connection: Connection, commit: Commit) -> None:
        """Send a commit itself only if it has a turn's first token.

        Every server gets what is carried, so a whole stream would cost too much.
        """
        if self._has_first_token(commit):
            _NOTIFY.run(connection, payloads=[_encode_commit(commit)])

    def observe(self, commit: Commit) -> None:
        session_id = commit.state.session_id
        sent_already = self._has_first_token(commit)
        if sent_already or commit.state.turn is None:
            self._before_first_token.discard(session_id)
        # During a turn, nothing on a server waits for anything but events.
        if not sent_already and (commit.events or commit.state.turn is None):
            self._grown.add(session_id)
        if any(event.type == "turn.started" for event in commit.notable):
            self._before_first_token.add(session_id)
            asyncio.get_running_loop().call_later(START_DELAY_SECONDS, self._due.set)
        elif session_id in self._grown:
            self._due.set()


def _deliver(changes: JournalWatchers, payload: str, own_name: str) -> None:
    topic, _, rest = payload.partition(" ")
    sender, *parts = rest.split(" ")
    if sender != own_name and changes.is_watched(topic):
        changes.poke(topic, _decode_commit(parts) if parts else None)


async def relay(storage: Storage, channel: str) -> NoReturn:
    """Pass other processes' notifications on to this one's watchers."""
    changes = storage.journal.changes
    address = connection_parameters(storage.database.engine)
    heard = True
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(**address, autocommit=True) as connection:
                heard = True
                while True:
                    # Repeated, it shows a dead connection. The slow poll makes up for what that missed.
                    await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
                    changes.wake_all_watchers()
                    async for notice in connection.notifies(timeout=storage.settings.heartbeat):
                        _deliver(changes, notice.payload, address["application_name"])
        except psycopg.Error as error:
            if heard:
                log.warning("not listening to the database: %s", error)
            heard = False
            await asyncio.sleep(RECONNECT_SECONDS)
