"""Each format, read with no server and no Codex."""

import json

import msgspec
import pytest
from replay.records import (
    OTHER,
    THREAD,
    data,
    frame,
    lines,
    oldest_rollout,
    passed_over,
    replayed,
    samples,
    story,
    turn_frames,
    unmarked_rollout,
)
from support import refused

from turnkeeper.api.replay import Selection


def test_the_public_rollout_has_each_message_call_and_token_once():
    (path,) = samples().glob("rollout-2026-02-23*")
    events, summary = replayed(path)

    ((prompt, status, reply),) = story(events)
    assert ("len=98" in prompt, status, "len=647" in reply) == (True, "completed", True)
    counts = [
        len(data(events, type)) for type in ("message.completed", "reasoning.completed", "tool.completed")
    ]
    assert counts == [6, 6, 5]
    final_total = json.loads(path.read_bytes().splitlines()[-2])["payload"]["info"]["total_token_usage"]
    assert msgspec.to_builtins(summary.usage) == final_total
    assert data(events, "session.woke")[0]["codex_version"] == "0.104.0-alpha.1"
    assert (summary.complete, summary.passed_over) == (True, {})


def test_the_composite_rollout_is_read_to_its_end_and_not_passed_off_as_whole():
    events, summary = replayed(samples() / "agent-sessions-composite.jsonl")

    assert story(events)[0][:2] == ("List the files", "interrupted")
    assert data(events, "turn.ended")[0]["partial"] == "Found 2 files."
    kinds = {tool["kind"] for tool in data(events, "tool.completed")}
    assert kinds == {"command", "file_change", "mcp", "function", "web_search", "agent", "image"}
    assert (summary.usage.total_tokens, summary.complete) == (16422, False)
    assert list(summary.passed_over) == ["unknown_record"]


def test_the_public_transcripts_give_their_approval_and_only_their_own_tokens():
    events, summary = replayed(samples() / "tidebreak-approval-approve.ndjson")
    assert story(events)[0][1:] == ("completed", "42")
    assert [verdict["decision"] for verdict in data(events, "approval.resolved")] == ["approve"]
    assert (summary.usage.total_tokens, summary.complete, summary.passed_over) == (28912, True, {})

    events, summary = replayed(samples() / "tidebreak-resume.ndjson")
    assert story(events) == [("Reply with exactly: second turn", "completed", "second turn")]
    assert summary.usage.total_tokens == 29895 - 14537


def test_the_public_exec_output_has_null_for_what_exec_does_not_print():
    events, summary = replayed(samples() / "takopi-all_formats.jsonl")

    assert story(events) == [
        (None, "completed", "Updated src/compute_answer.py and tests pass."),
        (None, "failed", None),
    ]
    assert {(e.seq, e.session_id, e.turn_id, e.time, e.record) for e in events} == {(None,) * 5}
    assert [ended["usage"] and ended["usage"]["total_tokens"] for ended in data(events, "turn.ended")] == [
        2572,
        None,
    ]
    statuses = [tool.get("status") for tool in data(events, "tool.completed")]
    assert statuses == ["completed", "failed"] * 3 + [None]
    assert (len(data(events, "plan.updated")), summary.complete) == (3, True)

    events, summary = replayed(samples() / "agentcmd-stream-output-5.jsonl")
    assert story(events)[0][2].startswith("Found 1 text file")
    assert (summary.usage.total_tokens, summary.usage.cached_input_tokens) == (6309, 2944)


def test_the_oldest_rollouts_give_turns_whose_ends_are_marked_as_inferred():
    events, summary = replayed(oldest_rollout())

    assert story(events) == [("count the herons", "completed", "three"), ("and the egrets?", "lost", None)]
    tools = [(t["command"], t["output"], t["status"]) for t in data(events, "tool.completed")]
    assert tools == [
        ("bash -lc 'wc -l herons'", "3 herons\n", "completed"),
        ("bash -lc 'wc -l egrets'", "no such file\n", "failed"),
    ]
    assert ("inferred" in summary.incomplete_turns[0].reason, summary.usage) == (True, None)


def test_early_exec_output_pairs_each_tools_beginning_with_its_end():
    told = [
        {"type": "task_started"},
        {"type": "patch_apply_begin", "call_id": "p", "changes": {"a.txt": {"add": {"content": "a\n"}}}},
        {"type": "patch_apply_end", "call_id": "p", "success": True},
        {"type": "token_count", "input_tokens": 9, "cached_input_tokens": None, "total_tokens": 10},
        {"type": "exec_command_begin", "call_id": "c", "command": ["cat", "a.txt"]},
        {"type": "exec_command_end", "call_id": "c", "aggregated_output": "a\n", "exit_code": 0},
        {"type": "agent_message", "message": "done"},
        {"type": "token_count", "input_tokens": 9, "cached_input_tokens": None, "total_tokens": 10},
    ]
    heading = {"workdir": "/work", "sandbox": "read-only", "provider": "openai"}
    events, summary = replayed(
        lines(heading, {"prompt": "add a"}, *({"id": "0", "msg": msg} for msg in told))
    )

    assert story(events) == [("add a", "completed", "done")]
    tools = [(tool["title"], tool["status"], tool.get("output")) for tool in data(events, "tool.completed")]
    assert tools == [("a.txt", "completed", None), ("cat a.txt", "completed", "a\n")]
    assert (summary.usage.total_tokens, summary.passed_over) == (20, {})


