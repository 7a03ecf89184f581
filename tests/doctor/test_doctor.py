import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest
from stored import journal
from support import eventually, need, processes_under, refused

from turnkeeper.api.admin import CHECKS, Observation
from turnkeeper.api.options import Options
from turnkeeper.doctor import examination, observing
from turnkeeper.doctor.examination import diagnose
from turnkeeper.doctor.findings import judge
from turnkeeper.doctor.saved import MAX_BYTES, read_evidence
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import load_settings
from turnkeeper.testing import say, shell
from turnkeeper.testing.rig import PROVIDER_KEY


def examine(rig, *checks, workspace=None, **more):
    settings, options = load_settings(rig.env), Options(shell=rig.env)
    diagnosis = diagnose(settings, workspace or rig.workspace, options, only=checks, **more)
    return {finding.check: finding for finding in diagnosis.findings}


def stand_in(folder, script):
    folder.mkdir(exist_ok=True)
    (folder / "codex").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "codex").chmod(0o755)
    return str(folder / "codex")


def snapshot(root):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")
    }


def saved(document):
    file = io.BytesIO(document if isinstance(document, bytes) else json.dumps(document).encode())
    file.name = "evidence.json"
    return read_evidence(file)


def evidence(*observations, **fields):
    return {"schema": "turnkeeper.doctor.v1", "label": "synthetic", "evidence": observations, **fields}


def test_doctor_checks_everything_changes_nothing_and_reads_its_evidence_back(rig, model, tmp_path):
    (rig.codex_home / "auth.json").write_text('{"OPENAI_API_KEY": "a-login-that-stays-private"}')
    (rig.workspace / "README.md").touch()
    before = snapshot(rig.root)
    done = rig.cli("doctor", "--json")

    assert (done.returncode, model.requests, processes_under(rig.root)) == (0, [], [])
    assert snapshot(rig.root) == before
    assert "stays-private" not in done.stdout and PROVIDER_KEY not in done.stdout
    findings = {finding["check"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert tuple(findings) == CHECKS
    for check in ("codex", "resume", "fork", "review", "login", "sandbox", "deny_rule", "git_state"):
        assert findings[check]["state"] == "clean"
    assert findings["handshake"]["state"] == "clean"
    assert findings["deny_rule"]["summary"].startswith("3 private files")
    assert findings["git_branch"]["summary"] == "main"

    (tmp_path / "saved.json").write_text(done.stdout)
    rig.env["TURNKEEPER_CODEX"] = "/no/such/codex"
    again = rig.cli("doctor", "--from", str(tmp_path / "saved.json"))
    assert again.returncode == 0 and "Evidence labelled real" in again.stdout
    assert msgspec.json.encode(saved(done.stdout.encode())).decode() == done.stdout.strip()


def test_each_fault_in_the_users_set_up_is_named_with_its_fix(rig):
    (rig.codex_home / "skills" / "bad").mkdir(parents=True)
    (rig.codex_home / "skills" / "bad" / "SKILL.md").write_text("no front matter")
    del rig.env["SCRIPTED_API_KEY"]
    found = examine(rig, "login", "skills", "sandbox", "workspace", "git_state", workspace=rig.root / "gone")
    assert [finding.state for finding in found.values()] == [
        "problem",
        "clean",
        "warning",
        "problem",
        "unknown",
    ]
    assert "Export SCRIPTED_API_KEY" in found["login"].fix and "bad/SKILL.md" in found["skills"].summary

    rig.configure_codex(model_provider="openai", model_reasoning_summary=3)
    (rig.codex_home / "auth.json").write_text("{}")
    found = examine(rig, "login", "handshake", "sandbox")
    assert [finding.state for finding in found.values()] == ["problem", "problem", "unknown"]
    assert "model_reasoning_summary" in found["handshake"].summary

    (rig.codex_home / "config.toml").write_text("model = ")
    found = examine(rig, "config", "login")
    assert [finding.state for finding in found.values()] == ["problem", "unknown"]


@pytest.mark.parametrize("backend", ["bubblewrap", "codex"])
def test_the_deny_rule_check_fails_when_the_real_sandbox_hides_nothing(rig, monkeypatch, backend):
    rig.env["TURNKEEPER_SANDBOX"] = backend
    assert examine(rig, "deny_rule")["deny_rule"].state == "clean"
    to_spec = SandboxPolicy.to_spec
    opened = {"hidden": (), "readable": (rig.codex_home,)}
    leaking = {
        "bubblewrap": (SandboxPolicy, "to_spec", lambda *given: replace(to_spec(*given), **opened)),
        "codex": ("turnkeeper.codex.profile.build_permission_profile", lambda *_: {"extends": ":workspace"}),
    }
    monkeypatch.setattr(*leaking[backend])
    leak = examine(rig, "deny_rule")["deny_rule"]
    assert leak.state == "problem" and str(rig.codex_home / "config.toml") in leak.summary


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        ("echo codex-cli 0.173.0; exit 3", "unknown", "exited with 3"),
        (r"printf 'codex-cli \377'", "unknown", "undecodable"),
        ("echo hello", "unknown", "not understood"),
        ("echo codex-cli 9.9.9", "warning", "tested: 0.173.0"),
        ("echo codex-cli 0.173.0; echo old libc >&2", "warning", "old libc"),
    ],
)
def test_a_codex_that_misbehaves_is_never_clean(rig, script, state, words):
    rig.env["TURNKEEPER_CODEX"] = stand_in(rig.root / "bin", script)
    rig.env["PATH"] = f"{rig.root / 'bin'}:{rig.env['PATH']}"
    for finding in examine(rig, "codex", "codex_on_path").values():
        assert finding.state == state and words in repr(finding) and finding.fix


