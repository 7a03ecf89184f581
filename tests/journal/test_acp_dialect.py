"""What ACP's frames mean to the reducer, for the cases that no real agent shows on demand."""

import json
from itertools import pairwise

import msgspec
import pytest
from acp import schema
from hypothesis import given
from hypothesis import strategies as st

from turnkeeper.api.sessions import NewTurn, Runner, Usage
from turnkeeper.journal import decisions as d
from turnkeeper.journal.acp.stream_redaction import ChunkRedactor
from turnkeeper.journal.records import to_record
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor

RUNNER = Runner("some")


def encode(**frame):
    return json.dumps({"jsonrpc": "2.0", **frame}).encode()


def update(kind, /, **fields):
    return encode(
        method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    )


def chunk(text, kind="agent_message_chunk", **fields):
    return update(kind, content={"type": "text", "text": text}, **fields)


def ending(reason="end_turn"):
    return encode(id="prompt-1", result={"stopReason": reason})


def play(*items, agent="some"):
    """Reduce a turn's records one by one, saving and loading the state in between."""
    start = [
        d.TurnAccepted("t", NewTurn(input="hi"), RUNNER),
        d.TurnStarted("t", RUNNER),
        d.AcpStarted(d.AgentProcess("home", 1, 0, "f"), agent, "Some", is_metered=True),
        d.ThreadOpened("s"),
        b">" + encode(id="prompt-1", method="session/prompt"),
        b">" + encode(id="receipt", method="_turnkeeper/receipt"),
    ]
    state = State("s")
    events = []
    for item in (*start, *items):
        record = to_record(item) if not isinstance(item, bytes) else item if item[:1] == b">" else b"<" + item
        events += reduce(state, [record], 1)
        state = msgspec.json.decode(msgspec.json.encode(state), type=State)
    return state, events[3:]


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (ending("max_tokens"), "failed", "context_full"),
        (ending("refusal"), "failed", "provider_policy_refused"),
        (ending("cancelled"), "interrupted", "turn_interrupted"),
        (ending("from a later version"), "failed", "agent_failed"),
        (encode(id="prompt-1", result=None), "failed", "agent_failed"),
        (encode(id="prompt-1", error={"code": 429, "message": "Slow"}), "failed", "provider_rate_limited"),
        (
            encode(id="prompt-1", error={"code": -32603, "message": "API Error: 529"}),
            "failed",
            "provider_overloaded",
        ),
        (encode(id="prompt-1", error={"code": -32000, "message": "Log in"}), "failed", "not_logged_in"),
    ],
)
def test_only_end_turn_is_a_success(reply, status, code):
    state, events = play(chunk("Sorry"), reply)
    assert (state.turn.outcome.status, state.turn.outcome.error.code) == (status, code)
    assert [event.type for event in events] == ["message.delta"]


def test_chunks_become_messages_and_a_retried_one_is_abandoned():
    state, events = play(
        chunk("Hm", "agent_thought_chunk"),
        chunk("par"),
        chunk("Retrying", "agent_thought_chunk", _meta={"retry": True}),
        update("from_a_later_version", content=7),
        chunk("who"),
        chunk("aside", _meta={"claudeCode": {"parentToolUseId": "task"}}),
        chunk("le"),
        update("usage_update", used=110, size=1000),
        ending(),
    )
    told = [(event.type, event.text) for event in events if not event.type.endswith(".delta")]
    assert told == [
        ("reasoning.completed", "Hm"),
        ("message.completed", "par"),
        ("message.abandoned", ""),
        ("reasoning.completed", "Retrying"),
        ("message.completed", "whole"),
    ]
    assert (state.turn.outcome.status, state.turn.message.text) == ("completed", "whole")


def test_a_turn_whose_last_try_broke_off_too_is_no_success():
    state, _ = play(chunk("par"), chunk("par", _meta={"retry": True}), ending())
    assert (state.turn.outcome.status, state.turn.outcome.error.code) == ("failed", "provider_stream_failed")


def test_the_held_end_of_a_retried_chunk_does_not_take_its_start_back():
    lines = [chunk("whole s", _meta={"retry": True}), update("usage_update"), ending()]
    state, _ = play(*ChunkRedactor(Redactor()).feed(lines, 0))
    assert state.turn.message.text == "whole s"


@pytest.mark.parametrize(("cancelled", "status"), [(True, "failed"), (False, "completed")])
def test_a_command_that_a_cancel_killed_is_not_completed_whatever_the_agent_says(cancelled, status):
    cancel = [b">" + encode(method="session/cancel")] if cancelled else []
    _, events = play(
        update("tool_call", toolCallId="c", title="sleep 9", kind="execute", status="in_progress"),
        *cancel,
        update("tool_call_update", toolCallId="c", status="completed"),
    )
    assert (events[-1].type, events[-1].data["status"]) == ("tool.completed", status)


