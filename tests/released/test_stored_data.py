"""What users stored with a released commit still opens, whole. `make.py` beside the files made them."""

import json
import sqlite3
import tarfile
import tempfile
import typing
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zstandard
from event_schema import assert_typed
from server.tokens.clients import client_with
from support import history, http, outputs, refused

from turnkeeper.journal.decisions import Decision
from turnkeeper.testing import Rig

RELEASED = Path(__file__).with_name("40efa6f")
MADE_IN = b"/tmp/turnkeeper-released"
SECRET = "the-deploy-secret"

# Each stored tag with its fields. Journals hold these names, so none may be changed or dropped.
STORED_DECISIONS = {
    "ActionEnded": "record",
    "ActionHeld": "call_id summary description",
    "ActionRequested": "call codex_call",
    "ActionSent": "call_id dispatch",
    "Adopted": "",
    "Answered": "approval_id verdict reason",
    "Closed": "",
    "CodexStarted": "process",
    "CodexStopped": "reason",
    "Configured": "options",
    "FellBack": "turn_id runner",
    "Inherited": "",
    "Noted": "type data turn_id tell",
    "PersonAsked": "approval_id",
    "QueueHeld": "",
    "Reserved": "holder purpose until",
    "SleepRequested": "",
    "SteerAccepted": "steer_id input otherwise",
    "StopRequested": "turn_id status error",
    "ThreadChanged": "thread_id fork",
    "ThreadOpened": "thread_id model version instructions",
    "Told": "count",
    "TurnAccepted": "turn_id request runner kind review routed sealed",
    "TurnEnded": "turn_id status error partial output reply usage tell",
    "TurnFound": "turn_id input",
    "TurnStarted": "turn_id runner",
    "TurnsReleased": "turn_ids",
    "UsageFound": "agent usage",
}


def relocate(root):
    """Replace the path that the data was made in. The new one is as long, so sizes and offsets hold."""
    assert len(bytes(root)) == len(MADE_IN)

    def move(value):
        if isinstance(value, str):
            return value.replace(MADE_IN.decode(), str(root))
        if not isinstance(value, bytes):
            return value
        if value.startswith(zstandard.FRAME_HEADER):
            return zstandard.compress(move(zstandard.decompress(value)))
        return value.replace(MADE_IN, bytes(root))

    with closing(sqlite3.connect(root / "data/turnkeeper.db")) as database, database:
        database.create_function("move", 1, move)
        columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        for table, column in database.execute(columns).fetchall():
            database.execute(f'UPDATE {table} SET "{column}" = move("{column}")')
    for path in root.rglob("*"):
        if path.is_symlink():
            target = move(str(path.readlink()))
            path.unlink()
            path.symlink_to(target)
        elif path.is_file() and MADE_IN in path.read_bytes():
            path.write_bytes(move(path.read_bytes()))


@pytest.fixture
def old(model):
    """A rig with the released commit's data folder and the repositories that it refers to."""
    with (
        tempfile.TemporaryDirectory(prefix="turnkeeper-", dir="/tmp") as root,
        Rig(Path(root), model.url) as rig,
    ):
        rig.workspace.rename(rig.root / "unused")
        with tarfile.open(RELEASED / "data.tar.xz") as archive:
            archive.extractall(root, filter="tar")
        relocate(rig.root)
        yield rig


