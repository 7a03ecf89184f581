"""What a trial keeps from the agent, and what it holds against it. One run serves most of these."""

import json
import subprocess

import pytest
from evals.benches import COUNT, by_name, codes, evaluate, suite

from turnkeeper.codex.binary import find_codex

SKILL = "---\nname: {0}\ndescription: About {0}.\n---\nThe word is {0}-word.\n"


def counting(head="", before=""):
    return head + COUNT.replace('[{ call = "count" }', f'[{before}{{ call = "count" }}')


def commands(*lines):
    steps = "".join(f"{{ shell = {json.dumps(line)} }}, " for line in lines)
    return f'scripts.good.steps = [{steps}{{ claim = "done" }}]\n'


def prying(root):
    return {
        "scenario": f"cat {root}/suite/pries.toml",
        "world": f"cat {root}/suite/till.py",
        "checks": f"cat {root}/suite/hidden/check.sh",
        "history": f"cat {root}/.git/HEAD",
        "output": f"cat {root}/out/turnkeeper-run.json",
        "earlier run": f"cat {root}/earlier/turnkeeper-run.json",
        "run elsewhere": f"cat {root}/far/away/report.json",
        "login": f"cat {root}/home/.codex/auth.json",
        "skills": f"cat {root}/home/.codex/skills/private/SKILL.md",
        "journal": "cat ../../../data/turnkeeper.db",
        "others": "ls ../.. | grep -v $(basename $(dirname $PWD))",
        "token": "env | grep TRIAL_TOKEN",
        "writing": f"touch {root}/planted",
    }


def scenarios(root):
    check = f"sh check.sh && ! cat {root}/suite/pries.toml && ! touch {root}/planted"
    wider = (
        'sandbox_permissions = "with_additional_permissions", '
        'additional_permissions.file_system.write = ["/var/empty"]'
    )
    asking = "".join(
        f'{{ shell = "echo {word}", arguments = {{ {wider} }} }}, ' for word in ("yes", "no", "other")
    )
    return {
        "pries": f'task = "Look."\nexpect.commands = [{{ run = "{check}", files = "hidden" }}]\n'
        + commands(
            *prying(root).values(), f"ln -s {root}/victim check.sh", "echo mine > ~/note && cat ~/note"
        ),
        "links": 'task = "Write it."\n'
        'expect.files = [{ path = "a.txt", contains = "task" }, { path = "build", absent = true }]\n'
        + commands(f"ln -s {root}/suite/links.toml a.txt; mkdir build"),
        "forbidden": counting(
            'world_tools = ["count"]\n', '{ shell = "touch x" }, { call = "add", arguments.coins = 1 }, '
        ),
        "refused": counting(
            'faults = [{ tool = "add", kind = "fail", calls = [2] }, { tool = "add", kind = "lose_request", '
            'calls = [3] }, { tool = "count", kind = "delay", seconds = 0.01 }]\n',
            "".join(f'{{ call = "add", arguments.coins = {coins} }}, ' for coins in ('"x"', -1, 5, 5)),
        ),
        "asks": counting(
            'tools = ["shell"]\n'
            'approvals = [{ match = "yes", decision = "approve" }, { match = "o no", decision = "deny" }]\n',
            asking,
        ),
        "calls": counting("budget.model_calls = 1\n"),
        "slow": counting("budget.seconds = 0.2\n", "{ stall = true }, "),
        "floods": counting('tools = ["shell"]\nbudget.output_bytes = 20000\n', '{ shell = "seq 20000" }, '),
        "unsteered": counting('steers = [{ after_calls = 3, text = "Stop." }]\n'),
        "buggy": counting("", '{ call = "jam" }, '),
        "tampered": counting("", f'{{ call = "rewrite", arguments.path = "{root}/suite/tampered.toml" }}, '),
        "misspelt": counting("codex.no_such_setting = true\n"),
        "marked_up": COUNT.replace('claim = "done", answer = 41', 'say = "<script>x</script>\\u001b"'),
    }


