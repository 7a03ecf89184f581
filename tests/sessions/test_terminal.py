"""`turnkeeper open`, on Codex's real terminal interface."""

import asyncio
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import contextmanager

import pytest
from replay.records import data, story
from support import eventually, history, processes_under, refused

from turnkeeper.codex.binary import find_codex
from turnkeeper.journal.decisions import Reserved
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings
from turnkeeper.testing import code, say, shell
from turnkeeper.testing.rig import offline_config

_CONTROL = re.compile(rb"\x1b\[[0-9;?<>= ]*[a-zA-Z]|\s")


class Screen:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self._unread = descriptor, process, b""

    def expect(self, text):
        wanted, deadline = text.replace(" ", "").encode(), time.monotonic() + 90
        while wanted not in (shown := _CONTROL.sub(b"", self._unread)):
            assert time.monotonic() < deadline, shown[-2000:]
            self._read()
        self._unread = b""

    def enter(self, text):
        os.write(self.descriptor, b"\x1b[200~%b\x1b[201~" % text.encode())
        self.expect(text)
        os.write(self.descriptor, b"\r")

    def quit(self):
        self.enter("/quit")
        while self.process.poll() is None:
            self._read()
        return json.loads(self.process.stdout.read())

    def _read(self):
        if select.select([self.descriptor], [], [], 0.1)[0]:
            self._unread += (chunk := os.read(self.descriptor, 1 << 16))
            if b"\x1b[6n" in chunk:
                os.write(self.descriptor, b"\x1b[1;1R")