def test_a_codex_that_hangs_is_unknown_and_is_ended(rig, monkeypatch):
    # Only Codex is to run out of time, however busy the machine is.
    monkeypatch.setattr(examination, "inspect", lambda *words: observing.inspect(*words[:-1], 60))
    rig.env["TURNKEEPER_CODEX"] = stand_in(rig.root / "bin", "sleep 600 & wait")
    found = examine(rig, "codex", "handshake", limit=0.3)
    assert all(finding.state == "unknown" and "timeout" in finding.summary for finding in found.values())
    eventually(lambda: not processes_under(rig.root))


def test_a_codex_in_the_workspace_is_not_run(rig):
    stand_in(rig.workspace / "bin", f"touch {rig.root}/ran")
    rig.env["PATH"] = f"{rig.workspace / 'bin'}:{rig.env['PATH']}"
    assert examine(rig, "codex_on_path")["codex_on_path"].state == "unknown"
    assert not (rig.root / "ran").exists()
    stand_in(rig.home / "bin", "echo codex-cli 0.173.0")
    rig.env["PATH"] = f"{rig.home / 'bin'}:{rig.env['PATH']}"
    assert examine(rig, "codex_on_path", workspace=rig.home)["codex_on_path"].state == "clean"


def test_gits_state_is_clean_only_when_git_said_so(rig):
    def states(folder=None):
        found = examine(rig, "git_root", "git_branch", "git_state", workspace=folder)
        return [finding.state for finding in found.values()]

    assert states() == ["clean"] * 3
    assert states(rig.home) == ["warning"] * 3
    rig.git("checkout", "-q", "--detach")
    for number in range(400):
        (rig.workspace / f"{number:0>60}").touch()
    assert states() == ["clean", "warning", "warning"]
    assert "at least" in examine(rig, "git_state")["git_state"].summary
    (rig.workspace / ".git" / "index").write_text("damaged")
    assert states()[2] == "unknown"


@pytest.mark.parametrize("check", CHECKS)
def test_no_check_is_clean_after_a_failure_a_timeout_or_garbage(check):
    for seen in (
        Observation(check, "", 1),
        Observation(check, "", -9),
        Observation(check, "", 0, fault="timeout"),
        Observation(check, "", 0, fault="undecodable"),
    ):
        finding = judge(seen)
        assert finding.state in ("unknown", "problem") and finding.fix


