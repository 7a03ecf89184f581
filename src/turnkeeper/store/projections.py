"""Rows that answer queries quickly. Each is derived from the journal, in the same transaction."""

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from turnkeeper.api.events import Event, advance_turn, queued_turn
from turnkeeper.api.sessions import Turn
from turnkeeper.journal.decisions import Configured
from turnkeeper.journal.records import Record
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.search import fold_prompt
from turnkeeper.store.tables import feed, feed_head, labels, sessions, turns
from turnkeeper.store.webhook_messages import HAS_WEBHOOKS, queue_session_messages

decode_turn = msgspec.json.Decoder(Turn).decode

_THE_TURN = (turns.c.session_id == bindparam("session")) & (turns.c.id == bindparam("key"))
LOAD_TURN = select(turns.c.turn).where(_THE_TURN)
_LOAD_TURN = Prepared(LOAD_TURN)
_SAVE_TURN = Prepared(update(turns).where(_THE_TURN))
_ADD_TURN = Prepared(insert(turns))
_ADVANCE_FEED = Prepared(
    update(feed_head)
    .values(position=feed_head.c.position + bindparam("count"))
    .returning(feed_head.c.position, HAS_WEBHOOKS)
)
_ADD_TO_FEED = Prepared(insert(feed))
_SAVE_SESSION = Prepared(update(sessions).where(sessions.c.id == bindparam("session")))
_DROP_LABELS = Prepared(delete(labels).where(labels.c.session_id == bindparam("session")))


def project_options(connection: Connection, session_id: str, record: Record) -> None:
    options = msgspec.json.decode(record[1:], type=Configured).options
    _SAVE_SESSION.run(connection, session=session_id, options=msgspec.json.encode(options))
    _DROP_LABELS.run(connection, session=session_id)
    if options.metadata:
        rows = [
            {"session_id": session_id, "key": key, "value": text} for key, text in options.metadata.items()
        ]
        connection.execute(insert(labels), rows)


def project_events(connection: Connection, notable: list[Event], *, news: bool) -> None:
    for event in notable:
        if event.type.startswith("turn."):
            _project_turn(connection, event)
    if not (notable and news):
        return
    last, has_webhooks = _ADVANCE_FEED.run(connection, count=len(notable)) or ()
    first = last - len(notable) + 1
    if has_webhooks:
        queue_session_messages(connection, notable, first)
    for position, event in enumerate(notable, first):
        encoded = msgspec.json.encode(event)
        _ADD_TO_FEED.run(connection, position=position, session_id=event.session_id, event=encoded)


def _project_turn(connection: Connection, event: Event) -> None:
    if event.type == "turn.queued":
        turn = queued_turn(event)
        row = {"session_id": turn.session_id, "id": turn.id, "number": turn.number, "trace_id": turn.trace_id}
        _ADD_TURN.run(connection, **row, turn=msgspec.json.encode(turn))
        return
    key = {"session": event.session_id, "key": event.turn_id}
    turn = advance_turn(decode_turn(_LOAD_TURN.value(connection, **key)), event)
    _SAVE_TURN.run(connection, **key, turn=msgspec.json.encode(turn))
    if event.type == "turn.started":
        _SAVE_SESSION.run(connection, session=turn.session_id, search_prompt=fold_prompt(turn.input))
