"""Threads that the real Codex ran by itself: their output replayed, and their rollouts imported."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import zstandard
from replay.records import data, oldest_rollout, replayed, samples, story, unmarked_rollout
from server.tokens.clients import client_with
from support import eventually, history, keeping_out_of_tmp, refused

from turnkeeper.codex.binary import find_codex
from turnkeeper.testing import Rig, ScriptedModel, call, code, http_error, say, shell, spawn_agent, stall
from turnkeeper.testing.rig import PROVIDER_KEY


@contextmanager
def codex_exec(rig, *arguments):
    command = [find_codex(rig.env.get("TURNKEEPER_CODEX")), "exec", "--json", *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=rig.workspace, env=rig.env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def run(rig, *arguments):
    """What it printed, standard error mixed in, and its thread."""
    with codex_exec(rig, *arguments) as process:
        printed = process.communicate()[0].splitlines()
    thread = replayed(printed)[1].identities[0]
    (rollout,) = rig.codex_home.rglob(f"rollout-*{thread}.jsonl")
    return SimpleNamespace(printed=printed, thread=thread, rollout=rollout)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("world"), model.url) as rig:
        model.script(shell("echo hi; exit 3"), say(f"the key is {PROVIDER_KEY}"), say("again"), say("forked"))
        first = run(rig, "my bird is the heron")
        second = run(rig, "resume", first.thread, "once more")
        fork = run(rig, "fork", first.thread, "branch off")
        model.script(say("later"))
        run(rig, "resume", first.thread, "after the fork")
        yield SimpleNamespace(rig=rig, client=rig.client, model=model, first=first, second=second, fork=fork)


def test_exec_output_counts_no_token_twice_though_a_resumed_run_prints_the_threads_total(world):
    events, summary = replayed([*world.first.printed, *world.second.printed])

    assert [ended["usage"]["total_tokens"] for ended in data(events, "turn.ended")] == [220, 110]
    ((tool,), reply) = data(events, "tool.completed"), story(events)[1][2]
    assert (tool["output"], tool["exit_code"], reply, summary.complete) == ("hi\n", 3, "again", True)


def test_code_mode_and_a_failure_read_alike_from_exec_output_and_from_the_rollout(world):
    world.model.script(
        code('text((await tools.exec_command({cmd: "echo scripted"})).output)'), http_error(500)
    )
    ran = run(world.rig, "-m", "gpt-5.6-luna", "use code mode")

    for source in (ran.printed, ran.rollout):
        events, summary = replayed(source)
        assert [(tool["kind"], tool["output"]) for tool in data(events, "tool.completed")] == [
            ("command", "scripted\n")
        ]
        assert (story(events)[0][1:], summary.complete) == (("failed", None), True)


def test_a_thread_is_imported_with_its_sub_agents_rollout(world):
    def wait(request):
        agent = json.loads(request.tool_outputs[-1])["agent_id"]
        return call("wait_agent", {"targets": [agent]}, "multi_agent_v1")(request)

    world.model.script(spawn_agent("child task"), wait, when="delegate")
    world.model.script(say("child done"), when="child task")
    ran = run(world.rig, "delegate")
    session = world.client.import_thread(last_in=world.rig.workspace)

    assert session.thread_id == ran.thread
    for events in (replayed(ran.printed)[0], history(world.client, session.id)):
        assert [tool["tool"] for tool in data(events, "tool.completed")] == ["spawnAgent", "wait"]
    (child,) = data(events, "tool.completed")[0]["agents"]
    (copy,) = (world.rig.data / "sessions" / session.id).rglob(f"*{child}.jsonl")
    assert story(replayed(copy)[0]) == [("child task", "completed", "child done")]


def test_a_fork_is_imported_with_its_parents_turns_and_really_continues(world):
    rig, client = world.rig, world.client
    before = contents(rig.codex_home)
    imported = rig.cli("import", world.fork.thread, "-s", "rescued")
    assert imported.stdout.startswith("Imported 3 turns as rescued"), imported.stderr

    events = history(client, "rescued")
    assert story(events) == [
        ("my bird is the heron", "completed", "the key is [redacted]"),
        ("once more", "completed", "again"),
        ("branch off", "completed", "forked"),
    ]
    assert data(events, "session.woke")[0]["codex_version"] == "0.173.0"
    bundle = str(rig.root / "rescued.bundle")
    assert rig.cli("handoff", "create", "rescued", "-o", bundle).returncode == 0
    assert rig.cli("handoff", "verify", bundle).returncode == 0
    turn = client.run("rescued", "which bird?")
    told = world.model.requests[-1].text
    assert ("heron" in told, "branch off" in told, "after the fork" in told) == (True, True, False)
    session = client.session("rescued")
    assert (turn.status, turn.number, session.thread_id) == ("completed", 4, world.fork.thread)
    assert (session.usage.total_tokens, client.verify("rescued").equal) == (550, True)
    assert contents(rig.codex_home) == before


def test_a_stuck_task_is_rescued_while_its_codex_still_holds_the_thread(world):
    rig, asked = world.rig, len(world.model.requests)
    world.model.script(shell("echo half"), stall("thinking"))
    with codex_exec(rig, "mend the weir"):
        eventually(lambda: len(world.model.requests) == asked + 2)
        session = json.loads(rig.cli("import", "--last", "--json").stdout)["id"]
        (stuck,) = world.client.turns(session).items
        assert (stuck.input, stuck.status, stuck.error.code) == ("mend the weir", "lost", "record_incomplete")
        assert world.client.run(session, "go on").status == "completed"
    summary = replayed(world.client.frames(session).splitlines())[1]
    assert [turn.turn_id for turn in summary.incomplete_turns] == [stuck.id]
    assert "mend the weir" in world.model.requests[-1].text


def test_a_renamed_compressed_and_untidy_rollout_continues_in_another_folder(world):
    rig, whole = world.rig, world.first.rollout.read_bytes().splitlines()
    untidy = b"\xef\xbb\xbf" + b"\r\n".join([*whole[:5], b"WARN a log line", b"", *whole[5:], b'{"timest'])
    (file := rig.root / "from a colleague.zst").write_bytes(zstandard.compress(untidy))
    session = world.client.import_thread(file=file, workspace=rig.repository("elsewhere"))

    assert (session.turns, world.client.run(session.id, "go on").status) == (3, "completed")
    told = world.model.requests[-1].text
    assert ("after the fork" in told, "has moved from" in told) == (True, True)


def test_rollouts_of_older_codexes_continue(world):
    rig, client = world.rig, world.client
    (unmarked := rig.root / "unmarked.jsonl").write_bytes(b"".join(unmarked_rollout()))
    (oldest := rig.root / "oldest.jsonl").write_bytes(b"".join(oldest_rollout()))
    (public,) = samples().glob("rollout-2026-02-23*")
    for file, memory in ((unmarked, "heron"), (oldest, "count the herons"), (public, "sha=10502814")):
        session = client.import_thread(file=file, workspace=rig.workspace)
        assert client.run(session.id, "go on").error is None, file
        assert memory in world.model.requests[-1].text
        # The public one was made with another provider, so it goes on as a fork.
        assert (client.session(session.id).thread_id == session.thread_id) == (file == unmarked)
    composite = client.import_thread(
        file=samples() / "agent-sessions-composite.jsonl", workspace=rig.workspace
    )
    assert story(history(client, composite.id))[0] == ("List the files", "interrupted", None)


def test_a_thread_goes_into_a_clone_through_no_folder_that_sessions_can_read(world):
    rig = world.rig
    with keeping_out_of_tmp(rig):
        done = rig.cli("import", world.first.thread, "--repository", str(rig.workspace))
    assert done.stdout.startswith("Imported 3 turns"), done.stderr
    assert not any((rig.data / "handoffs").iterdir())


def test_what_cannot_be_imported_is_refused_and_leaves_nothing(world):
    rig, client = world.rig, world.client
    client.import_thread(thread=world.first.thread, name="taken")
    # A token has its own names and limits, and is not charged for what the thread had spent.
    token = client.create_token("capped", "admin", max_sessions=1).token
    capped = client_with(rig, token)
    assert capped.import_thread(thread=world.first.thread, name="taken").owner == "capped"
    assert [token.model_tokens for token in client.tokens().items] == [0]
    capped.create_handoff("taken", file := rig.root / "capped.zip")
    with refused("quota_exceeded"):
        capped.resume_handoff(capped.upload_handoff(file), rig.root / "no-room")
    assert not (rig.root / "no-room").exists()
    folders = set((rig.data / "sessions").iterdir())
    (printed := rig.root / "exec.jsonl").write_bytes(b"\n".join(world.first.printed))
    (moved := rig.root / "moved.jsonl").write_bytes(b"".join(unmarked_rollout(rig.root / "gone")))
    orphan = shutil.copy(world.fork.rollout, rig.root)
    no_threads = {**rig.env, "CODEX_HOME": str(rig.root / "empty")}
    for error, request in [
        ("format_unknown", {"file": printed}),
        ("workspace_invalid", {"file": moved}),
        ("invalid_request", {"file": rig.root}),
        ("invalid_request", {}),
        ("thread_not_found", {"thread": "0199a000-0000-7000-8000-00000000dead"}),
        ("thread_not_found", {"last_in": rig.root}),
        ("thread_not_found", {"file": orphan, "shell": no_threads}),
        ("session_exists", {"thread": world.first.thread, "name": "taken"}),
    ]:
        with refused(error):
            client.import_thread(**request)

    assert set((rig.data / "sessions").iterdir()) == folders