def assert_kept(old, new, where=""):
    """A later commit may add fields, but every old one keeps its value."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    else:
        assert new == old, where


def changes(result):
    return {file.path: file.status for file in result.files}


def run_json(rig, *arguments):
    done = rig.cli(*map(str, arguments), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_decisions_keep_their_stored_tags_and_fields():
    infos = msgspec.inspect.multi_type_info(typing.get_args(Decision))
    current = {info.tag: info for info in infos}
    for tag, names in STORED_DECISIONS.items():
        fields = current[tag].fields
        assert current[tag].tag_field == "decision"
        assert {field.encode_name for field in fields} >= set(names.split()), tag
        assert {field.encode_name for field in fields if field.required} <= set(names.split()), tag


def test_sessions_have_their_events_and_turns(old):
    client = old.client
    answers = json.loads((old.root / "answers.json").read_text())
    sessions = {session.name: session for session in client.sessions().items}

    assert sessions.keys() == {"place", "tree", "fork", "clone", "held", "closed", "resumed"}
    for name, answer in answers.items():
        events = history(client, name)[: len(answer["events"])]
        assert_kept(answer, msgspec.to_builtins({"events": events, "turns": client.turns(name).items}), name)
        replayed = run_json(old, "replay", name)
        assert [event["type"] for event in replayed[: len(events)]] == [event.type for event in events]
    assert [session.name for session in client.sessions(metadata={"team": "blue"}).items] == ["place"]
    assert [event.data["result"] for event in history(client, "closed", "action.completed")] == [41, 7]
    with refused("session_closed"):
        client.send("closed", "More.")


def test_what_sessions_had_spent_is_in_the_usage_report(old):
    reported = {session.name: session.usage for session in old.client.usage(days=3660).sessions}

    assert reported["place"] == old.client.session("place").usage
    assert reported["place"].total_tokens > 0


def test_stored_events_are_in_the_openapi_union(old):
    sessions = old.client.sessions().items
    assert_typed(old, [event for session in sessions for event in history(old.client, session.id)])


def test_a_thread_goes_on_with_its_secret_and_options(old, model):
    client = old.client
    assert client.send("place", "My colour is blue. Write one.", key="first").reply == "Wrote one."

    assert outputs(client, model, "place", "echo $DEPLOY") == [f"{SECRET}\n"]

    assert "My colour is blue" in model.requests[0].text
    assert "Be brief." in model.requests[0].text
    assert model.requests[0].body["reasoning"]["effort"] == "low"
    assert SECRET not in repr(history(client, "place"))


def test_a_held_turn_runs_with_its_whole_prompt(old, model):
    (turn,) = old.client.release("held").items

    assert old.client.wait(turn).status == "completed"
    assert [request.prompt for request in model.requests] == [f"Deploy with {SECRET}."]


def test_checkpoints_give_diffs_and_undo(old):
    client = old.client
    first, undone, _ = sorted(client.turns("place").items, key=lambda turn: turn.number)

    assert changes(client.diff("place")) == {"one.txt": "added", "two.txt": "added"}
    assert changes(client.diff("place", undone.id)) == {"wrong.txt": "added"}
    assert changes(client.undo("place")) == {"two.txt": "deleted"}
    assert changes(client.undo("place", first.id)) == {"one.txt": "deleted"}
    assert old.git("status", "--porcelain") == ""


def test_a_worktree_and_its_fork_are_guarded_continued_and_applied(old, model):
    client = old.client
    project = old.root / "project"
    with refused("work_unsaved"):
        client.remove_session("tree")

    assert outputs(client, model, "fork", "cat new.txt fork.txt") == ["new\nfork\n"]
    assert "Edit the tree." in model.requests[0].text
    assert changes(client.apply("tree")) == {"README.md": "modified", "new.txt": "added"}
    assert changes(client.apply("fork")) == {"fork.txt": "added"}
    assert (project / "README.md").read_text() == "A scratch repository.\ntree\n"
    client.remove_session("tree")


def test_a_worktree_keeps_its_index_and_commits_and_can_commit(old, model):
    root = Path(old.client.session("tree").workspace)
    old.git("commit", "-qam", "Before", cwd=root)
    old.git("add", "new.txt", cwd=root)

    assert outputs(old.client, model, "tree", "git status -s; git commit -qm After") == ["A  new.txt\n"]

    log = old.git("log", "--format=%s", "turnkeeper/tree", cwd=old.root / "project")
    assert log.split() == ["After", "Before", "Start"]
    assert old.git("status", "-s", cwd=root) == ""


def test_a_clone_whose_bundle_was_fetched_can_be_removed(old):
    assert changes(old.client.diff("clone")) == {"clone.txt": "added"}
    old.client.remove_session("clone")


def test_a_named_token_keeps_its_role_and_limits(old):
    (token,) = old.client.tokens().items
    member = client_with(old, "tkn_dummy")

    assert (token.name, token.role, token.max_sessions) == ("ada", "member", 3)
    assert member.sessions().items == []
    with refused("forbidden"):
        member.create_token("another")


def test_a_handoff_is_verified_and_resumed(rig, client, model):
    file = RELEASED / "handoff.zip"
    (target := rig.root / "target").mkdir()

    (summary,) = run_json(rig, "handoff", "verify", file)
    (resumed,) = run_json(rig, "handoff", "resume", file, "-C", target, "-s", "moved")

    assert "Write three." in summary["brief"]
    assert (resumed["same_thread"], resumed["status_differs"]) == (True, [])
    assert outputs(client, model, "moved", "cat one.txt two.txt") == ["one\ntwo\n"]
    assert "My colour is blue" in model.requests[0].text


def test_evaluation_reports_compare(rig):
    reports = (RELEASED / f"report-{script}.json" for script in ("good", "bad"))

    (comparison,) = run_json(rig, "eval", "compare", *reports)

    assert (comparison["total"]["difference"], comparison["evidence"]) == (-1, "scripted")


def test_kafka_records_replay(rig):
    events = run_json(rig, "replay", RELEASED / "kafka-frames.jsonl")

    (ended,) = (event["data"] for event in events if event.get("type") == "turn.ended")
    assert (ended["status"], ended["reply"]) == ("completed", "Published.")


def test_its_held_turn_is_in_the_inbox_and_its_sessions_are_found_by_search(old):
    held = old.client.session("held").id
    with http(old) as api:
        assert held in api.get("/v1/console/inbox").json()["regions"]["held"]
        assert held in api.get("/v1/console/overview?q=HELD+queue").json()["regions"]["rows"]
