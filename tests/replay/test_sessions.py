"""Replays of a session that the real Codex worked in, from its journal, its frames and its rollout."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
import zstandard
from replay.records import data, passed_over, replayed, story
from support import history, refused, until

from turnkeeper.api.replay import RebuiltEvent, Selection
from turnkeeper.testing import Gate, Rig, ScriptedModel, http_error, patch, say, shell, spawn_agent


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("worked"), model.url) as rig:
        client = rig.client
        session = client.create_session(rig.workspace, "work").id
        asking = shell("echo hi; exit 3", sandbox_permissions="require_escalated", justification="to see")
        model.script(asking, patch("*** Add File: a.txt\n+a"), say("do", "ne"))
        turn = client.send(session, "first", trace_id="trace-1")
        client.approve(session, until(client, turn, "approval.requested").data["id"])
        client.wait(turn)

        child_done = Gate()
        model.script(spawn_agent("child task"), say(child_done, "delegated"), when="delegate")
        model.script(say("child done"), when="child task")
        turn = client.send(session, "delegate")
        until(client, turn, "agent.ended")
        child_done.open()
        client.wait(turn)

        client.sleep(session)
        model.script(say("a", gate := Gate()), say("steered"))
        turn = client.send(session, "wander")
        gate.wait_until_reached()
        client.steer(session, "come back")
        client.wait(turn)

        model.script(http_error(500))
        client.run(session, "fail")
        client.wait(client.review(session, instructions="the herons"))
        client.wait(client.compact(session))
        client.sleep(session)
        frames = client.frames(session).splitlines()
        yield SimpleNamespace(
            rig=rig, client=client, id=session, frames=frames, events=history(client, session)
        )


def test_a_sessions_replay_is_its_stored_events_by_command_by_route_and_from_exported_frames(worked):
    rig, decode = worked.rig, msgspec.json.Decoder(RebuiltEvent).decode_lines
    export = rig.root / "frames.jsonl"
    assert rig.cli("replay", "work", "--frames", "-o", str(export)).returncode == 0
    by_command, by_route = rig.cli("replay", "work", "--json").stdout, worked.client.replay("work")

    for events in (decode(by_command), decode(by_route), replayed(export)[0]):
        assert [event.as_event() for event in events] == worked.events
        assert all(event.provenance.position == event.record for event in events)
    summary = replayed(export)[1]
    assert (summary.usage, summary.complete) == (worked.client.session("work").usage, True)


def test_the_frame_behind_an_event_can_be_fetched(worked):
    delta = next(event for event in worked.events if event.type == "message.delta")
    line = json.loads(worked.client.frames("work", after=delta.record - 1, limit=1))
    assert (line["kind"], line["frame"]["params"]["delta"]) == ("received", delta.data["text"])


def test_a_trace_id_selects_its_turn(worked):
    events = msgspec.json.Decoder(RebuiltEvent).decode_lines(worked.client.replay("work", trace="trace-1"))
    assert story(events) == [("first", "completed", "done")]
    with refused("turn_not_found"):
        worked.client.replay("work", trace="absent")


def test_bare_frames_and_the_rollout_tell_the_story_that_the_session_did(worked):
    entries = map(json.loads, worked.frames)
    bare = [json.dumps(entry["frame"]).encode() for entry in entries if entry["kind"] != "decided"]
    thread = worked.client.session("work").thread_id
    (rollout,) = worked.rig.data.rglob(f"rollout-*{thread}.jsonl")
    live = [
        (asked if "Review" not in asked else "Review the herons", *rest)
        for asked, *rest in story(worked.events)
    ]
    live[-1] = (None, *live[-1][1:])

    def tools(events):
        fields = ("item_id", "kind", "status", "command", "cwd", "output", "exit_code", "changes", "agents")
        return [[tool.get(name) for name in fields] for tool in data(events, "tool.completed")]

    def own_tokens(events):
        return sum(usage["total_tokens"] for usage in data(events, "usage") if "agent" not in usage)

    for source in (bare, rollout):
        events, summary = replayed(source)
        assert story(events) == live
        assert tools(events) == tools(worked.events)
        assert own_tokens(events) == own_tokens(worked.events)
        assert [steer["input"] for steer in data(events, "steer.accepted")] == ["come back"]
        assert [ended["error"]["code"] for ended in data(events, "turn.ended") if ended["error"]] == [
            "provider_error"
        ]
        assert (summary.identities, summary.complete, summary.passed_over) == ([thread], True, {})
    assert [said["text"] for said in data(replayed(bare)[0], "message.completed") if "agent" in said] == [
        "child done"
    ]


def test_a_saved_topic_has_duplicates_and_other_sessions_and_gives_the_same_events(worked):
    others = [line.replace(worked.id.encode(), b"ses_other") for line in worked.frames]
    topic = [line for pair in zip(worked.frames, others, strict=True) for line in pair]
    events, summary = replayed([*topic[:40], *topic[20:]], Selection(session=worked.id))

    assert [event.as_event() for event in events] == worked.events
    counts = {reason: passed.count for reason, passed in summary.passed_over.items()}
    assert counts == {"another_identity": len(others) + 10, "duplicate": 10}

    saved = [msgspec.json.encode(event) for event in (*worked.events[:9], *worked.events[6:])]
    events, summary = replayed(saved)
    assert ([event.as_event() for event in events], passed_over(summary)) == (
        worked.events,
        {"duplicate": [10, 11, 12]},
    )


def test_no_gap_in_the_frames_goes_unnoticed_or_spoils_the_turns_after_it(worked):
    last = story(worked.events)[-1]
    last_queued = max(event.record for event in worked.events if event.type == "turn.queued")
    cuts = [(0, end) for end in range(1, last_queued, 7)] + [(at, at + 1) for at in range(1, last_queued - 1)]
    for start, end in cuts:
        events, summary = replayed([*worked.frames[:start], *worked.frames[end:]])
        ended = [event for event in events if event.type == "turn.ended"][-1]
        assert (ended.data["status"], ended.provenance.complete) == (last[1], True), (start, end)
        assert not summary.complete
        assert all(event.seq is None for event in events if event.record > start)


def test_verify_says_where_the_stored_events_first_differ(worked):
    rig, victim = worked.rig, next(event for event in worked.events if event.data.get("text") == "done")
    agreed = rig.cli("replay", "work", "--verify")
    assert (agreed.returncode, f"{len(worked.events)} stored events" in agreed.stdout) == (0, True)

    (path,) = rig.data.glob("*.db")
    where = "WHERE first_seq <= :seq AND last_seq >= :seq"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        (stored,) = database.execute(f"SELECT events FROM batches {where}", {"seq": victim.seq}).fetchone()

        def store(events):
            database.execute(
                f"UPDATE batches SET events = :events {where}", {"seq": victim.seq, "events": events}
            )

        store(zstandard.compress(zstandard.decompress(stored).replace(b'"text":"done"', b'"text":"lied"')))
        differed = rig.cli("replay", "work", "--verify", "--json")
        store(b"rot")
        unreadable = worked.client.verify("work")
        store(stored)

    found = json.loads(differed.stdout)["difference"]
    assert (differed.returncode, found["seq"], found["record"]) == (1, victim.seq, victim.record)
    assert (found["stored"]["data"]["text"], found["rebuilt"]["data"]["text"]) == ("lied", "done")
    assert (unreadable.equal, "cannot be read" in unreadable.difference.reason) == (False, True)
