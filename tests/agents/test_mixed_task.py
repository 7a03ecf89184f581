import json

from agents.started_agent import add_agent

from turnkeeper.testing import say, shell
from turnkeeper.testing.agents import AGENT_KEY


def test_agents_compete_for_a_task_and_the_model_is_the_first_ones(rig, model):
    add_agent(rig, "claude")

    def answer(request):
        if request.tool_outputs:
            return say("Done.")(request)
        lines = "42" if "Bash" in request.tools else "42 43"
        return shell(f"printf '%s\\n' {lines} >answer")(request)

    model.fallback = answer
    flags = ("--agent", "codex", "--agent", "claude", "-m", "gpt-5.5", "--json")
    check = f"grep -q 42 answer && ! env | grep {AGENT_KEY[:-1]}"
    done = rig.cli("task", "run", *flags, "--check", check, "Write the answer")

    assert done.returncode == 0, done.stderr
    task = json.loads(done.stdout.splitlines()[-1])
    assert [(each["agent"], each["status"]) for each in task["candidates"]] == [
        ("codex", "passed"),
        ("claude", "passed"),
    ]
    assert rig.git("show", f"{task['branch']}:answer") == "42\n"
    assert {request.body["model"] == "gpt-5.5" for request in model.requests if "Bash" in request.tools} == {
        False
    }

    refused = rig.cli("task", "run", "--agent", "codex", "--agent", "gemini", "Write the answer")
    assert refused.returncode == 2
    assert "Gemini CLI" in refused.stderr