@contextmanager
def opened(rig, session):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": theirs}
    command = rig.command("open", session, "--json")
    with subprocess.Popen(command, env=rig.env, start_new_session=True, **streams) as process:
        try:
            yield Screen(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.fixture
def rig(rig, model):
    # Codex's interface fetches announcements: the scripted model is its proxy, and refuses.
    rig.env.update(TERM="xterm-256color", HTTPS_PROXY=model.url.removesuffix("/v1"))
    trusted = {str(rig.workspace): {"trust_level": "trusted"}}
    rig.configure_codex(
        model="gpt-6-sol", projects=trusted, tui={"show_tooltips": False, "animations": False}
    )
    # It also asks the model for a title, at the same time as for the first reply.
    model.script(say('{"title": "Herons"}'), when="single-line task title")
    return rig


def codex(rig, environment, *arguments):
    command = [find_codex(rig.env.get("TURNKEEPER_CODEX")), "exec", *arguments]
    subprocess.run(command, cwd=rig.workspace, env=environment, input=b"", capture_output=True, check=True)


def files_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def others_than_the_server(rig):
    """The server's gateway stays with it, unlike a terminal's."""
    server = json.loads((rig.data / "server.json").read_text())["pid"]
    return [
        process
        for process in processes_under(rig.root)
        if process.pid != server and str(rig.data / "sandboxes") not in (process.info["cmdline"] or ())
    ]


def test_turns_made_in_the_terminal_come_back_and_queued_turns_wait_for_them(rig, client, model, session):
    model.script(say("noted"))
    client.run(session, "my bird is the heron")
    users_home = files_of(rig.codex_home)
    with opened(rig, "work") as screen:
        screen.expect("noted")
        with refused("session_busy"):
            client.open_terminal(session)
        queued = client.send(session, "sent meanwhile")
        rig.kill_server()
        peek = json.dumps(f"cat {rig.data}/server.json 2>/dev/null; echo key=$SCRIPTED_API_KEY; touch made")
        model.script(code(f"text((await tools.exec_command({{cmd: {peek}}})).output)"), say("typed reply"))
        screen.enter("typed prompt")
        screen.expect("Worked for")
        assert client.turn(session, queued.id).status == "queued"
        taken = screen.quit()

    assert client.wait(queued).status == "completed"
    assert "typed reply" in model.requests[-1].text
    (typed,) = (client.turn(session, turn) for turn in taken["turn_ids"])
    assert (typed.input, typed.status, typed.reply) == ("typed prompt", "completed", "typed reply")
    (command,) = data(history(client, session), "tool.completed")
    assert command["output"] == "key=\n"
    assert (rig.workspace / "made").exists()
    assert (client.sleep(session).usage.total_tokens, client.verify(session).equal) == (440, True)
    assert (screen.process.returncode, others_than_the_server(rig)) == (0, [])
    assert files_of(rig.codex_home) == users_home
    assert not (rig.data / "sessions" / session / "terminal").exists()


def test_a_stopped_open_keeps_its_hold_and_a_killed_one_gives_back_a_fork_with_its_new_thread(
    rig, client, model, session
):
    model.script(say("noted"), say("typed reply"))
    client.run(session, "my bird is the heron")
    parent, fork = client.sleep(session), client.fork(session).id
    with opened(rig, fork) as screen:
        screen.expect("noted")
        screen.enter("typed prompt")
        screen.expect("typed reply")
        eventually(
            lambda: any(
                b'_message":"typed reply' in path.read_bytes() for path in rig.data.rglob("rollout-*")
            )
        )
        # Ctrl-Z stops the terminal's whole job.
        os.killpg(screen.process.pid, signal.SIGSTOP)
        leases = client.frames(fork).count(b'"Reserved"')
        eventually(lambda: client.frames(fork).count(b'"Reserved"') > leases)
        screen.process.kill()
        eventually(lambda: not others_than_the_server(rig))

    assert story(history(client, fork)) == [("typed prompt", "completed", "typed reply")]
    assert client.session(fork).thread_id not in (None, parent.thread_id)
    assert client.run(fork, "go on").status == "completed"
    assert ("heron" in model.requests[-1].text, "typed reply" in model.requests[-1].text) == (True, True)


@pytest.mark.parametrize("provider", ["scripted", "another"])
def test_an_imported_thread_opens_in_the_sessions_sandbox_whatever_it_ran_with(rig, client, model, provider):
    rig.configure_codex(model_providers={"another": offline_config(model.url)["model_providers"]["scripted"]})
    model.script(say("noted"))
    unconfined = ["--dangerously-bypass-approvals-and-sandbox", "-c", f"model_provider={provider}"]
    codex(rig, rig.env, *unconfined, "my bird is the heron")
    session = client.import_thread(last_in=rig.workspace, permissions="read-only").id
    attempt = json.dumps(f"cat {rig.data}/server.json 2>/dev/null; touch made 2>/dev/null; echo tried")
    model.script(code(f"text((await tools.exec_command({{cmd: {attempt}}})).output)"), say("typed reply"))
    with opened(rig, session) as screen:
        screen.expect("noted")
        screen.enter("typed prompt")
        screen.expect("typed reply")
        screen.quit()

    assert [tool["output"] for tool in data(history(client, session), "tool.completed")] == ["tried\n"]
    assert not (rig.workspace / "made").exists()


def test_a_hold_needs_a_terminal_keeps_its_rules_to_itself_and_closes_once(rig, client, session):
    refusal = rig.cli("open", "work")
    assert (refusal.returncode, "needs a terminal" in refusal.stderr) == (2, True)

    (rules := rig.codex_home / "rules").mkdir()
    (rules / "default.rules").write_text("# mine\n")
    client.update_session(session, permissions="full-access")
    terminal = client.open_terminal(session)
    with open(f"{terminal.environment['CODEX_HOME']}/rules/default.rules", "r+") as seen_by_codex:
        assert "# mine" in seen_by_codex.read()
        seen_by_codex.write("# do not ask again\n")
    assert (rules / "default.rules").read_text() == "# mine\n"
    client.renew_terminal(session, terminal.id)
    assert [client.close_terminal(session, terminal.id).turn_ids for _ in range(2)] == [[], []]
    with refused("session_busy"):
        client.renew_terminal(session, terminal.id)
    assert client.run(session, "hello").status == "completed"


def test_turns_of_a_terminal_that_was_never_closed_are_taken_in_once_by_the_next(rig, client, model, session):
    model.script(say("noted"), say("typed reply"), say("meanwhile"))
    client.run(session, "first")
    lost = client.open_terminal(session)
    thread, confined = client.session(session).thread_id, 'default_permissions=":read-only"'
    codex(rig, rig.env | lost.environment, "resume", thread, "typed", "-c", confined)
    with open_storage(load_settings(rig.env)) as storage:
        # As after a power cut, the lease runs out.
        asyncio.run(storage.journal.record(session, Reserved(lost.id, "a terminal", until=0)))
    client.run(session, "second")
    with refused("session_busy"):
        client.renew_terminal(session, lost.id)

    assert client.close_terminal(session, client.open_terminal(session).id).turn_ids == []
    assert [asked for asked, *_ in story(history(client, session))] == ["first", "second", "typed"]
    assert client.session(session).usage.total_tokens == 330


@pytest.mark.parametrize("worktree", [False, True])
def test_the_terminal_runs_commands_in_the_sessions_sandbox_and_nowhere_else(rig, client, model, worktree):
    session = client.create_session(rig.workspace, "boxed", worktree=worktree).id
    model.script(shell("echo from-the-turn > /tmp/note"), say("noted"))
    client.run(session, "go")
    spy = f"cat /tmp/note {rig.data}/server.json"
    with opened(rig, "boxed") as screen:
        screen.expect("noted")
        model.script(shell(spy), shell(spy, environment_id="local"), say("looked"))
        screen.enter("look")
        screen.expect("looked")
        screen.quit()
    assert any("from-the-turn\n" in seen for request in model.requests for seen in request.tool_outputs)
    assert not any(client.endpoint.token in request.text for request in model.requests)
