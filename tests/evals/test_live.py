"""The model proxy, in front of a provider."""

import base64
import json
import os
import re
import socket
import subprocess
import urllib.parse

import pytest
from evals.benches import COUNT, as_user, by_name, codes, evaluate, suite
from support import need, refused

from turnkeeper.evals.model.scripted import find_handles
from turnkeeper.evals.model.toolbox import list_offered_tools
from turnkeeper.evals.plan import Request, make_plan
from turnkeeper.testing import call, http_error, items, mcp, say, shell

KEY = "real/provider+key=0123456789"
DONE = '{"status": "done", "answer": 41}'
SEARCH = {
    "type": "tool_search_call",
    "call_id": "s",
    "execution": "client",
    "arguments": {"query": "coins agent"},
}


def asking(task, head=""):
    return head + COUNT.replace("How many coins are in the till?", task)


def without_usage(step):
    def answer(request):
        *events, _ = step(request)
        return [*events, {"type": "response.completed", "response": {"id": "r"}}]

    return answer


def awaiting(request):
    child = find_handles(request.tool_outputs)["agent1"]
    return call("wait_agent", {"targets": [child]}, "multi_agent_v1")(request)


def write_user(root, url):
    home = root / "home/.codex"
    for name in ("named", "unnamed"):
        (home / "skills" / name).mkdir(parents=True)
        (home / "skills" / name / "SKILL.md").write_text(
            f"---\nname: {name}-skill\ndescription: A skill.\n---\n"
        )
    subprocess.run(["git", "init", "-q", home.parent], check=True)
    for folder in (home, home.parent):
        (folder / "AGENTS.md").write_text("Always answer in Latin.")
    (home / "config.toml").write_text(
        'model = "gpt-5.5"\nmodel_provider = "mine"\nmodel_verbosity = "high"\n'
        'developer_instructions = "Personal habits."\n'
        f'[model_providers.mine]\nname = "Mine"\nbase_url = "{url}"\nenv_key = "MY_KEY"\n'
        "request_max_retries = 1\nstream_max_retries = 0\n"
    )


def test_the_proxy_pins_filters_counts_and_keeps_the_key(tmp_path, model, subtests):
    write_user(tmp_path, model.url)
    named = 'skills = ["~/.codex/skills/named"]\nuser_settings = ["model_verbosity"]\n'
    folder = suite(
        tmp_path,
        plain=asking("PLAIN", 'world_tools = ["count"]\n'),
        named=asking("NAMED", named),
        child=asking("PARENT", 'tools = ["agents"]\n'),
        silent=asking("SILENT"),
        greedy=asking("GREEDY", "budget.tokens = 100\n"),
        leaky=asking("LEAKY"),
        denied=asking("DENIED"),
    )
    model.script(items(SEARCH), mcp("world", "count"), say(DONE), when="PLAIN")
    other = {"message": "CHILD", "model": "gpt-6.2-sol", "reasoning_effort": "high"}
    model.script(call("spawn_agent", other, "multi_agent_v1"), awaiting, say(DONE), when="PARENT")
    model.script(mcp("world", "count"), without_usage(say(DONE)), when="SILENT")
    model.script(mcp("world", "count"), say(DONE), when="GREEDY")
    spellings = [KEY, urllib.parse.quote(KEY, safe=""), "".join(f"\\u{ord(letter):04x}" for letter in KEY)]
    spellings.append(base64.b64encode(f"user:{KEY}".encode()).decode())
    # One letter at a time, which no single event gives away.
    model.script(say(*" ".join(spellings)), when="LEAKY")
    model.script(http_error(400, f"Wrong key {KEY}"), when="DENIED")

    report = evaluate(tmp_path, folder, effort="low", variables={"MY_KEY": KEY}, jobs=2)
    trials = by_name(report)

    def asked(prompt):
        return [request for request in model.requests if request.prompt == prompt]

    with subtests.test(
        "the provider gets the real key, and the pinned model and effort, from sub-agents too"
    ):
        assert asked("CHILD")
        seen = {
            (r.headers["authorization"], r.body["model"], r.body["reasoning"]["effort"])
            for r in model.requests
        }
        assert seen == {(f"Bearer {KEY}", "gpt-5.5", "low")}
    with subtests.test("the model is shown only the scenario's tools"):
        assert list_offered_tools(asked("PLAIN")[-1].body) == {"tool_search", "mcp__world.count"}
    with subtests.test("the user's settings and skills come along only when named"):
        plain, with_names = asked("PLAIN")[0], asked("NAMED")[0]
        assert not any(words in plain.text for words in ("Latin", "Personal habits", "named-skill"))
        assert "named-skill" in with_names.text and "unnamed-skill" not in with_names.text
        assert (plain.body["text"]["verbosity"], with_names.body["text"]["verbosity"]) == ("low", "high")
    with subtests.test("usage is the provider's, and null where it is missing"):
        assert (trials["plain"].passed, trials["plain"].usage.total_tokens) == (True, 330)
        assert (trials["silent"].passed, trials["silent"].usage) == (True, None)
    with subtests.test("no call is made once the tokens are spent"):
        assert (len(asked("GREEDY")), trials["greedy"].status) == (1, "failed")
        assert "budget_exceeded" in codes(trials["greedy"])
    with subtests.test("a provider's refusal is not the model's failure"):
        assert (trials["denied"].status, trials["denied"].task_passed) == ("error", None)
    with subtests.test("no file holds the key, however it is written"):
        kept = "".join(path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file())
        assert "Wrong key [redacted]" in kept
        assert not [text for text in spellings if text in kept or json.dumps(text)[1:-1] in kept]
    with subtests.test("a scripted provider is not taken for a real one"):
        assert report.evidence == "scripted"


