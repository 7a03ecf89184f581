"""An agent that cannot run is refused before it starts, with the cause and the remedy."""

import json
import sys

import pytest
from agents.started_agent import plan

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import plan_launch
from turnkeeper.runtime.secrets import build_redactor
from turnkeeper.sessions.validation import checked_options
from turnkeeper.settings import load_settings
from turnkeeper.testing.agents import AGENT_KEY


@pytest.fixture
def rig(rig):
    """Has a program in place of each built-in agent. None is started."""
    rig.configure(agents={name: {"command": [sys.executable]} for name in ("claude", "gemini")})
    return rig


def refuse(rig, name, **options):
    with pytest.raises(TurnkeeperError) as raised:
        plan(rig, name, **options)
    return f"{raised.value.code}: {raised.value.problem.detail} {raised.value.problem.hint}"


def test_a_missing_agent_or_key_is_named_by_a_turn_and_by_doctor(rig):
    rig.configure(agents={"claude": {"command": ["not-installed"]}})
    install = "npm install -g @agentclientprotocol/claude-agent-acp"
    assert install in refuse(rig, "claude")
    assert refuse(rig, "gemini").startswith("not_logged_in: Gemini CLI needs the variable GEMINI_API_KEY")
    assert refuse(rig, "clod").startswith(
        "agent_unknown: There is no agent 'clod'. This server has codex, claude"
    )

    rig.add_agent("gemini")
    printed = rig.cli("doctor", "--json").stdout
    (finding,) = (finding for finding in json.loads(printed)["findings"] if finding["check"] == "agents")
    assert finding["state"] == "warning"
    assert install in finding["summary"]
    assert "gemini: ready" in finding["summary"]
    assert AGENT_KEY not in printed


@pytest.mark.parametrize(
    ("name", "file", "variables"),
    [
        ("claude", ".claude/.credentials.json", {}),
        ("claude", None, {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-login-0000"}),
        ("claude", None, {"ANTHROPIC_API_KEY": "sk-ant-oat01-made-up"}),
        ("gemini", ".gemini/oauth_creds.json", {}),
    ],
)
def test_a_subscription_is_refused_with_the_reason(rig, name, file, variables):
    rig.env |= variables
    if file:
        (rig.home / file).parent.mkdir()
        (rig.home / file).write_text("{}")
    refusal = refuse(rig, name)
    assert refusal.startswith("login_unsupported")
    assert "could read it too" in refusal
    assert "made-up" not in refusal


def test_the_codex_back_end_takes_an_agent_only_with_full_access(rig):
    rig.add_agent("claude")
    rig.configure(sandbox="codex")
    assert refuse(rig, "claude").startswith("agent_unsupported")
    assert not plan(rig, "claude", permissions="full-access").sandbox.bubblewrap


def test_an_agent_that_cannot_ignore_a_repositorys_settings_needs_trust(rig):
    rig.configure(agents={"own": {"command": [sys.executable], "repository_settings": [".own"]}})
    assert plan(rig, "own", effort="high").ignored == ("own does not take the option `effort`.",)
    (rig.workspace / ".own").mkdir()
    assert rig.workspace / ".own" in plan(rig, "own").reserved, "an empty folder holds nothing to obey"
    (rig.workspace / ".own" / "settings.json").touch()
    assert "`trusted` under [agents.own]" in refuse(rig, "own")
    rig.configure(agents={"own": {"trusted": [str(rig.workspace)]}})
    assert plan(rig, "own").protected == (rig.workspace / ".own",)
    assert refuse(rig, "own", confined=True).startswith("agent_unsupported")


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_trust_that_the_user_gave_in_the_agent_itself_counts(rig, name):
    rig.add_agent(name)
    (rig.workspace / f".{name}").mkdir()
    (rig.workspace / f".{name}" / "settings.json").touch()
    assert plan(rig, name).ignored
    (rig.home / ".gemini").mkdir()
    (rig.home / ".gemini/trustedFolders.json").write_text(json.dumps({str(rig.root): "TRUST_FOLDER"}))
    projects = {str(rig.workspace): {"hasTrustDialogAccepted": True}}
    (rig.home / ".claude.json").write_text(json.dumps({"projects": projects}))
    assert not plan(rig, name).ignored


def test_a_key_with_a_plain_name_is_redacted_and_reaches_no_command_of_any_agent(rig):
    rig.configure(agents={"own": {"command": [sys.executable], "api": "openai", "key_env": "PLAIN"}})
    rig.env["PLAIN"] = AGENT_KEY
    settings = load_settings(rig.env)
    launch = plan(rig, "own")
    assert launch.provider.key == AGENT_KEY
    assert AGENT_KEY not in str(launch.variables)
    for name in ("codex", "own"):
        options = checked_options(Options(agent=name, shell=rig.env), settings)
        assert AGENT_KEY not in str(plan_launch(settings, "ses_1", rig.workspace, options).variables)
    assert AGENT_KEY not in build_redactor(settings, options).text(f"It is {AGENT_KEY}.")


@pytest.mark.parametrize(
    "table", [{"files": {"../x": ""}}, {"conversation": "/x"}, {"command": []}, {"api": "x"}]
)
def test_a_wrong_table_is_refused_when_the_settings_are_read(tmp_path, table):
    with pytest.raises(TurnkeeperError, match="agents"):
        load_settings({"TURNKEEPER_HOME": str(tmp_path)}, agents={"own": table})