def test_the_general_help_does_not_pass_for_a_command():
    assert judge(Observation("fork", "", 0, "Usage: codex [OPTIONS]\n  fork  Fork")).state == "problem"


def test_saved_evidence_keeps_its_label_and_is_judged_anew():
    claimed = [{"check": "git_state", "state": "clean", "summary": "fine"}]
    failure = {"check": "git_state", "command": "git status", "exit_code": 128}
    text = json.dumps(evidence(failure, state="clean", findings=claimed), indent=1)
    diagnosis = saved(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (diagnosis.label, diagnosis.state) == ("synthetic", "unknown")
    assert [finding.state for finding in diagnosis.findings] == ["unknown"] * len(CHECKS)


GOOD = {"check": "codex", "command": "codex --version", "exit_code": 0}


@pytest.mark.parametrize(
    "document",
    [
        *(evidence({**GOOD, "exit_code": code}) for code in ("0", 0.5, True, None)),
        evidence({**GOOD, "check": "other"}),
        evidence({**GOOD, "run": "this"}),
        evidence(GOOD, GOOD),
        evidence(GOOD, label="trusted"),
        evidence(GOOD, schema="turnkeeper.doctor.v2"),
        pytest.param(json.dumps(evidence(GOOD)).encode() + b" " * MAX_BYTES, id="too large"),
        b"",
        b"\xff",
    ],
)
def test_evidence_that_is_not_exactly_right_is_refused(document):
    assert saved(evidence(GOOD)).label == "synthetic"
    with refused("evidence_invalid"):
        saved(document)


def test_codexs_own_sandbox_is_probed_once_for_a_server_and_the_routes_diagnose(rig, client):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    session = client.create_session(rig.workspace).id
    other = client.create_session(rig.workspace).id
    probes = []
    for each in (session, other):
        assert client.run(each, "hello").status == "completed"
        probes.append(sum(b'"command/exec"' in record for record in journal(rig, each)))
    assert probes == [1, 0]

    whole = client.doctor()
    assert whole.healthy and "git_state" not in [finding.check for finding in whole.findings]
    processes, branch = client.doctor(session, checks=["processes", "git_branch"]).findings
    assert (processes.summary, branch.summary) == ("2 agents running, none stray", "main")
    rig.kill_server()
    assert "no server" in examine(rig, "processes")["processes"].summary


@pytest.mark.skipif(sys.platform != "linux", reason="user namespaces are Linux's")
def test_where_the_real_sandbox_cannot_start_doctor_says_why_and_a_turn_fails(rig, model):
    # The limit is that of a namespace of our own, so nothing outside it changes.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    confined = [need(shutil.which("unshare"), "needs unshare"), "-Ur", "sh", "-c", forbid, "sh"]
    need(subprocess.run([*confined, "true"]).returncode == 0, "needs user namespaces")

    def cli(*arguments):
        done = subprocess.run(
            [*confined, *rig.command(*arguments, "--json")],
            env=rig.env,
            cwd=rig.workspace,
            capture_output=True,
        )
        return done.returncode, json.loads(done.stdout.splitlines()[-1])

    code, diagnosis = cli("doctor")
    (sandbox,) = (finding for finding in diagnosis["findings"] if finding["check"] == "sandbox")
    assert (code, sandbox["state"]) == (1, "problem") and "bwrap" in sandbox["summary"]

    model.script(shell("touch made"), say("done"))
    code, ended = cli("run", "make a file")
    assert (code, ended["data"]["error"]["code"]) == (1, "sandbox_unavailable")
    assert "bwrap" in ended["data"]["error"]["detail"] and model.requests == []
    assert rig.cli("run", "--permissions", "full-access", "make a file").returncode == 0
    assert (rig.workspace / "made").exists()
