"""What must work with no flag and no approval, tried through the real Codex."""

import shutil
import sys

import pytest
from reused_server import own_server, reused_server
from sandbox.scratch_host import write
from support import both_logins, codex_processes, history, need, outputs, until

from turnkeeper.testing import patch, shell, write_file

pytestmark = reused_server

both_places = pytest.mark.parametrize("worktree", [False, True], ids=["in_place", "worktree"])

UNIX_SOCKET = """
import os, socket
path = os.environ["TMPDIR"] + "/test.sock"
server = socket.create_server(path, family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect(path)
print("connected")
"""
JAVA = 'class T { public static void main(String[] a) throws Exception { System.out.println(java.io.File.createTempFile("abc", "").exists()); } }'  # noqa: E501


@both_logins
@both_places
def test_temporary_files_sockets_patches_and_removals_work(rig, client, model, worktree):
    need(shutil.which("zsh"), "zsh is not installed")
    write(rig.workspace / "unix.py", UNIX_SOCKET)
    session = client.create_session(rig.workspace, worktree=worktree).id
    model.script(patch("*** Add File: patched.txt\n+patched"))
    client.run(session, "patch")
    seen = outputs(
        client,
        model,
        session,
        "echo logged > /tmp/x.log",
        "cat /tmp/x.log patched.txt",
        "zsh -c 'cat > here.txt <<EOF\nhere\nEOF'; cat here.txt",
        f"{sys.executable} unix.py",
        "rg -c Scratch -i README.md",
    )
    assert seen == ["", "logged\npatched\n", "here\n", "connected\n", "1\n"]
    if worktree:
        assert outputs(
            client, model, session, "mkdir build; rm -rf build; ls -d build 2>&- || echo gone"
        ) == ["gone\n"]
    assert history(client, session, "approval.requested", "approval.resolved") == []


def test_java_makes_temporary_files(rig, client, model, session):
    need(shutil.which("javac"), "Java is not installed")
    write(rig.workspace / "T.java", JAVA)
    assert outputs(client, model, session, "java T.java") == ["true\n"]


def test_a_rule_of_the_users_still_asks_in_a_worktree(rig, client, model):
    write(rig.codex_home / "rules/mine.rules", 'prefix_rule(pattern=["touch"], decision="prompt")')
    session = client.create_session(rig.workspace, worktree=True).id
    model.script(shell("touch made"))
    assert until(client, client.send(session, "go"), "approval.requested").data["needs_person"]


@own_server
@both_logins
def test_two_sessions_serve_on_one_port_and_reach_neither_each_other_nor_the_host(rig, client, model, origin):
    places = {"one": rig.repository("one"), "two": rig.repository("two")}
    for name, folder in places.items():
        write(folder / "name", f"{name}\n")
        client.create_session(folder, name, worktree=name == "two")
        model.script(shell(f"{sys.executable} -m http.server -b 127.0.0.1 8123", yield_time_ms=250))
        client.run(name, "serve")
    fetch = "curl -s --retry 25 --retry-delay 1 --retry-connrefused http://127.0.0.1:8123/name"
    to_host = f"curl -s http://127.0.0.1:{origin.server_port}/; echo $?"
    for name in places:
        assert outputs(client, model, name, fetch, to_host) == [f"{name}\n", "7\n"]


@both_logins
@both_places
def test_caches_are_writable_and_warm_and_the_users_stay_as_they_are(rig, client, model, worktree):
    kept = [write(rig.home / name / "old", "warm\n") for name in (".cache/pip", ".cache/uv", ".npm")]
    session = client.create_session(rig.workspace, worktree=worktree).id
    caches = "$PIP_CACHE_DIR $UV_CACHE_DIR $npm_config_cache $CARGO_HOME/registry $GOCACHE $GOMODCACHE"
    fill = (
        f"for c in {caches}; do mkdir -p $c && echo new > $c/new && cat $c/new; done; cat $PIP_CACHE_DIR/old"
    )
    assert outputs(client, model, session, fill) == ["new\n" * 6 + "warm\n"]
    assert all(list(file.parent.iterdir()) == [file] for file in kept)
    assert not list(rig.home.rglob("new"))


@own_server
@both_logins
def test_commands_get_the_callers_variables_except_secrets_which_are_named_once(rig, client, model):
    rig.configure_codex(shell_environment_policy={"exclude": ["UNWANTED*"]})
    rig.env |= {"JAVA_HOME": "/opt/java", "RUSTUP_HOME": "/opt/rustup", "UNWANTED_ONE": "DUMMY-excluded"}
    rig.env |= {"DEPLOY_TOKEN": "DUMMY-by-name", "DATABASE": "postgres://ada:DUMMY-by-value@db/app"}
    session = client.create_session(rig.workspace).id
    for _ in ("new", "woken"):
        (seen,) = outputs(client, model, session, "env")
        assert "JAVA_HOME=/opt/java\n" in seen and "RUSTUP_HOME=/opt/rustup\n" in seen
        assert "DUMMY" not in seen
        assert "JAVA_HOME" not in codex_processes(rig)[0].environ()
        client.sleep(session)

    (notice,) = (event.data for event in history(client, session, "notice"))
    assert notice["code"] == "variables_withheld" and ": DATABASE, DEPLOY_TOKEN." in notice["message"]
    files = (path for path in rig.data.rglob("*") if path.is_file())
    assert not [path for path in files if b"DUMMY-by" in path.read_bytes()]


@both_places
def test_a_folder_with_a_tab_and_line_breaks_will_do(rig, client, model, backend, worktree):
    workspace = rig.repository("a\tb\rc\nd\n")
    session = client.create_session(workspace, worktree=worktree, approvals="deny").id
    model.script(write_file("patched", "x\n"), shell("cp patched copied && git status -s"))
    client.run(session, "go")
    assert model.requests[-1].tool_outputs[-1].endswith("?? copied\n?? patched\n")
    if worktree:
        client.apply(session)
    assert (workspace / "copied").read_text() == "x\n"


@both_logins
def test_a_command_that_the_sandbox_stops_halfway_is_in_the_journal(rig, client, model, session):
    commands = [f"echo {number} > f; touch /etc/x" for number in range(6)]
    assert all("Read-only" in seen for seen in outputs(client, model, session, *commands))
    assert [event.data["exit_code"] for event in history(client, session, "tool.completed")] == [1] * 6


@both_places
def test_any_folder_name_will_do(rig, client, model, worktree):
    workspace = rig.repository("-a b'c\"[d]*?{e}$f\\g,h:ié")
    session = client.create_session(workspace, worktree=worktree).id
    assert outputs(client, model, session, "echo made > made; cat made; git log --format=%s") == [
        "made\nStart\n"
    ]
