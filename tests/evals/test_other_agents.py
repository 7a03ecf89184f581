"""Evaluations of the real Claude Code and Gemini CLI."""

import shutil

import pytest
from evals.benches import COUNT, by_name, codes, evaluate, suite
from support import need

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.evals.reporting.compare import compare
from turnkeeper.testing import call, say
from turnkeeper.testing.agents import AGENT_KEY, PROGRAMS, build_agent_variables

READ = """
task = "What is in the file?"
files."secret.txt" = "marzipan"
expect.answer = "marzipan"
expect.commands = [{ run = "test -f copy.txt" }]
scripts.good.steps = [{ shell = "tee copy.txt <secret.txt" }, { claim = "done", answer = "marzipan" }]
"""
STEERED = COUNT + 'steers = [{ after_calls = 1, text = "Count again." }]'


@pytest.fixture(autouse=True)
def agents():
    for name in ("claude", "gemini"):
        need(shutil.which(PROGRAMS[name]), f"needs {PROGRAMS[name]}, from npm")


def test_scripts_run_on_two_agents_and_the_runs_can_be_compared(tmp_path):
    folder = suite(tmp_path, count=COUNT, read=READ, steered=STEERED)
    reports = [
        evaluate(tmp_path, folder, agent=name, scripted="good", output=name, jobs=2)
        for name in ("claude", "gemini")
    ]
    for report in reports:
        trials = by_name(report)
        assert [(trials[name].status, trials[name].violations) for name in ("count", "read")] == [
            ("passed", [])
        ] * 2
        assert [entry.tool for entry in trials["count"].ledger if entry.tool != "user.approval"] == ["count"]
        assert "needs Codex for: `steers`" in trials["steered"].blocked
    comparison = compare(*reports)
    assert list(comparison.compared) == ["agent"]
    assert comparison.total.pairs == 2


@pytest.mark.parametrize(("name", "tool"), [("claude", "mcp__world__add"), ("gemini", "mcp_world_add")])
def test_a_provider_gets_the_key_the_model_and_only_the_scenarios_tools(tmp_path, model, name, tool):
    model.script(call(tool, {"coins": 1}), say('{"status": "done", "answer": 42}'))
    variables = build_agent_variables(name, model.url)
    report = evaluate(tmp_path, suite(tmp_path, count=COUNT), agent=name, model="pinned", variables=variables)

    (trial,) = report.trials
    assert {"unrelated_change", "wrong_answer"} <= codes(trial)
    assert (trial.evidence, trial.usage.total_tokens) == ("scripted", 220)
    first = model.requests[0]
    assert AGENT_KEY in first.headers.values()
    assert "pinned" in first.path + first.body.get("model", "")
    assert tool in first.tools
    assert not first.tools & {"Bash", "run_shell_command", "Write", "write_file"}
    assert AGENT_KEY not in (tmp_path / "out/report.json").read_text()


def test_what_is_only_for_codex_is_refused(tmp_path):
    with pytest.raises(TurnkeeperError, match="--transport is for Codex"):
        evaluate(tmp_path, suite(tmp_path, count=COUNT), agent="claude", scripted="good", transport="exec")
