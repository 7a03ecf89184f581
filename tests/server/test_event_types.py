"""Each type of event has a payload, for Python and in OpenAPI."""

import ast
from pathlib import Path

import msgspec
import pytest
from event_schema import assert_typed, event_validator
from support import history, until

import turnkeeper
from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event, encode_events
from turnkeeper.journal.codex.frames import DELTA_EVENTS
from turnkeeper.testing import Gate, cut, patch, say, shell, spawn_agent


def event_of(type, data):
    return Event(1, "s", "t", type, "2027-01-01T00:00:00.000Z", data)


def test_the_events_of_the_real_codex_are_in_the_union(rig, client, model):
    session = client.create_session(rig.workspace, approvals="deny").id
    network = {"network": {"enabled": True}}
    gate = Gate()
    model.script(
        shell("echo hello"),
        patch("*** Add File: a\n+b"),
        shell("true", sandbox_permissions="with_additional_permissions", additional_permissions=network),
        say("one", gate, "two"),
    )
    turn = client.send(session, "work")
    until(client, turn, "message.delta")
    client.steer(session, "and more")
    gate.open()
    client.wait(turn)
    client.undo(session)
    model.script(cut("broken"))
    client.run(session, "fail")
    model.script(spawn_agent("child"))
    client.run(session, "delegate")

    events = history(client, session)

    assert_typed(rig, events)
    families = {event.type.partition(".")[0] for event in events}
    assert families >= {"session", "turn", "message", "tool", "approval", "steer", "files", "usage"}


def test_the_union_takes_what_is_new_and_refuses_what_is_wrong(rig, client):
    validator = event_validator(rig)

    def is_valid(type, **data):
        return validator.is_valid(msgspec.to_builtins(event_of(type, data)))

    assert is_valid("from.the_future", anything=1)
    assert is_valid("message.delta", item_id="i", text="t", agent="a", added_later=1)
    assert not is_valid("message.delta", item_id="i")
    assert not is_valid("turn.ended", status="bored")
    union = validator.schema["components"]["schemas"]["Event"]
    assert union["discriminator"]["mapping"].keys() == p.PAYLOAD_TYPES.keys()


@pytest.mark.parametrize(
    ("type", "data", "payload"),
    [
        ("message.delta", {"item_id": "i", "text": "t", "added_later": 1}, p.MessageDelta("i", "t")),
        ("turn.ended", {"status": "lost"}, p.TurnEnded("lost")),
        ("message.delta", {"item_id": "i", "text": 7}, p.Unknown()),
        ("from.the_future", {"message": 7}, p.Unknown()),
        ("from.the_future", {"message": "Hello."}, p.Announcement(message="Hello.")),
    ],
)
def test_an_event_is_read_as_far_as_it_is_understood(type, data, payload):
    assert event_of(type, data).payload == payload


def find_calls():
    """Yield the file and the dotted name of each call in the source."""
    source = Path(turnkeeper.__file__).parent
    for path in source.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call):
                yield path.relative_to(source).as_posix(), ast.unparse(node.func)


def test_every_type_that_the_source_emits_is_in_the_union():
    calls = set(find_calls())
    called = {vars(p).get(name.removeprefix("p.")) for _, name in calls if name.startswith("p.")}
    built = {kind for kind in called if isinstance(kind, type) and issubclass(kind, p.Payload)}
    assert p.TurnEnded in built
    assert built <= set(p.PAYLOAD_TYPES.values())
    assert set(DELTA_EVENTS.values()) <= p.PAYLOAD_TYPES.keys()
    # Only these make an event without a payload: from one, or from a stored event.
    untyped = ("Noted", "d.Noted", "decisions.Noted", "Event", "RebuiltEvent", "r.append", "reducer.append")
    assert {file for file, name in calls if name in untyped} == {
        "api/replay.py",
        "journal/decisions.py",
        "journal/reducer/decisions.py",
        "journal/reducer/reduction.py",
        "replay/collector.py",
        "replay/formats/journal.py",
    }


def test_a_type_cannot_have_two_payloads():
    with pytest.raises(TypeError, match="usage"):

        class Again(p.Payload, frozen=True):
            event_type = "usage"


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_saved_events_that_lack_their_fields_are_replayed_with_a_note(rig, flags):
    wrong = {"item_id": [], "text": 1, "agent": 2, "status": {}, "runner": "x", "usage": 3, "input": 4}
    events = [event_of(type, data) for type in p.PAYLOAD_TYPES for data in ({}, wrong)]
    events.append(event_of("message.completed", {"item_id": "i", "text": "Still here"}))
    for seq, event in enumerate(events, 1):
        event.seq = seq
    saved = rig.root / "events.jsonl"
    saved.write_bytes(encode_events(events))

    done = rig.cli("replay", str(saved), *flags)

    assert "Traceback" not in done.stderr
    assert "The turn.ended event at" in done.stdout
    assert "Still here" in done.stdout
