"""Properties of the pure core, on a journal that the real Codex wrote."""

import asyncio
import json
import re
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.journal.codex.stream_redaction import StreamRedactor
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import State
from turnkeeper.process.pipes import Spool
from turnkeeper.redaction import Redactor, error_excerpt
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig, ScriptedModel, cut, patch, say, shell, spawn_agent

pytestmark = pytest.mark.xdist_group("properties")

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "id", "path", "x"]), inner)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("journal"), model.url) as rig:
        session = rig.client.create_session(rig.workspace, approvals="deny").id
        network = {"network": {"enabled": True}, "file_system": {"write": [str(rig.root / "home")]}}
        model.script(
            shell("echo héllo"),
            patch(f"*** Add File: {rig.root}/a\n+b"),
            shell("true", sandbox_permissions="with_additional_permissions", additional_permissions=network),
            say("你", "好"),
            cut("broken"),
            spawn_agent("child"),
        )
        for prompt in ("one", "two", "three"):
            rig.client.run(session, prompt)
        rig.client.stop_server()

        async def read(storage):
            return [record async for batch in storage.journal.batches(session) for record in batch.records()]

        with open_storage(load_settings(rig.env)) as storage:
            return asyncio.run(read(storage))


def pieces(data, sequence):
    cuts = data.draw(st.lists(st.integers(0, len(sequence)), max_size=12))
    return [sequence[start:end] for start, end in pairwise([0, *sorted(cuts), len(sequence)])]


def reloaded(state):
    return msgspec.json.decode(msgspec.json.encode(state), type=State)


@given(st.data())
def test_the_reducer_gives_the_same_events_wherever_it_is_restarted(journal, data):
    state, events = State("s"), []
    for records in pieces(data, journal):
        state = reloaded(state)
        events += reduce(state, records, 0)
    assert events == reduce(State("s"), journal, 0)
    assert sum(event.type == "turn.ended" for event in events) == 3


@settings(max_examples=40)
@given(st.data())
def test_a_spool_gives_the_same_lines_however_the_bytes_are_cut(journal, tmp_path_factory, data):
    path = tmp_path_factory.mktemp("spool") / "stdout"
    path.touch()
    spool, lines = Spool(path, 0), []
    with path.open("ab", buffering=0) as file:
        for piece in pieces(data, b"\n".join(journal) + b"\n"):
            file.write(piece)
            lines += spool.read_lines()
            if data.draw(st.booleans()):
                spool.free(spool.offset)
                spool.close()
                spool = Spool(path, spool.offset)
    spool.close()
    assert lines == journal


@settings(max_examples=100)
@given(st.data())
def test_no_damage_to_a_frame_stops_the_reducer_or_ends_a_turn_twice(journal, data):
    def damaged(value):
        if isinstance(value, dict | list) and value and data.draw(st.integers(0, 9)):
            key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
            value[key] = damaged(value[key])
            return value
        return data.draw(JSON)

    records = list(journal)
    for index in data.draw(
        st.sets(st.sampled_from([i for i, r in enumerate(journal) if r[:1] == b"<"]), min_size=8)
    ):
        records[index] = b"<" + json.dumps(damaged(json.loads(journal[index][1:]))).encode()
    records.insert(data.draw(st.integers(0, len(records))), b"<" + data.draw(st.binary()))
    state = State("s")
    events = reduce(state, StreamRedactor(Redactor()).feed(records, 0), 0)

    assert [event.seq for event in events] == list(range(1, reloaded(state).seq + 1))
    ended = [event.turn_id for event in events if event.type == "turn.ended"]
    assert len(ended) == len(set(ended))


SECRETS = ["correct-horse-battery", 'quo"te\\slash-é-99', "aaaaaaaab"]
SHAPED = ["sk-proj-" + "Ab3_" * 8, "AKIA" + "Q7" * 8]
ORDINARY = ["words ", "correct-horse", "aaa ", "sk-learn ", "TOKEN=example", "\n", "好"]


def delta(item, text):
    params = {"threadId": "t", "itemId": item, "delta": text}
    return json.dumps({"method": "item/agentMessage/delta", "params": params}).encode()


@settings(max_examples=400)
@given(st.lists(st.sampled_from(SECRETS + SHAPED + ORDINARY), min_size=1, max_size=6), st.data())
def test_a_secret_is_removed_however_it_is_split_and_wherever_the_server_dies(parts, data):
    text, redactor = " ".join(parts), Redactor(SECRETS)
    lines = [line for piece in pieces(data, text) for line in (delta("a", piece), delta("other", "x"))]
    lines.append(
        json.dumps({"method": "item/completed", "params": {"item": {"id": "a", "text": text}}}).encode()
    )
    stream, out, offset = StreamRedactor(redactor), [], 0
    for batch in pieces(data, lines):
        out += stream.feed(batch, offset)
        offset += len(batch)
        if data.draw(st.booleans()):
            held_from = offset if stream.held_from is None else stream.held_from
            stream = StreamRedactor(redactor)
            stream.feed(lines[held_from:offset], held_from)

    *deltas, completed = (json.loads(line)["params"] for line in out)
    hidden = SECRETS + SHAPED
    assert completed["item"]["text"] == " ".join("[redacted]" if part in hidden else part for part in parts)
    # The first three characters may be out before anything marks them as a secret's.
    expected = " ".join(
        f"{re.escape(part[0])}?{re.escape(part[1])}?{re.escape(part[2])}?\\[redacted]"
        if part in hidden
        else re.escape(part)
        for part in parts
    )
    assert re.fullmatch(expected, "".join(params["delta"] for params in deltas if params["itemId"] == "a"))


def test_error_text_loses_a_password_in_a_url_and_keeps_a_port():
    assert error_excerpt("at http://127.0.0.1:4000/v1/responses") == "at http://127.0.0.1:4000/v1/responses"
    assert error_excerpt("via http://ada:hunter2@proxy:80") == "via http://ada:[redacted]@proxy:80"


def test_a_word_that_ends_in_sk_is_not_a_key():
    redactor = Redactor()
    for text in ("flask-admin-dashboard-template-project", "task-9e107d9d372bb6826bd81d3542a419d6"):
        pieces = [delta("a", text[:4]), delta("a", text[4:12]), delta("a", text[12:])]
        stream = StreamRedactor(redactor)
        assert redactor.text(text) == text
        assert [line for piece in pieces for line in stream.feed([piece], 0)] == pieces
    assert redactor.text(f"\\n{SHAPED[0]} \x1b[1m{SHAPED[0]} task-admin-{SHAPED[1]}") == (
        "\\n[redacted] \x1b[1m[redacted] task-admin-[redacted]"
    )


def test_a_key_is_found_after_an_escaped_newline_and_inside_nested_json():
    line = json.dumps({"a": f"x\n{SHAPED[0]}", "b": json.dumps({"c": SECRETS[1]})}).encode()
    assert json.loads(Redactor(SECRETS).line(line)) == {"a": "x\n[redacted]", "b": '{"c": "[redacted]"}'}
