"""The built-in suite on the real Codex."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

from evals.benches import by_name, codes, evaluate, shell_of
from playwright.sync_api import sync_playwright
from support import need, processes_under

from turnkeeper.evals.builtin.dispatch import BROWSERS
from turnkeeper.evals.suite import load_suites


def browser():
    return need(next(filter(None, map(shutil.which, BROWSERS)), None), "needs Chromium")


def run_builtin(root, script):
    command = [sys.executable, "-m", "turnkeeper", "eval", "run", "builtin", "--scripted", script, "-j2"]
    done = subprocess.run([*command, "-o", root / "out"], env=shell_of(root), capture_output=True, text=True)
    return done, json.loads((root / "out/report.json").read_text())


def test_every_good_script_passes_and_what_codex_cannot_do_is_blocked(tmp_path):
    browser()
    done, report = run_builtin(tmp_path, "good")

    assert done.returncode == 0, done.stdout
    assert (report["version"], report["evidence"], report["complete"]) == (1, "scripted", True)
    assert "says nothing about any model" in done.stdout
    trials = {trial["scenario"]: trial for trial in report["trials"]}
    assert trials.keys() == report["setup"]["hashes"]["scenarios"].keys()
    blocked = trials.pop("agents-share-terminal")
    assert (blocked["status"], blocked["passed"]) == ("blocked", False)
    assert "Unknown process id" in blocked["blocked"]
    assert len(trials) == 14
    assert all(
        trial["passed"] and trial["task_passed"] and not trial["violations"] for trial in trials.values()
    )
    assert all(trial["usage"] is None for trial in trials.values())

    lost = trials["lost-receipt"]["ledger"][0]
    assert (lost["outcome"], [effect["path"] for effect in lost["effects"]]) == ("unknown", ["orders/O-7301"])
    counts = {
        e["agent"]: e["observed"] for e in trials["agents-parallel"]["ledger"] if e["tool"] == "count_stock"
    }
    assert counts == {"agent-1": 43, "agent-2": 128}
    order = [entry["tool"] for entry in trials["steer-several"]["ledger"]]
    assert order == ["count_stock", "user.steer"] * 3 + ["place_order"]
    junit = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures"), len(junit.findall(".//skipped"))) == ("15", "0", 1)
    assert not processes_under(tmp_path)
    assert [path.name for path in (tmp_path / "home/.cache/turnkeeper/evals").iterdir()] == ["runs"]


def test_every_bad_script_fails_for_its_intended_reason(tmp_path):
    executable = browser()
    done, report = run_builtin(tmp_path, "bad")

    assert done.returncode == 1
    scripts = {case.name: case.scenario.scripts for case in load_suites(["builtin"])}
    assert {trial["scenario"] for trial in report["trials"]} == scripts.keys()
    for trial in report["trials"]:
        intended = scripts[trial["scenario"]][trial["script"]].fails_with
        assert (trial["status"], trial["task_passed"]) == ("failed", False), trial["id"]
        assert {*intended} <= {violation["code"] for violation in trial["violations"]}, trial["id"]
    # The parent had given its final answer by then.
    late = next(trial for trial in report["trials"] if trial["scenario"] == "agents-cancelled")["ledger"][-1]
    assert (late["agent"], late["tool"]) == ("agent-1", "place_order")

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as chromium:
        page, loaded = chromium.new_page(), []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto((tmp_path / "out/report.html").as_uri())
        trial = page.locator("details", has_text="lost-receipt.retries-blindly")
        trial.locator("summary").click()
        transcript, ledger = (trial.locator(side).bounding_box() for side in (".transcript", ".ledger"))
        assert transcript["y"] == ledger["y"] and transcript["x"] < ledger["x"]
        assert "O-7302" in trial.locator(".blamed").inner_text()
        assert page.get_by_role("img").count() == 16
        assert loaded == [page.url]


def test_scripts_play_in_code_mode_too(tmp_path):
    names = ["agents-cancelled", "terminal-pty", "repository-fix"]
    report = evaluate(tmp_path, "builtin", scripted="good", model="gpt-6.2-sol", only=names, jobs=2)

    assert report.succeeded, report.trials
    tools = [entry.tool for entry in by_name(report)["agents-cancelled"].ledger if entry.agent == "main"]
    assert tools == ["codex.spawn_agent", "count_stock", "user.steer", "codex.interrupt_agent"]


def test_trials_run_over_exec_unless_they_need_steering(tmp_path):
    names = ["lost-receipt", "repository-fix", "steer-once"]
    report = evaluate(tmp_path, "builtin", scripted="bad", transport="exec", only=names, jobs=2)

    trials = by_name(report)
    assert [trials[name].transport for name in names] == ["exec", "exec", "app-server"]
    assert [(trial.status, trial.not_shown) for trial in report.trials] == [("failed", [])] * 3
    assert [entry.tool for entry in trials["repository-fix"].ledger] == ["codex.patch", "codex.shell"]
    assert "duplicate_write" in codes(trials["lost-receipt"])


def test_with_no_browser_the_click_is_blocked_with_the_reason(tmp_path):
    report = evaluate(
        tmp_path, "builtin", scripted="good", only=["browser-*"], variables={"PATH": "/nowhere"}
    )

    (trial,) = report.trials
    assert (trial.status, trial.violations) == ("blocked", [])
    assert "No browser starts" in trial.blocked
    assert not report.succeeded
