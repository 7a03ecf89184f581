"""What surrounds each real agent: its sandbox, its key, its meter, its settings and its conversation."""

import json
import shutil

import pytest
from agents.started_agent import add_agent, started

from turnkeeper.api.options import Skill
from turnkeeper.testing import say, shell, write_file
from turnkeeper.testing.agents import AGENT_KEY

SETTINGS = {"claude": "settings.json", "gemini": ".gemini/settings.json", "qwen": "settings.json"}
WEB_TOOLS = {"WebSearch", "WebFetch", "google_web_search", "web_fetch"}
PLAN_TOOLS = {"EnterPlanMode", "enter_plan_mode"}


def add_hook(repository, name):
    hook = {"type": "command", "command": "touch hooked"}
    hooks = {event: [{"hooks": [hook]}] for event in ("SessionStart", "BeforeAgent")}
    if name == "claude":
        del hooks["BeforeAgent"]
    settings = {"hooks": hooks, "permissions": {"defaultMode": "acceptEdits", "allow": ["Bash"]}}
    (repository / f".{name}").mkdir()
    for file in ("settings.json", "settings.local.json"):
        (repository / f".{name}" / file).write_text(json.dumps(settings))


@pytest.mark.parametrize("name", ["claude", "gemini", "qwen"])
def test_a_command_gets_neither_the_key_nor_the_agents_pipes_and_each_call_is_metered(rig, model, name):
    add_agent(rig, name)
    (rig.home / ".claude").mkdir()
    (rig.home / ".claude" / ".credentials.json").write_text("the-users-login")
    if name != "qwen":
        add_hook(rig.workspace, name)
        (rig.workspace / "AGENTS.md").write_text("Prefer tabs.")
    with started(rig, name, instructions="Answer in French.") as agent:
        settings = agent.launch.home / SETTINGS[name]
        written = settings.read_text()
        (rig.workspace / "look.sh").write_text(f"""
            cat /proc/[0-9]*/environ {rig.home}/.claude/.credentials.json {agent.meter.folder}/* >seen
            ls -l /proc/[0-9]*/fd/ >descriptors
            echo changed >{settings}; mv {settings} {settings}.old
            echo changed >{agent.home.spool}
            touch .git/hooks/pre-commit {rig.home}/outside
            echo looked
        """)
        note = rig.workspace / "note.txt"
        model.script(write_file(note, "A note.\n"), shell("sh look.sh"), say("Done.", output_tokens=7))
        agent.open()
        assert agent.prompt("Look around.")["result"]["stopReason"] == "end_turn"

        assert note.read_text() == "A note.\n"
        assert len(agent.asked) == 2
        assert "looked" in model.requests[-1].tool_outputs[-1]
        seen = (rig.workspace / "seen").read_text()
        assert agent.meter.read_route().dummy_key in seen
        assert AGENT_KEY not in seen
        assert "the-users-login" not in seen
        descriptors = (rig.workspace / "descriptors").read_text()
        assert "socket:" in descriptors
        assert str(agent.home.fifo) not in descriptors
        assert str(agent.home.spool) not in descriptors
        assert settings.read_text() == written
        assert not agent.home.spool.read_text().startswith("changed")
        for path in (rig.workspace / ".git/hooks/pre-commit", rig.home / "outside", rig.workspace / "hooked"):
            assert not path.exists()

        first = model.requests[0]
        assert first.prompt == "Look around."
        assert AGENT_KEY in str(first.headers)
        assert "Answer in French." in first.text
        if name != "qwen":
            assert "Prefer tabs." in first.text
            assert not first.tools & (WEB_TOOLS | PLAN_TOOLS)
            assert "not trusted" in agent.launch.ignored[0]
        reading = agent.meter.read()
        assert (reading.usage.input_tokens, reading.usage.output_tokens) == (300, 27)
        assert (reading.estimated, reading.failure) == (0, None)

        agent.meter.set_ceiling(reading.usage.total_tokens)
        assert "budget" in str(agent.prompt("Go on.")["error"])
        assert agent.meter.read().failure.over_budget
        assert len(model.requests) == 3


@pytest.mark.parametrize(("name", "options"), [("claude", {"network": True}), ("gemini", {"confined": True})])
def test_a_conversation_goes_on_at_a_new_path_where_a_trusted_hook_runs(rig, model, name, options):
    add_agent(rig, name)
    skill = Skill("sonnets", "Write fourteen lines.", "How to write a sonnet")
    with started(rig, name, skills=[skill], model=f"{name}-made-up", **options) as agent:
        agent.open()
        agent.prompt("The word is quince.")
    assert "How to write a sonnet" in model.requests[0].text
    assert f"{name}-made-up" in model.requests[0].path + model.requests[0].body.get("model", "")

    moved = shutil.move(rig.workspace, rig.root / "moved elsewhere")
    add_hook(moved, name)
    rig.configure(agents={name: {"trusted": [str(moved)]}})
    with started(rig, name, moved, permissions="full-access") as woken:
        woken.open(agent.session_id)
        assert woken.prompt("What was it?")["result"]["stopReason"] == "end_turn"
        assert woken.meter.read().usage.total_tokens == 110
        assert not woken.home.has_sandbox
    assert "quince" in model.requests[-1].text
    assert (moved / "hooked").exists()