def test_the_official_types_give_a_plan_and_an_edit():
    def official(model):
        fields = model.model_dump(by_alias=True, exclude_none=True)
        return update(fields.pop("sessionUpdate"), **fields)

    entry = schema.PlanEntry(content="Look", priority="high", status="in_progress")
    diff = schema.FileEditToolCallContent(type="diff", path="/w/a", old_text="a\nb\n", new_text="a\nc\n")
    _, (plan, started, completed) = play(
        official(schema.AgentPlanUpdate(session_update="plan", entries=[entry])),
        official(
            schema.ToolCallStart(session_update="tool_call", tool_call_id="c", title="Edit", kind="edit")
        ),
        official(
            schema.ToolCallProgress(
                session_update="tool_call_update", tool_call_id="c", status="completed", content=[diff]
            )
        ),
    )
    assert plan.data["plan"] == [{"step": "Look", "status": "inProgress"}]
    assert (started.type, started.data["kind"]) == ("tool.started", "file_change")
    assert completed.data["changes"][0]["diff"] == "@@ -1,2 +1,2 @@\n a\n-b\n+c\n"


@pytest.mark.parametrize("arrived", [True, False])
def test_a_silent_turn_is_kept_after_an_adoption_only_if_its_receipt_was_answered(arrived):
    unknown = {"code": -32601, "message": "Method not found"}
    receipt = [encode(id="receipt", error=unknown)] if arrived else []
    barrier = b">" + encode(id="barrier", method="_turnkeeper/barrier")
    state, _ = play(d.Adopted(), barrier, *receipt, encode(id="barrier", error=unknown))
    assert state.turn.sent
    assert (state.turn.outcome and state.turn.outcome.status) == (None if arrived else "lost")


@pytest.mark.parametrize(
    ("reply", "queued"), [([encode(id="x", result={"outcome": "promptRequired"})], 1), ([], 0)]
)
def test_a_steer_becomes_a_turn_only_if_the_agent_surely_did_not_take_it(reply, queued):
    steer = d.SteerAccepted("x", "left", d.TurnAccepted("x", NewTurn(input="left"), RUNNER))
    state, _ = play(
        steer, b">" + encode(id="x", method="_session/steering"), *reply, d.TurnEnded("t", "completed")
    )
    assert len(state.queue) == queued


def test_the_gateways_count_is_added_once_and_an_estimate_is_called_one():
    first = d.Metered(Usage(total_tokens=10), 1)
    state, events = play(first, first, d.Metered(Usage(total_tokens=25), 2, estimated=1))
    assert [event.data.get("total_tokens") or event.data["code"] for event in events] == [
        10,
        15,
        "usage_partial",
    ]
    assert state.usage == state.turn.usage == Usage(total_tokens=25)


SECRETS = ["correct-horse-battery", 'quo"te\\slash-é-99', "sk-proj-" + "Ab3_" * 8]


@given(
    st.lists(st.sampled_from([*SECRETS, "words", "correct-horse", "s", "好"]), min_size=1, max_size=5),
    st.data(),
)
def test_a_secret_is_removed_however_it_is_split_and_wherever_the_server_dies(parts, data):
    text = " ".join(parts)
    redactor = Redactor(SECRETS[:2])
    cuts = sorted({0, len(text), *data.draw(st.lists(st.integers(0, len(text))))})
    between = [update("usage_update", size=1), encode(id="barrier", error={"code": -32601})]
    lines = [line for start, end in pairwise(cuts) for line in (chunk(text[start:end]), *between)]
    lines.append(ending())
    stream = ChunkRedactor(redactor)
    out = []
    for offset, line in enumerate(lines):
        out += stream.feed([line], offset)
        if (held_from := stream.held_from) is not None and data.draw(st.booleans()):
            stream = ChunkRedactor(redactor)
            stream.feed(lines[held_from : offset + 1], held_from)

    state, _ = play(*out)
    assert state.turn.message.text == " ".join("[redacted]" if part in SECRETS else part for part in parts)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("Output: a\nb\nProcess Group PGID: 7", ("completed", 0, "a\nb")),
        ("Output: (empty)\nExit Code: 4\nBackground PIDs: 8, 9\nProcess Group PGID: 7", ("failed", 4, "")),
        ("Output: a\nProcess Group PGID: 1\nExit Code: 2\nProcess Group PGID: 7", ("failed", 2, None)),
        ("Output: a\nSignal: 9\nProcess Group PGID: 7", ("failed", None, "a")),
        ("Command was automatically cancelled because it exceeded the timeout", ("failed", None, None)),
        ("Command moved to background (PID: 7).", ("completed", None, None)),
    ],
)
def test_how_a_command_of_gemini_cli_ended_is_read_from_its_report(report, expected):
    content = [{"type": "content", "content": {"type": "text", "text": report}}]
    call = update("tool_call", toolCallId="c", title="x", kind="execute", status="completed", content=content)
    ended = play(call, agent="gemini")[1][-1].data
    status, exit_code, output = expected
    assert (ended["status"], ended.get("exit_code")) == (status, exit_code)
    assert output is None or ended.get("output", "") == output