def test_a_rollout_says_each_message_twice_and_a_replay_once_even_if_the_next_is_the_same():
    events, summary = replayed(unmarked_rollout())

    assert story(events) == [
        ("my bird is the heron", "completed", "noted"),
        ("say it again", "completed", "noted"),
    ]
    assert (len(data(events, "message.completed")), summary.usage.total_tokens) == (2, 20)
    only_model_items = [line for line in unmarked_rollout() if b"event_msg" not in line]
    assert story(replayed(only_model_items)[0]) == story(events)


def test_events_name_their_source_their_line_and_their_turn():
    events, _ = replayed(lines(*turn_frames("t1", "greet", "Hel", "lo")))

    deltas = [event for event in events if event.type == "message.delta"]
    assert [msgspec.structs.astuple(event.provenance) for event in deltas] == [
        ("test", "app-server", line, THREAD, 1, True) for line in (4, 5)
    ]
    assert [(event.seq, event.turn_id, event.time) for event in deltas] == [(None, "t1", None)] * 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda sent, frame: {"dir": "out" if sent else "in", "msg": frame},
        lambda sent, frame: {"dir": "in" if sent else "out", "msg": frame},
        lambda sent, frame: {"direction": "SEND" if sent else "RECV", "payload": frame},
        lambda sent, frame: {"direction": "stdin" if sent else "stdout", "line": json.dumps(frame)},
        lambda sent, frame: {"direction": "up" if sent else "down", "message": frame},
        lambda sent, frame: frame,
    ],
)
def test_a_transcript_reads_the_same_however_its_directions_are_written(wrap):
    *before, ending = turn_frames("t1", "greet", "Hello")
    request = {"id": 1, **frame("item/commandExecution/requestApproval", turn="t1", command="rm -r build")}
    talk = [
        (True, {"id": 1, "method": "initialize", "params": {}}),
        (False, {"id": 1, "result": {"userAgent": "tool/0.150.0 (Linux)"}}),
        *((False, each) for each in (*before, request)),
        (True, {"id": 1, "result": {"decision": "decline"}}),
        (False, ending),
    ]
    events, summary = replayed(lines(*(wrap(sent, each) for sent, each in talk)))

    assert story(events) == [("greet", "completed", "Hello")]
    assert [(v["decision"], v["by"]) for v in data(events, "approval.resolved")] == [("deny", "client")]
    assert (data(events, "session.woke")[0]["codex_version"], summary.passed_over) == ("0.150.0", {})


def test_a_transcript_of_codexs_side_alone_does_not_guess_a_verdict():
    *before, ending = turn_frames("t1", "greet", "Hello")
    request = {"id": 0, **frame("item/commandExecution/requestApproval", turn="t1", command="ls")}
    events, _ = replayed(lines(*before, request, frame("serverRequest/resolved", requestId=0), ending))

    assert [(v["decision"], v["by"]) for v in data(events, "approval.resolved")] == [(None, None)]


def test_what_is_passed_over_is_counted_by_reason():
    ours, theirs = turn_frames("t1", "mine", "yes"), turn_frames("t2", "theirs", "no", thread=OTHER)
    forged = frame("item/agentMessage/delta", turn="t1", itemId="x", delta="not from Codex")
    source = lines(
        *({"dir": "in", "msg": each} for each in (*ours[:3], *theirs[:4])),
        {"dir": "out", "msg": forged},
        {"dir": "in", "msg": {"method": "weather/changed", "params": {}}},
        *({"dir": "in", "msg": each} for each in (*ours[3:], *theirs[4:])),
    )
    events, summary = replayed([*source, b"{torn"], Selection(session=THREAD))

    assert story(events) == [("mine", "completed", "yes")]
    assert passed_over(summary) == {
        "another_identity": [4, 7, 14, 15, 16],
        "wrong_direction": [8],
        "unknown_record": [9],
        "bad_line": [17],
    }
    assert (summary.identities, summary.usage.total_tokens) == ([THREAD], 10)
    assert replayed(source)[1].identities == [THREAD, OTHER]


def test_a_turn_is_chosen_by_id_or_number_and_a_choice_that_matches_nothing_is_refused():
    source = lines(*turn_frames("t1", "one", "1"), *turn_frames("t2", "two", "2", total=20))

    for turn in ("t2", "2"):
        events, summary = replayed(source, Selection(turn=turn))
        assert (story(events), summary.usage.total_tokens) == ([("two", "completed", "2")], 10)
    with refused("turn_not_found"):
        replayed(source, Selection(trace="absent"))
    with refused("session_not_found") as caught:
        replayed(source, Selection(session="absent"))
    assert THREAD in caught.value.problem.hint


def test_a_turn_that_is_cut_off_at_either_end_is_incomplete_and_has_no_reply():
    source = lines(*turn_frames("t1", "one", "a", "b")[4:], *turn_frames("t2", "two", "c", "d")[:5])
    events, summary = replayed(source)

    assert story(events) == [(None, "completed", "ab"), ("two", "lost", None)]
    assert data(events, "turn.ended")[1]["partial"] == "cd"
    assert [turn.reason.split()[1] for turn in summary.incomplete_turns] == ["start", "end"]
    assert {event.provenance.complete for event in events if event.turn_id} == {False}
