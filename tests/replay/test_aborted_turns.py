"""A replay has exactly the turns that were sent, whatever Codex wrote after an abort."""

from itertools import product

import pytest
from replay.records import THREAD, data, enveloped, lines, message, replayed, shell_call, story

META = enveloped("session_meta", {"id": THREAD, "cli_version": "0.40.0"})


def event(type, **fields):
    return enveloped("event_msg", {"type": type, **fields})


def items(*payloads):
    return [enveloped("response_item", payload) for payload in payloads]


def asked(prompt, announced=False):
    start = [event("task_started", turn_id=prompt)] if announced else []
    return [*start, *items(message("user", prompt)), event("user_message", message=prompt)]


ABORT = {**event("turn_aborted", reason="interrupted"), "timestamp": "2025-10-29T10:00:05.000Z"}
LATE = {
    "nothing": [],
    "a call": items(*shell_call("c1", "sleep 99", "aborted", 1)),
    "reasoning": items({"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}),
    "a message": items(message("assistant", "I was saying")),
    "Codex's own note": items(message("user", "<turn_aborted>Stopped.</turn_aborted>")),
    "a second abort": [ABORT],
    "a second end": [event("task_complete")],
}


@pytest.mark.parametrize("announced", [False, True])
def test_what_follows_an_abort_makes_no_turn(announced):
    answer = [event("agent_message", message="done"), event("task_complete")]
    for first, second in product(LATE, repeat=2):
        aborted = [META, *asked("one", announced), ABORT, *LATE[first], *LATE[second]]
        alone, _ = replayed(lines(*aborted))
        continued, _ = replayed(lines(*aborted, *asked("two", announced), *answer))

        assert [turn[:2] for turn in story(alone)] == [("one", "interrupted")], (first, second)
        assert story(continued) == [*story(alone), ("two", "completed", "done")], (first, second)


def test_late_items_are_in_the_aborted_turn_which_ends_at_the_time_of_the_abort():
    thought = event("agent_reasoning", text="Hm.")
    events, summary = replayed(
        lines(META, *asked("one"), thought, ABORT, *LATE["reasoning"], *LATE["a call"])
    )

    assert len(data(events, "reasoning.completed")) == len(data(events, "tool.completed")) == 1
    assert (events[-1].type, events[-1].time[:19]) == ("turn.ended", "2025-10-29T10:00:05")
    assert summary.complete


def test_work_after_a_damaged_line_is_not_given_to_the_aborted_turn():
    events, _ = replayed(
        [*lines(META, *asked("one"), ABORT), b'{"type": "event_m\n', *lines(*LATE["a call"])]
    )

    assert [turn[:2] for turn in story(events)] == [("one", "interrupted"), (None, "lost")]