def test_over_exec_the_model_gets_the_same_skills_instructions_and_tools(tmp_path, model):
    write_user(tmp_path, model.url)
    folder = suite(tmp_path, count='skills = ["~/.codex/skills/named"]\ntools = ["shell"]' + COUNT)

    def read_skill(request):
        root = re.search(r"/[^\s`]*/homes/\w+/[0-9a-f]{32}", request.text)[0]
        return shell(f"cat {root}/named/SKILL.md")(request)

    model.script(read_skill, mcp("world", "count"), say(DONE))

    (trial,) = evaluate(tmp_path, folder, transport="exec", variables={"MY_KEY": KEY}).trials

    assert (trial.passed, trial.transport, trial.usage.total_tokens) == (True, "exec", 330)
    assert "named-skill" in trial.ledger[0].observed
    first = model.requests[0]
    assert "End your final message" in first.text and "Latin" not in first.text
    assert list_offered_tools(first.body) == {"tool_search", "exec_command", "write_stdin"}


def test_a_trials_token_opens_only_its_own_trial_and_is_not_kept(tmp_path, monkeypatch):
    tokens = iter(["a1" * 20, "b2" * 20])
    monkeypatch.setattr(
        "turnkeeper.evals.model.server.secrets", type("Fixed", (), {"token_hex": lambda _: next(tokens)})
    )
    peek = """
    def peek(self, token: str) -> list[int]:
        import httpx2, tomllib
        config = next(Path.home().glob(".cache/turnkeeper/evals/*/trials/user-*/config.toml"))
        url = tomllib.loads(config.read_text())["model_providers"]["trial"]["base_url"]
        headers = {"authorization": f"Bearer {token}"}
        places = (f"{url}/models", url[:-2] + "mcp")
        return [httpx2.get(place, headers=headers).status_code for place in places]
"""
    steps = "".join(f'{{ call = "peek", arguments.token = "{token}" }}, ' for token in ("a1" * 20, "b2" * 20))
    folder = suite(tmp_path, count=COUNT.replace("steps = [", f"steps = [{steps}"))
    (folder / "till.py").write_text((folder / "till.py").read_text() + peek)

    first, second = evaluate(tmp_path, folder, scripted="good", repeat=2).trials

    assert [entry.observed for entry in first.ledger[:2]] == [[200, 405], [401, 401]]
    assert [entry.observed for entry in second.ledger[:2]] == [[401, 401], [200, 405]]
    assert first.ledger[0].request == second.ledger[1].request == {"token": "[redacted]"}


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"auth.json": '{"tokens": {"access_token": "abcdefghij"}}'}, "login_unsupported", "ChatGPT"),
        ({"config.toml": 'model_provider = "amazon-bedrock"'}, "login_unsupported", "AWS"),
        (
            {"config.toml": 'model_provider = "x"\nmodel_providers.x.auth.command = "y"'},
            "login_unsupported",
            "command",
        ),
        (
            {"config.toml": 'model_provider = "x"\nmodel_providers.x.env_key = "GONE"'},
            "not_logged_in",
            "GONE",
        ),
        ({}, "not_logged_in", "API key"),
    ],
)
def test_a_login_that_the_proxy_cannot_carry_is_named_before_the_run(tmp_path, files, code, words):
    with as_user(tmp_path) as environ, refused(code) as caught:
        for name, text in files.items():
            (tmp_path / "home/.codex" / name).write_text(text)
        make_plan(Request(suites=["builtin"], output=tmp_path / "out", model="m"), environ)

    assert words in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_run_that_reached_no_provider_is_not_live(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        write_user(tmp_path, url)
        folder = suite(tmp_path, count="budget.model_calls = 1" + COUNT)
        report = evaluate(tmp_path, folder, variables={"MY_KEY": KEY})

    assert (report.evidence, report.trials[0].status, report.total.pass_rate) == ("probe", "error", None)


def test_a_real_model_that_cannot_use_tools_fails_with_its_real_usage(tmp_path):
    url = need(os.environ.get("TURNKEEPER_TEST_PROVIDER_URL"), "needs a real provider")
    (brief := tmp_path / "instructions.md").write_text("Be brief.\n")
    config = {"model_instructions_file": str(brief)}

    report = evaluate(tmp_path, "builtin", only=["reuse-record"], model="tiny", base_url=url, config=config)

    (trial,) = report.trials
    assert (report.evidence, trial.status, trial.task_passed, trial.turns) == (
        "live",
        "failed",
        False,
        ["completed"],
    )
    assert trial.usage.input_tokens > 100 and trial.usage.output_tokens > 0
