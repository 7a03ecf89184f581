"""The real Codex runs git in a worktree or a clone, with no approval."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from reused_server import own_server, reused_server
from support import eventually, history, outputs, refused

from turnkeeper.testing import Gate, say, shell

pytestmark = [reused_server, pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")]
BRANCH = "turnkeeper/work"


def saving(name):
    return f"echo {name} > {name} && git add {name} && git commit -qm {name}"


def log(rig, revision=BRANCH, cwd=None):
    return rig.git("log", "--format=%s", revision, cwd=cwd).split()[:-1]


def notices(client, session):
    return [event.data["code"] for event in history(client, session, "notice")]


@pytest.fixture
def tree(rig, client):
    return client.create_session(rig.workspace, name="work", worktree=True)


def test_commits_are_on_the_branch_and_other_commands_see_them(rig, client, model, tree):
    staging = "echo b > b && git add b && git switch -qc side && git switch -q -"
    assert outputs(client, model, "work", saving("a"), staging) == ["", ""]
    assert log(rig) == ["a"]
    assert rig.git("status", "-s") == ""
    assert not history(client, "work", "approval.requested")
    assert notices(client, "work") == []
    assert [file.path for file in client.diff("work").files] == ["a", "b"]

    client.fork("work", "other")
    look = "git log -1 --format=%s; git status -s"
    assert outputs(client, model, "other", look) == ["a\nA  b\n"]

    client.create_handoff("work", rig.root / "work.zip")
    rig.git("clone", "-q", ".", "../moved")
    resumed = rig.cli("handoff", "resume", "../work.zip", "-C", "../moved", "--json")
    assert json.loads(resumed.stdout)["status_differs"] == []
    assert log(rig, "HEAD", rig.root / "moved") == ["a"]

    model.script(say("{}"))
    assert client.wait(client.review("work", base="side")).status == "completed"
    assert [file.path for file in client.apply("work").files] == ["a", "b"]


def test_a_commit_reaches_the_branch_after_the_server_is_killed(rig, client, model, tree):
    gate = Gate()
    model.script(shell(saving("a")), say(gate, "Done."))
    turn = client.send("work", "Commit.")
    gate.wait_until_reached()
    rig.kill_server()
    gate.open()
    assert client.wait(turn).status == "completed"
    assert log(rig) == ["a"]


def test_the_user_and_the_agent_take_turns_to_commit(rig, client, model, tree):
    outputs(client, model, "work", saving("a"))
    rig.git("commit", "-q", "--allow-empty", "-m", "u", cwd=tree.workspace)
    outputs(client, model, "work", saving("b"))
    assert log(rig) == ["b", "u", "a"]

    outputs(client, model, "work", "git reset -q --hard main")
    outputs(client, model, "work", "true")
    assert log(rig) == ["b", "u", "a"]
    assert "branch_held" in notices(client, "work")
    assert "has commits from outside the session" in model.requests[-1].text


def test_rm_guards_a_stash_that_a_background_command_made(rig, client, model, tree):
    root = Path(tree.workspace)
    stashing = "until rm go; do sleep 0.05; done; echo 1 > README.md; git stash; touch done"
    outputs(client, model, "work", f"nohup sh -c '{stashing}' > /dev/null 2>&1 &")
    (root / "go").touch()
    assert eventually((root / "done").exists)
    (root / "done").unlink()

    with refused("work_unsaved") as caught:
        client.remove_session("work")
    assert "stash@{0}" in str(caught.value)
    client.remove_session("work", force=True)
    (entry,) = (item for item in client.trash().items if any("bundle" in path for path in item.paths))
    (branch,) = client.restore_from_trash(entry.id).branches
    assert rig.git("show", f"{branch}:README.md") == "1\n"


def test_a_clones_commits_and_stashes_are_in_its_bundle_and_its_fork(rig, client, model):
    client.create_session(repository=str(rig.workspace), name="work", confined=True)
    assert outputs(client, model, "work", saving("a"), "echo 2 > a && git stash -q") == ["", ""]

    client.fork("work", "other")
    assert outputs(client, model, "other", "git stash pop -q; git status -s") == [" M a\n"]
    client.save_bundle("work", rig.root / "work.bundle")
    rig.git("pull", "-q", "../work.bundle")
    rig.git("fetch", "-q", "../work.bundle", "refs/turnkeeper/stash/0")
    assert (log(rig, "main"), rig.git("show", "FETCH_HEAD:a")) == (["a"], "2\n")


def test_a_set_up_command_checks_submodules_out(rig, client, model):
    library = rig.repository("library")
    rig.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(library), "lib")
    rig.git("commit", "-qm", "Library")
    client.create_session(rig.workspace, name="work", worktree=True, setup="git submodule update --init")
    assert outputs(client, model, "work", "ls lib; git status -s") == ["README.md\n"]
    assert client.diff("work").files == []
    client.remove_session("work")


@own_server
def test_an_editable_install_in_an_activated_environment_tests_the_worktree(rig, model):
    venv = rig.workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "app.pth").write_text(f"{rig.workspace}/src\n")
    (rig.workspace / "src").mkdir()
    (rig.workspace / "src/app.py").write_text("print('whole')\n")
    (rig.workspace / ".gitignore").write_text(".venv/\n__pycache__/\n")
    rig.client.sessions()
    rig.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{rig.env['PATH']}"}
    command = f"echo 'print(\"broken\")' > src/app.py; touch {packages}/new.py; python -c 'import app'"
    model.script(shell(command, yield_time_ms=30_000))

    done = rig.cli("run", "-s", "work", "--worktree", "Break it.")

    assert done.returncode == 0, done.stderr
    assert model.requests[-1].tool_outputs[-1].endswith("broken\n")
    assert not (packages / "new.py").exists()
    assert [file.path for file in rig.client.diff("work").files] == ["src/app.py"]
    assert notices(rig.client, "work") == []
    rig.client.create_handoff("work", rig.root / "work.zip", check="python -c 'import app'")
    verified = json.loads(rig.cli("handoff", "verify", "../work.zip", "--json").stdout)
    assert verified["contents"]["check"]["output_tail"] == "broken"


@own_server
def test_the_codex_back_end_keeps_the_one_read_only_git_folder(rig, model):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    session = rig.client.create_session(rig.workspace, name="work", worktree=True)
    (output,) = outputs(rig.client, model, "work", f"{saving('a')}; true")
    assert "Read-only file system" in output
    assert not (rig.data / "sessions" / session.id / "git").exists()
