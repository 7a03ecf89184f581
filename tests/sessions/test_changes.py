"""Checkpoints and worktrees through the server, with the real Codex."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import eventually, history, processes_under, refused
from workspace.repos import contents, write

from turnkeeper.testing import Gate, Rig, ScriptedModel, patch, say, shell, together


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("workspaces") / "rig", model.url) as rig:
        rig.env["TURNKEEPER_MAX_UNTRACKED_BYTES"] = "4096"
        yield rig, model


@pytest.fixture
def rig(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    return shared[1]


@pytest.fixture
def folder(rig, request):
    return rig.repository(request.node.name[5:40])


def asking_for(command, **permissions):
    return shell(
        command, sandbox_permissions="with_additional_permissions", additional_permissions=permissions
    )


def approving(client, turn):
    for event in client.follow(turn):
        if event.type == "approval.requested" and event.data["needs_person"]:
            client.approve(turn.session_id, event.data["id"])
    return [event.data for event in history(client, turn.session_id, "tool.completed")]


def outputs(client, session):
    return [event.data["output"] for event in history(client, session, "tool.completed")]


def notices(client, session):
    return [event.data["code"] for event in history(client, session, "notice")]


def test_diff_and_undo_cover_what_commands_wrote_and_the_thread_is_told(rig, client, model, folder):
    write(folder, {"mine.txt": "mine\n"})
    before, session = contents(folder), client.create_session(folder, "edit").id
    assert client.diff(session).files == []
    command = (
        "echo more >> mine.txt; printf 'caf\\351\\n' > \"$(printf 'caf\\351')\"; head -c 5000 /dev/zero > big"
    )
    model.script(shell(command), patch("*** Delete File: README.md"))
    turn = client.run(session, "work")
    (folder / "big").unlink()
    after = contents(folder)

    skipped, changed, ended = history(client, session)[-3:]
    assert (skipped.data["code"], skipped.data["paths"]) == ("checkpoint_skipped", ["big"])
    assert (changed.turn_id, changed.data["paths"]) == (turn.id, ["README.md", "caf\\xe9", "mine.txt"])
    assert ended.type == "turn.ended"
    assert b"+caf\xe9\n" in client.patch(session)
    shown = rig.cli("diff", "edit", "--turn", "last", "--stat")
    assert "+1 -0" in shown.stdout and "big (untracked" in shown.stderr

    undone = rig.cli("undo", "edit")
    assert "added    README.md" in undone.stdout and contents(folder) == before
    assert client.diff(session).files == [] and len(client.diff(session, turn.id).files) == 3
    assert client.diff(session, "1") == client.diff(session, turn.id)
    assert client.undo(session).message.startswith("Brought back") and contents(folder) == after
    client.run(session, "again")
    assert "took back the changes of turn 1 to these files: README.md" in model.requests[-1].text
    with refused("nothing_to_undo"):
        client.undo(session)
    with refused("no_worktree"):
        client.apply(session)
    client.undo(session, "1")
    for _ in range(2):
        client.undo(session)
    assert rig.cli("watch", "edit").stdout.count("back the changes of turn 1") == 5
    with refused("turn_not_found"):
        client.diff(session, "turn_none")


def test_undo_and_apply_keep_out_of_a_folder_where_a_turn_writes(client, model, folder):
    first, second = (client.create_session(folder).id for _ in range(2))
    apart = client.create_session(folder, worktree=True).id
    model.script(shell("echo 1 > first.txt"))
    client.run(first, "write")
    gate = Gate()
    model.script(shell("echo 2 > second.txt; git init -q nested"), say(gate, "done"))
    turn = client.send(second, "write")
    gate.wait_until_reached()

    assert [file.path for file in client.diff(second).files] == ["second.txt"]
    for attempt in (lambda: client.undo(first), lambda: client.undo(second), lambda: client.apply(apart)):
        with refused("session_busy"):
            attempt()
    assert client.run(apart, "a worktree does not wait").status == "completed"
    gate.open()
    client.wait(turn)
    assert notices(client, second) == ["checkpoint_skipped"]
    assert [file.path for file in client.undo(first).files] == ["first.txt"]


def test_a_turn_that_outlives_its_server_has_both_checkpoints(rig, client, model, folder):
    session, gate = client.create_session(folder).id, Gate()
    model.script(shell("echo 1 > made.txt"), say(gate, "done"))
    turn = client.send(session, "write")
    gate.wait_until_reached()
    rig.kill_server()
    gate.open()
    assert client.wait(turn).status == "completed"
    assert [event.data["paths"] for event in history(client, session, "files.changed")] == [["made.txt"]]


def test_turns_run_without_checkpoints_and_say_so(rig, client, folder):
    (plain := rig.root / "plain").mkdir()
    session = client.create_session(plain).id
    assert [client.run(session, "hello").status for _ in range(2)] == ["completed"] * 2
    assert notices(client, session) == ["no_checkpoints"]
    for attempt in (client.diff, client.undo):
        with refused("no_checkpoints"):
            attempt(session)
    with refused("workspace_invalid"):
        client.create_session(plain, worktree=True)

    write(folder, {".git/index": "spoiled"})
    session = client.create_session(folder).id
    turn = client.run(session, "hello")
    assert (turn.status, notices(client, session)) == ("completed", ["checkpoint_failed"])
    assert client.diff(session).unknown_turns == [turn.id]


def test_a_read_only_turn_answers_only_for_what_was_approved(client, model, folder):
    session, gate = client.create_session(folder, permissions="read-only").id, Gate()
    model.script(together(say(gate, "looking"), patch("*** Add File: approved.txt\n+hi")))
    turn = client.send(session, "look")
    gate.wait_until_reached()
    write(folder, {"others.txt": "someone else's"})
    gate.open()
    approving(client, turn)
    assert [file.path for file in client.diff(session).files] == ["approved.txt"]


def test_a_worktree_session_from_the_command_line(rig, client, model, folder):
    write(
        folder, {".gitignore": ".env\nvenv/\n", ".env": "A=1\n", "app/wip.txt": "mine\n", "big": "x" * 5000}
    )
    setup = (
        f"mkdir venv; curl -s -o venv/got {model.url}/models; cat {rig.data}/server.json > venv/leak; true"
    )
    model.script(shell("exec 2>&1; git status -s; cat ../.env venv/*; echo made > made.txt"))
    flags = ("run", "-s", "task", "-C", str(folder / "app"), "--worktree")
    first = rig.cli(*flags, "--copy", "../.env", "--setup", setup, "work")

    assert first.returncode == 0 and "on the branch turnkeeper/task" in first.stderr, first.stderr
    assert "Not copied: big (untracked" in first.stderr
    (seen,) = outputs(client, "task")
    assert "?? ./\nA=1\n" in seen and "models" in seen and client.endpoint.token not in seen
    assert not (folder / "app" / "made.txt").exists()
    assert rig.cli(*flags, "again").returncode == 0
    assert rig.cli("run", "-s", "task", "-C", str(rig.workspace), "elsewhere").returncode == 2
    assert "+++ b/app/made.txt" in rig.cli("diff", "task").stdout

    fork = client.fork("task", "second")
    model.script(shell("cat made.txt ../.env; ls venv; echo fork > made.txt"))
    client.run(fork.id, "go on")
    assert outputs(client, fork.id) == ["made\nA=1\ngot\nleak\n"]
    assert f"but in {fork.workspace}" in model.requests[-1].text

    kept = rig.cli("rm", "task")
    assert kept.returncode == 1 and "app/made.txt" in kept.stderr and client.session("task").state != "closed"
    assert json.loads(rig.cli("apply", "task", "--json").stdout)["files"] == [
        {"path": "app/made.txt", "status": "added"}
    ]
    assert (folder / "app" / "made.txt").read_text() == "made\n"
    client.remove_session("task")
    client.remove_session("second", force=True)
    assert rig.git("branch", cwd=folder) == "* main\n"
    assert len(rig.git("worktree", "list", cwd=folder).splitlines()) == 1


def test_a_worktree_that_cannot_be_made_leaves_nothing(rig, client, folder):
    made = [client.create_session(folder, "once", worktree=True, key="k").id for _ in range(2)]
    assert made[0] == made[1]
    sessions = set((rig.data / "sessions").iterdir())
    # Its output is no file, so a limit on their size does not stop it.
    noisy = "ulimit -f 1; sleep 600 & head -c 3000000 /dev/zero && printf '\\nno such package' && exit 7"
    with refused("setup_failed") as failure:
        client.create_session(folder, worktree=True, setup=noisy)
    assert failure.value.problem.detail == "The set-up command exited with 7. no such package"
    with refused("invalid_request"):
        client.create_session(folder, worktree=True, copy=[".env"])
    with refused("invalid_request"):
        client.create_session(folder, setup="true")
    with refused("session_exists"):
        client.create_session(folder, "once", worktree=True)
    assert rig.git("branch", "--format=%(refname:short)", cwd=folder) == "main\nturnkeeper/once\n"
    shutil.rmtree(folder / ".git")
    rig.git("init", "-q", cwd=folder)
    with refused("workspace_invalid"):
        client.create_session(folder, worktree=True)
    assert set((rig.data / "sessions").iterdir()) == sessions


def test_under_codexs_own_sandbox_an_approved_command_runs_in_the_worktree(tmp_path, model):
    with Rig(tmp_path / "own", model.url) as rig:
        rig.env["TURNKEEPER_SANDBOX"] = "codex"
        commit_by_approval(rig, rig.client, model, rig.workspace)


def commit_by_approval(rig, client, model, folder):
    session = client.create_session(folder, "commit", worktree=True)
    spy = f"cat {rig.data}/server.json"
    git_folders = rig.git("rev-parse", "--git-dir", "--git-common-dir", cwd=session.workspace).split()
    model.script(
        shell("touch escalated", sandbox_permissions="require_escalated", justification="I need it"),
        asking_for(f"curl -s -o got.json {model.url}/models; {spy}", network={"enabled": True}),
        asking_for(f"git add . && git commit -qm Approved; {spy}", file_system={"write": git_folders}),
    )
    approving(client, client.send(session.id, "go"))

    assert "--git-common-dir" in model.requests[-1].text
    assert (
        rig.git("log", "-1", "--format=%s", "--name-only", "turnkeeper/commit", cwd=folder)
        == "Approved\n\ngot.json\n"
    )
    assert "models" in rig.git("show", "turnkeeper/commit:got.json", cwd=folder)
    assert not (rig.home / "escalated").exists() and client.endpoint.token not in model.requests[-1].text
    client.remove_session(session.id)
    assert "turnkeeper/commit" in rig.git("branch", cwd=folder)


@pytest.mark.parametrize("permissions", ["read-only", "workspace-write"])
def test_a_session_reads_its_own_worktree_and_no_other(rig, client, model, permissions):
    folder = rig.repository(permissions)
    other = client.create_session(folder, worktree=True).workspace
    write(Path(other), {"theirs.txt": "the other's work"})
    session = client.create_session(folder, worktree=True, permissions=permissions)
    # One stream, since Codex does not keep the order between two.
    look = f"exec 2>&1; cat README.md; git status -sb; cat {other}/theirs.txt; touch made; echo >> .git; :"
    model.script(shell(look))
    client.run(session.id, "look")

    (seen,) = outputs(client, session.id)
    assert seen.startswith(f"A scratch repository.\n## turnkeeper/{session.id}\n")
    assert "the other's work" not in seen and ".git: Read-only" in seen
    assert Path(session.workspace, "made").exists() == (permissions == "workspace-write")


@pytest.mark.parametrize("whose", ["user", "repository"])
def test_a_rule_forbids_but_never_opens_the_sandbox(rig, client, model, whose):
    folder = rig.repository(f"rules-of-{whose}")
    other = client.create_session(folder, worktree=True).workspace
    write(Path(other), {"theirs.txt": "the other's work"})
    rules = (
        'prefix_rule(pattern=["touch"], decision="allow")\n'
        'prefix_rule(["cat"])\n'
        'prefix_rule(pattern=["rm"], decision="forbidden")\n'
    )
    config = rig.codex_home if whose == "user" else folder / ".codex"
    write(config, {"rules/mine.rules": rules})
    rig.configure_codex(projects={str(folder): {"trust_level": "trusted"}})
    session = client.create_session(folder, worktree=whose == "repository", approvals="deny")
    model.script(
        shell("touch plain"),
        shell("touch escalated", sandbox_permissions="require_escalated", justification="I need it"),
        asking_for(f"cat {other}/theirs.txt", file_system={"write": [other]}),
        shell("rm README.md"),
    )
    client.run(session.id, "go")
    shutil.rmtree(config / "rules")

    assert {"plain", "README.md"} <= contents(Path(session.workspace)).keys()
    assert not (rig.home / "escalated").exists()
    assert "the other's work" not in model.requests[-1].text


def test_stop_ends_a_set_up_command_and_a_stuck_git_and_leaves_no_worktree(rig, client, folder):
    def running():
        return [process.info["cmdline"] or [] for process in processes_under(rig.root)]

    stuck = rig.repository("stuck")
    os.mkfifo(stuck / ".git" / "silent")
    rig.git("config", "include.path", "silent", cwd=stuck)
    client.sessions()
    with ThreadPoolExecutor() as pool:
        creating = [
            pool.submit(client.create_session, place, worktree=True, setup="trap '' TERM; sleep 600")
            for place in (folder, stuck)
        ]
        eventually(lambda: ["sleep", "600"] in running() and any("rev-parse" in words for words in running()))
        assert client.stop_server()
        # The server lets go of its lock a moment before it exits.
        assert [words for words in running() if words and "serve" not in words] == []
        assert [future.exception().code for future in creating] == ["server_stopped"] * 2
    eventually(lambda: not running())
    assert rig.git("branch", cwd=folder) == "* main\n"
