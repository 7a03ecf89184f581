import json

from agents.started_agent import add_agent

from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.testing import say, shell
from turnkeeper.testing.agents import AGENT_KEY


def test_an_agent_outlasts_gc_and_its_gateway_and_its_key_stays_out_of_exec_and_events(rig, model):
    add_agent(rig, "claude")
    model.script(shell("git commit -q --allow-empty -m Mine && git log -1 --format=%s"), say("Done."))
    first = rig.cli("run", "-s", "work", "--agent", "claude", "--worktree", f"The key is {AGENT_KEY}")
    assert first.returncode == 0, first.stderr
    assert model.requests[-1].tool_outputs == ["Mine"]
    (home,) = (rig.data / "homes").iterdir()

    variables = rig.cli("exec", "work", "--", "env").stdout
    assert "ANTHROPIC_API_KEY=turnkeeper-dummy-" in variables
    assert "REDACTED" not in variables
    findings = json.loads(rig.cli("doctor", "--json").stdout)["findings"]
    assert next(each["state"] for each in findings if each["check"] == "processes") == "clean"
    assert rig.cli("gc").returncode == 0
    stop_gateway(rig.data / "sandboxes")

    assert rig.client.run("work", "Again").reply == "ok"
    assert list((rig.data / "homes").iterdir()) == [home]
    events = rig.cli("replay", "work", "--json").stdout
    assert "The key is" in events
    assert AGENT_KEY not in events
