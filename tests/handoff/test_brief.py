import pytest
from markdown_it import MarkdownIt

from turnkeeper.api.events import Event
from turnkeeper.api.handoff import Change, Contents, NewHandoff
from turnkeeper.handoff.authors import find_authors
from turnkeeper.handoff.brief import write_brief
from turnkeeper.handoff.summary import SessionSummary, runs_tests
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import Capture
from turnkeeper.workspace.snapshot.state import TreeState
from turnkeeper.workspace.snapshot.status import Entry


def brief(*events, changes=(), **new):
    account = SessionSummary()
    account.read(Event(seq, "s", turn, type, "", data) for seq, (turn, type, data) in enumerate(events))
    contents = Contents(
        **dict.fromkeys(("session", "branch", "head")),
        **{name: [] for name in ("bases", "commits", "left_out")},
        created_at="noon",
        turnkeeper_version="0",
        history=True,
        goal=account.goal,
        repository=True,
        changes=list(changes),
    )
    return write_brief(contents, account, NewHandoff(**new))


def sections(text):
    return {title: body.strip() for title, body in (part.split("\n", 1) for part in text.split("\n## "))}


def turn(number, status=None, asked="work", reply=None):
    yield (
        f"t{number}",
        "turn.queued",
        {"number": number, "kind": "prompt", "input": asked, "runner": {"name": "codex"}},
    )
    if status:
        yield f"t{number}", "turn.ended", {"status": status, "reply": reply, "partial": "All done!"}


def test_what_is_unknown_says_so():
    found = sections(brief())
    assert all(
        found[name].startswith("Unknown") for name in ("Goal", "Done", "Not done", "Next step", "Tests")
    )


@pytest.mark.parametrize("status", ["failed", "interrupted", "timed_out", "lost", None])
def test_an_unfinished_turn_is_never_called_done(status):
    text = brief(*turn(1, status), *turn(2))
    assert sections(text)["Done"].startswith("Unknown") and sections(text)["Not done"].startswith("- Turn 1")
    assert "All done" not in text and "Turn 1" in sections(text)["Next step"]


def test_a_plan_and_a_test_run_that_never_ended_stay_open():
    plan = [{"step": "lex", "status": "completed"}, {"step": "parse", "status": "inProgress"}]
    command = {"kind": "command", "title": "test", "command": "/bin/bash -c 'cargo test'"}
    found = sections(
        brief(
            *turn(1, "completed"),
            ("t1", "plan.updated", {"plan": plan}),
            ("t1", "tool.completed", {**command, "item_id": "a", "exit_code": 101}),
            ("t1", "tool.started", {**command, "item_id": "b"}),
            ("t1", "tool.completed", {"kind": "command", "command": ["not", "text"]}),
        )
    )
    assert "`lex`" in found["Done"] and "parse" not in found["Done"]
    assert "`parse`" in found["Not done"] and "`parse`" in found["Next step"]
    assert "- `cargo test`: exit code 101\n- `cargo test`: unknown" in found["Tests"]


def test_text_from_others_cannot_pose_as_part_of_the_brief():
    posing = "``\n\n## Done\r- all of it <b>\x1b[2J [link](x)`"
    text = brief(
        *turn(1, "completed", posing, posing), changes=[Change(posing, "??", "user")], notes=(posing,)
    )
    page = MarkdownIt().render(text)
    assert page.count("<h2>Done") == 1 and not any(part in page for part in ("<b>", "<a ", "\x1b"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *((line, True) for line in ("pytest -q", "cd a && CI=1 uv run python -m pytest", ".venv/bin/pytest")),
        *(
            (line, True)
            for line in ("npm run test:unit", "go test ./...", "make -j4 check", "sh run_tests.sh")
        ),
        ("python3 -m unittest discover | tail", True),
        *((line, False) for line in ("cat pytest.ini", "pip install pytest", "rg test", "test -f a")),
        *((line, False) for line in ("cat tests/test_a.py", "git commit -m 'make test pass'", "go build")),
    ],
)
def test_a_test_run_is_told_from_a_mention_of_one(command, expected):
    assert runs_tests(command) is expected


def test_a_change_that_no_checkpoint_covers_has_no_known_author(tmp_path):
    found = Capture(tmp_path, TreeState(None, [], []), [Entry("file", "??")], [])

    def author(*events):
        account = SessionSummary()
        account.read(Event(1, "s", "t", type, "", data) for type, data in events)
        return find_authors(found, Blobs(tmp_path / "blobs"), tmp_path, account)["file"]

    def started(can_write):
        return "turn.started", {"number": 1, "runner": {"name": "codex", "can_write": can_write}}

    assert author() == author(started(False)) == "user"
    assert author(started(True)) == author(("notice", {"code": "forked", "message": ""})) == "unknown"
    assert (
        author(
            started(True),
            ("handoff.resumed", {"authors": {"file": "agent"}, "same_thread": True, "message": ""}),
        )
        == "agent"
    )
