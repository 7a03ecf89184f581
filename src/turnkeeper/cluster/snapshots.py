"""A session's saved files in the database: named streams of pieces, and a manifest that lists them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.cluster_tables import saved_pieces as pieces
from turnkeeper.store.cluster_tables import saves
from turnkeeper.store.tables import sessions
from turnkeeper.workspace.snapshot.state import TreeState

FORMAT = 1
PIECE_BYTES = 1 << 20
PIECES_PER_TRIP = 32


class Log(Struct, frozen=True):
    """A file that grows by lines."""

    size: int
    # A digest of its first line, which is rewritten when a thread's tools change.
    head: str


class Manifest(Struct, frozen=True, kw_only=True):
    """What a save holds. The defaults describe a session that has not been saved yet."""

    format: int = FORMAT
    number: int = 0
    thread_id: str | None = None
    fork: bool = False
    # By their paths in the session's folder.
    logs: dict[str, Log] = {}
    tree: TreeState | None = None
    left_out: list[str] = []
    # How many packs of checkpoints there are, each building on the last, and the commit they end at.
    packs: int = 0
    checkpoint: str | None = None


@dataclass(frozen=True)
class Span:
    """A file on this machine that holds, or is to hold, a saved file's bytes from `start` on."""

    name: str
    path: Path
    start: int = 0


@dataclass
class SnapshotDelta:
    """What a save adds to the one before, and what it drops."""

    manifest: Manifest
    newly_left_out: dict[str, str]
    spans: list[Span] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


class Version(NamedTuple):
    moves: int
    saves: int


_VERSION = select(sessions.c.moves, saves.c.number).outerjoin(saves).where(sessions.c.id == bindparam("key"))


_PIECES_FROM = (
    select(*pieces.c["start", "data"])
    .where(pieces.c.session_id == bindparam("key"), pieces.c.name == bindparam("stream"))
    .where(pieces.c.start >= bindparam("offset"))
    .order_by(pieces.c.start)
    .limit(PIECES_PER_TRIP)
)


def read_version(connection: Connection, session_id: str) -> Version | None:
    row = connection.execute(_VERSION, {"key": session_id}).first()
    return None if row is None else Version(row.moves, row.number or 0)


class SnapshotStore:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def manifest(self, connection: Connection, session_id: str) -> Manifest:
        box = connection.scalar(select(saves.c.manifest).where(saves.c.session_id == session_id))
        if box is None:
            return Manifest()
        manifest = msgspec.json.decode(self._unpack(box, session_id), type=Manifest)
        if manifest.format > FORMAT:
            raise TurnkeeperError.of(
                "save_failed", "A newer Turnkeeper saved the session.", hint="Upgrade this one."
            )
        return manifest

    def store(self, connection: Connection, session_id: str, delta: SnapshotDelta) -> None:
        """Write a save. The caller holds the session's row lock."""
        manifest = delta.manifest
        last = read_version(connection, session_id)
        if last is None or last.saves != manifest.number - 1:
            raise TurnkeeperError.of("save_failed", "The session was saved from another machine meanwhile.")
        if delta.dropped:
            named = delete(pieces).where(
                pieces.c.session_id == session_id, pieces.c.name == bindparam("dropped")
            )
            connection.execute(named, [{"dropped": name} for name in delta.dropped])
        rows = (row for span in delta.spans for row in self._pieces(session_id, span))
        while some := list(islice(rows, PIECES_PER_TRIP)):
            connection.execute(insert(pieces), some)
        row = {"number": manifest.number, "manifest": self._pack(msgspec.json.encode(manifest), session_id)}
        if manifest.number == 1:
            connection.execute(insert(saves), {**row, "session_id": session_id})
        else:
            connection.execute(update(saves).where(saves.c.session_id == session_id), row)

    def download(self, connection: Connection, session_id: str, span: Span) -> None:
        span.path.parent.mkdir(parents=True, exist_ok=True)
        stream = {"key": session_id, "stream": span.name}
        more = True
        with span.path.open("wb") as file:
            while more:
                rows = connection.execute(_PIECES_FROM, {**stream, "offset": span.start + file.tell()}).all()
                file.writelines(self._unpack(box, session_id, span.name, start) for start, box in rows)
                more = len(rows) == PIECES_PER_TRIP

    def _pieces(self, session_id: str, span: Span) -> Iterator[dict[str, object]]:
        start = span.start
        with span.path.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                box = self._pack(piece, session_id, span.name, start)
                yield {"session_id": session_id, "name": span.name, "start": start, "data": box}
                start += len(piece)

    def _pack(self, data: bytes, *label: object) -> bytes:
        return self._cipher.seal(zstandard.compress(data, 1), *label)

    def _unpack(self, box: bytes, *label: object) -> bytes:
        return zstandard.decompress(self._cipher.open(box, *label))
