"""Rows that answer queries quickly. Each is derived from the journal, in the same transaction."""

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from turnkeeper.protocol.api import Runner, Turn, Usage
from turnkeeper.protocol.decisions import Configured
from turnkeeper.protocol.errors import Problem
from turnkeeper.protocol.events import Event, in_feed
from turnkeeper.protocol.records import Record
from turnkeeper.store.tables import feed, feed_head, labels, sessions, turns

decode_turn = msgspec.json.Decoder(Turn).decode

_THE_TURN = (turns.c.session_id == bindparam("session")) & (turns.c.id == bindparam("key"))
LOAD_TURN = select(turns.c.turn).where(_THE_TURN)
_SAVE_TURN = update(turns).where(_THE_TURN)
_ADD_TURN = insert(turns)
_ADVANCE_FEED = (
    update(feed_head)
    .values(position=feed_head.c.position + bindparam("count"))
    .returning(feed_head.c.position)
)
_ADD_TO_FEED = insert(feed)


def project_options(connection: Connection, session_id: str, record: Record) -> None:
    options = msgspec.json.decode(record[1:], type=Configured).options
    connection.execute(
        update(sessions).where(sessions.c.id == session_id), {"options": msgspec.json.encode(options)}
    )
    connection.execute(delete(labels).where(labels.c.session_id == session_id))
    if options.metadata:
        rows = [
            {"session_id": session_id, "key": key, "value": text} for key, text in options.metadata.items()
        ]
        connection.execute(insert(labels), rows)


def project_events(connection: Connection, events: list[Event], *, news: bool) -> None:
    notable = list(filter(in_feed, events))
    for event in notable:
        if event.type.startswith("turn."):
            _project_turn(connection, event)
    if not (notable and news):
        return
    last = connection.execute(_ADVANCE_FEED, {"count": len(notable)}).scalar_one()
    rows = [
        {"position": position, "session_id": event.session_id, "event": msgspec.json.encode(event)}
        for position, event in enumerate(notable, last - len(notable) + 1)
    ]
    connection.execute(_ADD_TO_FEED, rows)


def queued_turn(event: Event) -> Turn:
    data = event.data
    return Turn(
        id=event.turn_id or "",
        session_id=event.session_id,
        number=data["number"],
        kind=data["kind"],
        status="queued",
        input=data["input"],
        runner=msgspec.convert(data["runner"], Runner),
        trace_id=data["trace_id"],
        seq=event.seq,
        created_at=event.time,
    )


def _project_turn(connection: Connection, event: Event) -> None:
    data = event.data
    if event.type == "turn.queued":
        turn = queued_turn(event)
        row = {"session_id": turn.session_id, "id": turn.id, "number": turn.number, "trace_id": turn.trace_id}
        connection.execute(_ADD_TURN, {**row, "turn": msgspec.json.encode(turn)})
        return
    key = {"session": event.session_id, "key": event.turn_id}
    turn = decode_turn(connection.execute(LOAD_TURN, key).scalar_one())
    turn.held = event.type == "turn.held"
    if event.type == "turn.started":
        turn.status, turn.started_at = "running", event.time
    if event.type in ("turn.started", "turn.fell_back"):
        turn.runner = msgspec.convert(data["runner"], Runner)
    elif event.type == "turn.ended":
        turn.status, turn.ended_at, turn.ended_seq = data["status"], event.time, event.seq
        turn.reply, turn.output, turn.partial = data["reply"], data["output"], data["partial"]
        turn.error = msgspec.convert(data["error"], Problem | None)
        turn.usage = msgspec.convert(data["usage"], Usage)
    connection.execute(_SAVE_TURN, {**key, "turn": msgspec.json.encode(turn)})
