import json
import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import eventually, mcp_server, processes_under

from turnkeeper.testing import Gate, http_error, patch, say, shell, stall


@contextmanager
def terminal(rig, *arguments):
    """Yields the process, a function that waits for text and returns all so far, and one that types."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        rig.command(*arguments),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=rig.workspace,
        env=rig.env | {"TERM": "xterm"},
    ) as process:
        os.close(theirs)
        seen = b""

        def expect(text):
            nonlocal seen
            while text.encode() not in seen:
                seen += os.read(ours, 65536)
            return seen.decode(errors="replace")

        try:
            yield process, expect, lambda keys: os.write(ours, keys.encode())
        finally:
            process.kill()
            os.close(ours)


def test_run_works_in_this_folder_and_continues_its_thread_another_day(rig, model):
    folder = rig.repository("my проект 项目")
    model.script(shell("echo \x1b[2J$((6*7))"), patch("*** Add File: note.txt\n+fixed"), say("All ", "done."))
    first = rig.cli("run", "-s", "fix", "make the tests pass", cwd=folder)

    assert (first.returncode, first.stdout) == (0, "All done.\n")
    assert all(text in first.stderr for text in ("$ echo", "42", "+fixed", "completed", "330 tokens"))
    assert "\x1b" not in first.stderr
    assert (folder / "note.txt").exists()
    assert rig.cli("stop").returncode == 0

    second = rig.cli("run", "-s", "fix", "--json", "-", input="\ufeffand now 日本語\n")
    events = [json.loads(line) for line in second.stdout.splitlines()]
    assert (events[0]["type"], events[0]["data"]["number"], events[-1]["data"]["reply"]) == (
        "turn.queued",
        2,
        "ok",
    )
    assert (
        model.requests[-1].prompt == "and now 日本語\n" and "make the tests pass" in model.requests[-1].text
    )

    assert re.search(r"fix +idle +2 +440 .*项目", rig.cli("ls").stdout)
    assert "make the tests pass" in rig.cli("show", "fix").stdout
    rig.env["PYTHONIOENCODING"] = "ascii"
    watched = rig.cli("watch", "fix").stdout
    assert "> make the tests pass\n$ echo" in watched and "and now \\u65e5" in watched
    assert json.loads(rig.cli("close", "fix", "--json").stdout)["state"] == "closed"
    assert rig.cli("rm", "fix").returncode == 0
    assert json.loads(rig.cli("ls", "--json").stdout)["items"] == []


def test_exit_codes_tell_failed_work_from_bad_input_which_stores_nothing(rig, client, model):
    model.script(http_error(500))
    failed = rig.cli("run", "-s", "s", "go")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "provider_error" in failed.stderr and "hint:" in failed.stderr

    for arguments, code in [
        (["-s", "s", "-C", str(rig.root), "go"], "workspace_mismatch"),
        (["-s", "new", ""], "prompt_empty"),
        (["-C", "/nonexistent", "go"], "workspace_invalid"),
        (["-s", "", "go"], "invalid_request"),
        (["--no-such-flag", "go"], "invalid_request"),
    ]:
        refusal = rig.cli("run", "--json", *arguments)
        assert (refusal.returncode, json.loads(refusal.stdout)["code"]) == (2, code)
    assert [(session.name, session.turns) for session in client.sessions().items] == [("s", 1)]
    (rig.data / "config.toml").write_text("spares = 1\nsparse = 2\n")
    assert "sparse" in rig.cli("ls").stderr
    (rig.data / "config.toml").unlink()


def test_flags_set_the_sessions_options(rig, client, model):
    skill = rig.root / "deploy"
    skill.mkdir()
    (skill / "SKILL.md").write_bytes(
        b"\xef\xbb\xbf---\r\nname: deploy\r\ndescription: Ships it\r\n---\r\nGo.\r\n"
    )
    (rig.root / "schema.json").write_text('{"type": "object"}')
    server = mcp_server()
    rig.env["DEPLOY_KEY"] = "a-deploy-key"
    model.script(shell("echo $A $DEPLOY_KEY"), say("{}"))
    flags = [
        "--read-only",
        "--network",
        "--effort",
        "high",
        "--env",
        "A=b=c",
        "--secret",
        "DEPLOY_KEY",
        "--metadata",
        "team=x",
        "--allow",
        "ls",
    ]
    flags += ["--skill", str(skill), "--mcp", f"m={server['command']} {server['args'][0]}"]
    run = rig.cli("run", "-s", "s", *flags, "--output-schema", str(rig.root / "schema.json"), "go")

    assert run.stdout == "{}\n" and "b=c [redacted]" in run.stderr
    assert "Ships it" in model.requests[0].text
    rig.cli("run", "-s", "s", "--env", "B=d", "again")
    session = client.session("s")
    assert (session.permissions, session.network, session.effort) == ("read-only", True, "high")
    assert (session.env, session.metadata, list(session.mcp_servers)) == (
        {"A": "b=c", "B": "d"},
        {"team": "x"},
        ["m"],
    )


def test_without_a_terminal_an_attached_run_denies_and_a_detached_one_waits(rig, client, model):
    model.script(shell("touch a", sandbox_permissions="require_escalated"))
    attached = rig.cli("run", "-s", "s", "go")
    assert attached.returncode == 0 and "no terminal" in attached.stderr

    model.script(shell("touch b", sandbox_permissions="require_escalated"))
    turn = rig.cli("run", "-s", "s", "--detach", "go").stdout.strip()
    eventually(lambda: client.session("s").state == "waiting")
    assert "Run: touch b" in rig.cli("show", "s").stdout
    assert rig.cli("approve", "s").returncode == 0
    assert client.turn("s", turn, wait=60).status == "completed"
    assert [(rig.workspace / name).exists() for name in "ab"] == [False, True]


def test_a_detached_run_gives_the_notices_that_its_agent_starts_with(rig, client, model):
    rig.configure_codex(sandbox_mode="danger-full-access")
    gate = Gate()
    model.script(say("Done.", gate))
    detached = rig.cli("run", "-s", "night", "--detach", "go")
    gate.open()

    assert "in your Codex config is not obeyed" in detached.stderr
    assert detached.stderr.endswith("turnkeeper watch night\n")
    assert client.turn("night", detached.stdout.strip(), wait=60).status == "completed"
    with subprocess.Popen(rig.command("watch"), env=rig.env, stdout=subprocess.PIPE, text=True) as feed:
        first = feed.stdout.readline()
        feed.terminate()
    assert first.split()[1:3] == ["night", "turn.queued"]


def test_in_a_terminal_an_approval_is_a_prompt_and_ctrl_c_interrupts(rig, client, model):
    model.script(
        shell("touch a", sandbox_permissions="require_escalated"), stall("streaming \x1b]0;title\x07 now")
    )
    with terminal(rig, "run", "-s", "s", "go") as (process, expect, type):
        assert "touch a" in expect("Approve?")
        type("y\n")
        assert "\x1b]0;" not in expect("now")
        process.send_signal(signal.SIGINT)
        expect("interrupted")
        assert process.wait() == 1
    assert (rig.workspace / "a").exists()
    assert client.turns("s").items[0].status == "interrupted"


def test_a_turn_outlives_its_terminal_and_run_rides_through_a_crash(rig, client, model):
    first, second = Gate(), Gate()
    model.script(say("one", first), say("tw", second, "o"))
    with terminal(rig, "run", "-s", "s", "go") as (process, expect, _):
        expect("one")
        process.send_signal(signal.SIGHUP)
        process.wait()
    first.open()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.cli, "run", "-s", "s", "more")
        second.wait_until_reached()
        rig.kill_server()
        second.open()
        assert (running.result().returncode, running.result().stdout) == (0, "two\n")
    assert [turn.reply for turn in client.turns("s").items] == ["two", "one"]


def test_control_commands_act_on_the_running_turn_and_its_queue(rig, client, model, session):
    model.script(stall("a"), stall("b"))
    turns = [client.send(session, prompt) for prompt in ("one", "two", "three")]
    eventually(lambda: model.requests)
    assert rig.cli("steer", "work", "--wait", "left").stdout == "Codex took it in.\n"
    assert rig.cli("interrupt", "work").stdout == "Turn 1: interrupted.\n"
    assert "2 held" in rig.cli("ls").stdout
    assert rig.cli("cancel", "work", turns[1].id).stdout == "Cancelled turn 2.\n"
    assert rig.cli("release", "work").stdout == "Released turn 3.\n"
    assert rig.cli("compact", "work").returncode == 0
    forked = rig.cli("fork", "work", "-s", "copy")
    assert forked.stdout == "copy\n" and f"It shares {rig.workspace} with work" in forked.stderr
    assert rig.cli("review", "copy", "--base", "main").stdout == "ok\n"
    mistyped = rig.cli("review", "copy", "--base", "mian")
    assert (mistyped.returncode, "no branch or commit 'mian'" in mistyped.stderr) == (2, True)


def test_ten_racing_commands_start_one_server(rig, client):
    with ThreadPoolExecutor(10) as pool:
        runs = list(pool.map(lambda number: rig.cli("run", "-s", "same", f"p{number}"), range(10)))
    assert [run.stdout for run in runs] == ["ok\n"] * 10
    assert sum("serve" in (process.info["cmdline"] or ()) for process in processes_under(rig.root)) == 1
    assert [session.turns for session in client.sessions().items] == [10]


def test_the_demo_fixes_a_test_and_says_that_its_model_is_scripted(rig):
    demo = rig.cli("demo")
    assert demo.returncode == 0, demo.stderr
    assert all(text in demo.stderr for text in ("SCRIPTED", "FAILED (failures=1)", "OK", "Checked"))
    assert "Attempt 1: failed" in demo.stderr and "fix landed on main" in demo.stderr
    assert not rig.data.exists()


def test_watch_exits_as_run_does_and_run_says_when_it_creates_a_session(rig, model):
    model.script(http_error(429), say("Fine."), stall())
    failed = rig.cli("run", "-s", "night", "one")
    assert "Created the session 'night'" in failed.stderr
    assert rig.cli("watch", "night").returncode == failed.returncode != 0

    assert "Created" not in rig.cli("run", "-s", "night", "two").stderr
    assert rig.cli("watch", "night").returncode == 0

    turn = rig.client.send("night", "three", hard_timeout=1)
    watched = rig.cli("watch", "night", "--json")
    ended = rig.client.turn("night", turn.id)
    assert (ended.status, watched.returncode) == ("timed_out", ended.error.exit_code)
