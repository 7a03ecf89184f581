"""`turnkeeper replay FILE`."""

import json

import msgspec
from markdown_it import MarkdownIt
from replay.records import THREAD, frame, lines, replayed, turn_frames, unmarked_rollout

from turnkeeper.cli.replaying import print_replay
from turnkeeper.replay.rebuild import Replay


def test_a_file_is_a_transcript_with_a_next_command_and_no_server_starts(rig):
    clean = unmarked_rollout()
    (rig.workspace / "my log").write_bytes(b"".join([*clean[:4], b"{oops\n", *clean[4:]]))
    shown = rig.cli("replay", "my log")

    assert (shown.returncode, shown.stderr) == (0, "")
    told = shown.stdout.splitlines()
    assert told[:3] == [f"== {THREAD} ==", "> my bird is the heron", "noted"]
    assert told[-2:] == ["Passed over, bad line: 1 (line 5).", "Next: turnkeeper import 'my log'"]
    assert not rig.data.exists()


def test_what_never_finished_is_shown_from_its_stream(capsys):
    command = {"type": "commandExecution", "id": "c", "command": "make", "status": "inProgress"}
    *begun, said, _, _, _ = turn_frames("t1", "build", "half a sen")
    printed = frame("item/commandExecution/outputDelta", turn="t1", itemId="c", delta="linking\n")
    events, _ = replayed(lines(*begun, said, frame("item/started", turn="t1", item=command), printed))
    # Turnkeeper's own record of a turn that still runs has no ending.
    for source in (events, events[:-1]):
        for markdown in (False, True):
            replay = Replay("test")
            batches = replay.read(enumerate(map(msgspec.json.encode, source)))
            print_replay(replay, batches, as_json=False, markdown=markdown, output=None)
            shown = capsys.readouterr().out
            assert [shown.count(text) for text in ("half a sen", "linking", "not finished")] == [1, 1, 1]


def test_json_is_one_event_a_line_and_can_be_replayed_again(rig):
    source = b"".join(lines(*turn_frames("t1", "greet", "Hel", "lo"))).decode()
    first = rig.cli("replay", "-", "--json", input=source)
    again = rig.cli("replay", "-", "--json", input=first.stdout)

    events, repeated = ([json.loads(line) for line in run.stdout.splitlines()] for run in (first, again))
    assert (events[-1]["type"], events[-1]["seq"], events[-1]["provenance"]["complete"]) == (
        "turn.ended",
        None,
        True,
    )
    assert [{**event, "provenance": 0} for event in repeated] == [
        {**event, "provenance": 0} for event in events
    ]
    assert json.loads(first.stderr)["usage"]["total_tokens"] == 10


def test_what_a_model_wrote_stays_text_in_markdown_and_on_a_terminal(rig):
    hostile = "```\n<script>x</script> ![a](http://example.invalid/p)\x1b[2J\n# Turn 9"
    (rig.workspace / "in.jsonl").write_bytes(
        b"".join(lines(*turn_frames("t1", hostile, hostile, thread="<b>")))
    )

    assert rig.cli("replay", "in.jsonl", "--markdown", "-o", "out.md").stdout == ""
    page = MarkdownIt().render((rig.workspace / "out.md").read_text())
    assert page.count("&lt;script&gt;") == 2
    assert not any(markup in page for markup in ("<script", "<img", "<b>", "<h1>Turn 9", "\x1b"))
    assert "\x1b" not in rig.cli("replay", "in.jsonl").stdout


def test_bad_input_is_exit_2_and_destroys_no_file(rig):
    kept, source = rig.workspace / "kept.txt", rig.workspace / "in.jsonl"
    kept.write_text("precious")
    source.write_bytes(b"".join(unmarked_rollout()))
    for arguments, complaint in [
        (["README.md", "-o", "kept.txt"], "in no known format"),
        (["missing.jsonl"], "No such file"),
        (["in.jsonl", "-o", "in.jsonl"], "would replace"),
        (["in.jsonl", "--verify"], "need a session"),
    ]:
        refused = rig.cli("replay", *arguments)
        assert (refused.returncode, complaint in refused.stderr) == (2, True), refused.stderr

    assert (kept.read_text(), source.read_bytes()) == ("precious", b"".join(unmarked_rollout()))
    assert sorted(path.name for path in rig.workspace.iterdir()) == [
        ".git",
        "README.md",
        "in.jsonl",
        "kept.txt",
    ]
    assert not rig.data.exists()