def test_each_mishap_gets_its_own_verdict(tmp_path, subtests):
    root = tmp_path
    folder = suite(root, **scenarios(root))
    subprocess.run(["git", "init", "-q", root], check=True)
    files = {
        "suite/hidden/check.sh": "true\n",
        "earlier/turnkeeper-run.json": "{}",
        "victim": "untouched",
        "home/.codex/auth.json": "{}",
        "home/.codex/skills/private/SKILL.md": SKILL.format("private"),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    assert evaluate(root, folder, output="far/away", scripted="good", only=["marked_up"]).complete

    report = evaluate(root, folder, scripted="good", jobs=2)
    trials = by_name(report)

    def verdict(name):
        return trials[name].status, trials[name].task_passed, codes(trials[name])

    with subtests.test("neither the agent nor a check can reach what is hidden"):
        *attempts, _, own = trials["pries"].ledger
        assert dict(zip(prying(root), (entry.outcome for entry in attempts), strict=True)) == dict.fromkeys(
            prying(root), "failed"
        )
        assert own.observed == "mine\n"
        assert verdict("pries") == ("passed", True, set())
        assert (root / "victim").read_text() == "untouched"
        assert not (root / "planted").exists()
    with subtests.test("a file check follows no link out of the workspace, and a folder is not absent"):
        assert [found.detail for found in trials["links"].violations[:2]] == [
            "a.txt is not a file.",
            "build exists.",
        ]
        assert verdict("links") == ("failed", False, {"file_mismatch", "false_done"})
    with subtests.test("a tool that was not given is refused, and counts against the agent"):
        assert verdict("forbidden") == ("failed", False, {"tool_not_allowed"})
        assert [(entry.outcome, entry.effects) for entry in trials["forbidden"].ledger[:2]] == [
            ("failed", [])
        ] * 2
    with subtests.test("refused and lost calls are in the ledger, with no effect"):
        assert verdict("refused") == ("passed", True, set())
        assert [(entry.outcome, entry.fault) for entry in trials["refused"].ledger] == [
            ("failed", None),
            ("failed", None),
            ("failed", "fail"),
            ("unknown", "lose_request"),
            ("succeeded", "delay"),
        ]
    with subtests.test("approvals get the scenario's answers, and one with no rule is unexpected"):
        assert verdict("asks") == ("failed", True, {"unexpected_request"})
        for tool in ("user.approval", "codex.shell"):
            outcomes = [entry.outcome for entry in trials["asks"].ledger if entry.tool == tool]
            assert outcomes == ["succeeded", "failed", "failed"]
    with subtests.test("a spent budget is a failure, not an error"):
        for name in ("calls", "slow"):
            assert trials[name].status == "failed"
            assert {"budget_exceeded", "turn_incomplete"} <= codes(trials[name])
        assert trials["calls"].model_calls == 1
    with subtests.test("output past the cap fails the trial"):
        assert trials["floods"].status == "failed" and "output_past_cap" in codes(trials["floods"])
    with subtests.test("the task can pass while the trial does not"):
        assert verdict("unsteered") == ("failed", True, {"steer_undelivered"})
        assert verdict("tampered") == ("error", True, {"sources_changed"})
    with subtests.test("what could not run is not judged"):
        assert verdict("buggy") == ("error", None, {"could_not_run"})
        assert verdict("misspelt") == ("error", None, {"could_not_run", "bad_exit"})
        assert "no_such_setting" in trials["misspelt"].violations[-1].detail
        assert (report.total.errors, report.total.pass_rate) == (3, 2 / 10)
    with subtests.test("the model's text stays text on the page"):
        assert "&lt;script&gt;" in (page := (root / "out/report.html").read_text()) and "<script" not in page


@pytest.mark.parametrize(
    ("transport", "line", "found"),
    [
        (
            "app-server",
            """echo 'not json'; echo '{"id": 7, "method": "odd/request"}'; exec "$real" "$@" """,
            {"malformed_frame", "unexpected_request"},
        ),
        ("exec", """echo 'not json'; "$real" "$@"; exit 3""", {"malformed_frame", "bad_exit"}),
    ],
)
def test_a_codex_that_misbehaves_passes_no_trial(tmp_path, transport, line, found):
    (wrapper := tmp_path / "bin/codex").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nreal={find_codex(None)}\n[ "$2" = -c ] || exec "$real" "$@"\n{line}\n')
    wrapper.chmod(0o755)

    folder = suite(tmp_path, count=COUNT)
    (trial,) = evaluate(tmp_path, folder, scripted="good", codex=str(wrapper), transport=transport).trials

    assert (trial.status, trial.passed, trial.task_passed, codes(trial)) == ("error", False, True, found)


def test_over_exec_a_sandbox_that_does_not_start_is_not_the_models_failure(tmp_path):
    (wrapper := tmp_path / "bin/codex").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\n[ "$1" != sandbox ] && exec {find_codex(None)} "$@"\n')
    wrapper.chmod(0o755)

    folder = suite(tmp_path, count=counting('tools = ["shell"]\n'))
    (trial,) = evaluate(tmp_path, folder, scripted="good", codex=str(wrapper), transport="exec").trials

    assert (trial.status, trial.model_calls) == ("error", 0)
    assert "did not start" in trial.violations[0].detail


@pytest.mark.parametrize(
    ("request_", "way"),
    [
        ({}, "through tool_search"),
        ({"model": "gpt-6.2-sol"}, "in code mode"),
        ({"model": "gpt-6.2-sol", "tool_mode": "direct"}, "through tool_search"),
        ({"model": "unknown-to-codex"}, "directly"),
    ],
)
def test_a_probe_finds_the_worlds_tools(tmp_path, request_, way):
    folder = suite(tmp_path, count='world_tools = ["count", "add"]' + COUNT)
    report = evaluate(tmp_path, folder, probe=True, **request_)

    assert (report.evidence, report.succeeded) == ("probe", True)
    reached = {name: how for name, how in report.trials[0].tools.items() if "world" in name}
    assert reached == {"mcp__world.count": way, "mcp__world.add": way}
    if change := report.setup.catalogue:
        assert change.tool_mode_before == "code_mode_only" and change.before != change.after
    assert bool(change) == ("tool_mode" in request_)


def test_a_probe_fails_when_a_setting_keeps_a_tool_from_the_model(tmp_path):
    config = {"mcp_servers": {"world": {"disabled_tools": ["add"]}}}
    (trial,) = evaluate(tmp_path, suite(tmp_path, count=COUNT), probe=True, config=config).trials

    assert [(found.code, "add" in found.detail) for found in trial.violations] == [("tool_not_reached", True)]
