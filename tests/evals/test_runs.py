"""Runs as a whole: resuming, comparing, and making one from a session."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from evals.benches import COUNT, evaluate, shell_of, suite
from support import eventually, keeping_out_of_tmp, processes_under, refused, until

from turnkeeper.evals.model.scripted import find_handles
from turnkeeper.testing import Gate, call, code, http_error, patch, say, shell, spawn_agent

WAITS = """
    async def wait(self) -> None:
        import asyncio
        print("Waiting.")
        Path.home().joinpath("reached").touch()
        while not Path.home().joinpath("open").exists():
            await asyncio.sleep(0.05)
"""


def test_an_interrupted_run_resumes_and_leaves_no_process(tmp_path):
    folder = suite(tmp_path, a=COUNT, b=COUNT.replace("steps = [", 'steps = [{ call = "wait" }, '))
    (folder / "till.py").write_text((folder / "till.py").read_text() + WAITS)
    out, reached = tmp_path / "out", tmp_path / "home/reached"
    command = [sys.executable, "-m", "turnkeeper", "eval", "run", folder, "--scripted=good", "-j1", "-o", out]

    def stopped_by(number):
        reached.unlink(missing_ok=True)
        with subprocess.Popen(command, env=shell_of(tmp_path), stdout=subprocess.PIPE, text=True) as process:
            try:
                eventually(reached.exists, timeout=150)
                with refused("output_taken"):
                    evaluate(tmp_path, folder, scripted="good")
            finally:
                process.send_signal(number)
            return process.wait(), process.stdout.read()

    stopped_by(signal.SIGKILL)
    first = (out / "trials/a.good.1.json").read_bytes()
    status, said = stopped_by(signal.SIGINT)
    partial = json.loads((out / "report.json").read_text())
    assert (status, partial["complete"], len(partial["trials"])) == (1, False, 1)
    assert "the same command goes on" in said and "Waiting." not in said
    assert 'errors="1"' in (out / "junit.xml").read_text()
    assert not processes_under(tmp_path)

    (tmp_path / "home/open").touch()
    assert evaluate(tmp_path, folder, scripted="good").succeeded
    assert (out / "trials/a.good.1.json").read_bytes() == first
    with refused("output_taken") as caught:
        evaluate(tmp_path, folder, scripted="good", effort="high")
    assert "effort" in str(caught.value)
    with refused("output_taken"):
        evaluate(tmp_path, folder, scripted="good", output="suite", overwrite=True)


def test_repeats_give_rates_and_two_runs_compare(rig, tmp_path):
    guess = 'scripts.guess = { fails_with = ["lucky_guess"], steps = [{ claim = "done", answer = 41 }] }'
    folder = suite(tmp_path, count=COUNT + guess)
    good = evaluate(tmp_path, folder, scripted="good", repeat=2, jobs=2, output="good")
    evaluate(tmp_path, folder, scripted="bad", repeat=2, jobs=2, output="bad")

    done = rig.cli("eval", "compare", "good", "bad", "--json", cwd=tmp_path)

    assert (good.total.pass_rate, good.total.pass_all_k) == (1, {1: 1, 2: 1})
    comparison = json.loads(done.stdout)
    assert (done.returncode, [*comparison["compared"]], comparison["evidence"]) == (0, ["script"], "scripted")
    assert (comparison["total"]["difference"], comparison["verdict"]) == (-1, "not shown to differ")
    refusal = rig.cli("eval", "compare", "good", "bad", "--vary", "model", cwd=tmp_path)
    assert (refusal.returncode, "differ in script" in refusal.stderr) == (2, True)


def typing(text):
    def step(request):
        terminal = int(find_handles(request.tool_outputs)["terminal1"])
        return call("write_stdin", {"session_id": terminal, "chars": text, "yield_time_ms": 30000})(request)

    return step


def test_a_session_becomes_a_regression_test_that_shows_what_changed(rig, client, model, session, tmp_path):
    (rig.workspace / "uncommitted.txt").write_text("mine\n")
    (rig.workspace / ".gitignore").write_text("build\n")
    gate, slowly = Gate(), {"yield_time_ms": 30000}
    model.script(
        shell(f"cat {rig.workspace}/uncommitted.txt > copy.txt; date +%N > build; rm README.md", **slowly),
        say("Next I will", gate),
        shell('read word; echo "$word$EXTRA" > typed.txt', tty=True, yield_time_ms=250),
        typing("hello\n"),
        say("Done."),
        patch("*** Add File: new.txt\n+new"),
        shell('test -z "$EXTRA"', **slowly),
        spawn_agent("CHILD"),
        lambda request: call(
            "wait_agent", {"targets": [find_handles(request.tool_outputs)["agent1"]]}, "multi_agent_v1"
        )(request),
        say("Done again."),
        http_error(400),
    )
    model.script(shell("echo child > child.txt", **slowly), say("Written."), when="CHILD")
    first = client.send(session, "Copy it.")
    gate.wait_until_reached()
    client.steer(session, "Then ask for a word.")
    until(client, first, "turn.ended", status="completed")
    gate.open()
    until(client, client.send(session, "Add a file."), "turn.ended", status="completed")
    until(client, client.send(session, "This one fails."), "turn.ended", status="failed")
    calls = len(model.requests)

    written = json.loads(
        rig.cli("eval", "from-session", "work", "-o", str(tmp_path / "suite"), "--json").stdout
    )

    assert (written["turns"], written["commands"], written["files"]) == (2, 4, 5)
    assert written["notes"] == ["Later turns are left out. Turn 3 is failed."]
    assert str(rig.workspace) not in Path(written["scenario"]).read_text()
    (same,) = evaluate(tmp_path, written["scenario"], scripted="good").trials
    assert (same.status, same.violations) == ("passed", [])
    assert [line.text for line in same.transcript if line.kind == "steer"] == ["Then ask for a word."]

    config = {"shell_environment_policy": {"set": {"EXTRA": "!"}}}
    (other,) = evaluate(tmp_path, written["scenario"], scripted="good", config=config, output="other").trials
    assert [violation.detail for violation in other.violations] == [
        'At command 3: The session ran `test -z "$EXTRA"` (exit 0); this run, `test -z "$EXTRA"` (exit 1).',
        "typed.txt was changed differently.",
    ]
    assert len(model.requests) == calls
    assert rig.cli("eval", "from-session", "work", "-o", str(tmp_path / "suite")).returncode == 2


def test_a_code_mode_session_replays_up_to_a_change_from_outside(rig, client, model, tmp_path):
    (inner := rig.workspace / "inner").mkdir()
    (inner / "a.txt").write_text("a\n")
    session = client.create_session(inner, "coded", model="gpt-6.2-sol").id
    with refused("no_checkpoints"):
        client.recording(session, tmp_path / "none.tar")
    model.script(code('await tools.exec_command({cmd: "cp a.txt b.txt"})'), say("Copied."), say("Seen."))
    until(client, client.send(session, "Copy it."), "turn.ended", status="completed")
    (inner / "a.txt").write_text("edited by the user\n")
    until(client, client.send(session, "Look."), "turn.ended", status="completed")

    with keeping_out_of_tmp(rig):
        done = rig.cli("eval", "from-session", "coded", "-o", str(tmp_path / "suite"))

    assert "1 turn, 1 command, 1 changed file" in done.stdout and "from outside" in done.stdout
    (trial,) = evaluate(tmp_path, tmp_path / "suite", scripted="good").trials
    assert (trial.model, trial.passed) == ("gpt-6.2-sol", True)
