"""Files as people really have them."""

import gzip
import io
import json
import tracemalloc
from collections import deque

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from replay.records import (
    THREAD,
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

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cli.replaying import print_replay
from turnkeeper.replay import files, rebuild

TWO_TURNS = lines(*turn_frames("t1", "one", "a", "世\u2028界"), *turn_frames("t2", "two", "c", total=20))
EXEC = lines(
    {"type": "thread.started", "thread_id": THREAD},
    {"type": "turn.started"},
    {"type": "item.completed", "item": {"id": "item_0", "type": "agent_message", "text": "done"}},
    {"type": "turn.completed", "usage": {"input_tokens": 5, "output_tokens": 1}},
)
CLEAN = {"frames": TWO_TURNS, "exec": EXEC, "rollout": unmarked_rollout(), "oldest": oldest_rollout()}
LOG_LINES = [
    b'2027-01-04T11:37:58.257412Z ERROR codex_core::tools: error={"code":1}\n',
    b"Reading additional input from stdin...\n",
    b"\x1b[2m2027-01-04T11:37:58Z\x1b[0m \x1b[33m WARN\x1b[0m slow\n",
    b'--- attempt="2" ---\n',
]


def unpacked(content):
    return list(files.read_lines(io.BufferedReader(io.BytesIO(content))))


def essence(source):
    events, summary = replayed(source)
    return [(e.type, e.turn_id, e.time, e.data, e.provenance.complete) for e in events], summary.complete


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: b"\n" + content.replace(b"\n", b"\n \r\n"),
        lambda content: content.rstrip(),
        lambda content: LOG_LINES[1] + content.replace(b"\n", b"\n" + b"".join(LOG_LINES), 3),
        lambda content: content.replace(b"\n", b'\n{"level":"info","message":"tick","id":[1]}\n'),
        gzip.compress,
        lambda content: zstandard.compress(content[:90]) + zstandard.compress(content[90:]),
    ],
)
def test_an_untidy_file_gives_the_events_of_a_clean_one(name, spoil):
    def without_line_ids(told):
        return [(*rest[:3], {**rest[3], "item_id": None, "final_message": None}, rest[4]) for rest in told[0]]

    clean, spoilt = essence(CLEAN[name]), essence(unpacked(spoil(b"".join(CLEAN[name]))))
    assert (without_line_ids(spoilt), spoilt[1]) == (without_line_ids(clean), clean[1])


def test_a_log_line_is_reported_by_number_and_harms_no_turn():
    _, summary = replayed([*TWO_TURNS[:2], b"\n", LOG_LINES[0], *TWO_TURNS[2:]])
    assert (passed_over(summary), summary.complete) == ({"bad_line": [4]}, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:40],
        lambda line: line[40:],
        lambda line: b"\0" * 30,
        lambda line: line.replace(b'"a"', b'"\xff"'),
    ],
)
def test_a_damaged_line_marks_only_the_turn_around_it(damage):
    events, summary = replayed([*TWO_TURNS[:3], damage(TWO_TURNS[3]), *TWO_TURNS[4:]])

    assert story(events) == story(replayed(TWO_TURNS)[0])
    assert {(e.turn_id, e.provenance.complete) for e in events if e.turn_id} == {("t1", False), ("t2", True)}
    assert (passed_over(summary), summary.complete) == ({"bad_line": [4]}, False)


@pytest.mark.parametrize("pattern", ["rollout-2026-02*", "tidebreak-approval*", "takopi*"])
def test_no_line_of_a_public_file_can_be_damaged_unnoticed_or_add_tokens(pattern):
    whole = next(samples().glob(pattern)).read_bytes().splitlines()
    clean = replayed(whole)[1]
    for at, line in enumerate(whole):
        _, summary = replayed([*whole[:at], line[:-1], *whole[at + 1 :]])
        assert (passed_over(summary)["bad_line"], summary.complete) == ([at + 1], False)
        assert summary.turns == clean.turns, at
        assert summary.usage is None or summary.usage.total_tokens <= clean.usage.total_tokens


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress, bytes])
def test_a_file_that_is_cut_short_keeps_what_came_before_and_is_partial(pack):
    turns = (frame for n in range(1, 400) for frame in turn_frames(f"t{n}", "go", str(n), total=10 * n))
    packed = pack(b"".join(lines(*turns)))
    events, summary = replayed(unpacked(packed[: len(packed) * 3 // 4]))

    assert (story(events)[0], summary.complete) == (("go", "completed", "1"), False)


NO_KNOWN_FORMAT = {
    "empty": (b"\n", "has no records"),
    "csv": (b"a,b\n1,2\n", "Line 1 is not one whole JSON object"),
    "other": (b'\n{"name":"x"}\n', "Line 2 is JSON of another kind"),
    "array": (b"[%b]" % EXEC[0].strip(), "is a JSON array"),
    "utf-16": (b"".join(EXEC).decode().encode("utf-16"), "is not one whole JSON object"),
    "deep": (b"[" * 100_000, "is not one whole JSON object"),
}


@pytest.mark.parametrize("name", NO_KNOWN_FORMAT)
def test_a_file_in_no_known_format_is_refused_with_the_cause(name):
    content, cause = NO_KNOWN_FORMAT[name]
    with refused("format_unknown") as caught:
        replayed(unpacked(content))
    assert cause in caught.value.problem.detail


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 1 << 20)
    with refused("format_unknown"):
        unpacked(zstandard.compress(b"x" * (2 << 20)))


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


@settings(max_examples=80)
@given(st.randoms(use_true_random=False))
def test_no_value_of_the_wrong_type_crashes_a_replay(tmp_path_factory, random):
    path = random.choice(sorted(path for path in samples().iterdir() if "json" in path.suffix))
    records = list(map(json.loads, path.read_bytes().splitlines()))
    for record in random.sample(records, min(len(records), 12)):
        parent, key = random.choice(list(_places(record))[:25])
        parent[key] = random.choice([None, -1, 1e300, True, "", "x", [], [[]], {}, {"type": []}])
    replay = rebuild.Replay("test")
    how = {
        "as_json": False,
        "markdown": random.random() < 0.5,
        "output": tmp_path_factory.getbasetemp() / "out",
    }
    try:
        summary = print_replay(replay, replay.read(enumerate(lines(*records), 1)), **how)
    except TurnkeeperError as error:
        assert error.code == "format_unknown"
    else:
        assert summary.turns >= len(summary.incomplete_turns)


def test_a_file_of_many_runs_keeps_little_of_each_and_numbers_a_resumed_threads_turns_on():
    threads = [b"%d" % number for number in (*range(1000), 0)]
    source = (line.replace(THREAD.encode(), thread) for thread in threads for line in EXEC)
    tracemalloc.start()
    (last,) = deque(filter(None, rebuild.Replay("t").read(enumerate(source))), maxlen=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 500 * len(threads)
    assert (last[-1].provenance.thread_id, last[-1].provenance.turn) == ("0", 2)


def test_a_long_turn_is_streamed_and_only_its_last_events_know_that_it_is_complete(monkeypatch):
    monkeypatch.setattr(rebuild, "HELD_BYTES", 1 << 16)
    whole = lines(*turn_frames("t1", "go", "x"))
    source = [*whole[:3], *[whole[3]] * 8000, *whole[4:]]
    tracemalloc.start()
    verdicts = [
        batch[-1].provenance.complete for batch in rebuild.Replay("t").read(enumerate(source)) if batch
    ]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 1 << 20
    assert (set(verdicts[:-1]), verdicts[-1]) == ({None}, True)
