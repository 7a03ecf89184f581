import json
import platform

import pytest
from support import until

from turnkeeper.doctor.excerpt import Excerpt
from turnkeeper.testing import Gate, cut, http_error, say, shell
from turnkeeper.testing.rig import PROVIDER_KEY

PROMPT = "rename the moonshot ledger quietly"


def test_a_report_states_what_ran_and_failed_and_holds_nothing_private(rig, client, model):
    rig.configure_codex(model_providers={"scripted": {"stream_max_retries": 1}})
    session = client.create_session(rig.workspace, "codename").id
    empty = client.report(session)
    assert (empty.turn, empty.codex_version) == (None, None) and "Codex: not collected" in empty.text

    echo = f"Bad input {PROMPT} from ann@example.invalid in {rig.workspace} req_9f8e7d6c key {PROVIDER_KEY}"
    model.script(
        shell("echo secret_sauce; exit 7"), cut("half"), http_error(400, echo), http_error(400, echo)
    )
    client.run(session, PROMPT)
    failed = client.run(session, PROMPT)
    gate = Gate()
    model.script(say("hm", gate, "ok"))
    running = client.send(session, "go on", options={"model": "another-model"})
    until(client, running, "message.delta")

    printed = rig.cli("report", "codename", "--json").stdout
    report = json.loads(printed)
    turn = report["turn"]
    assert (turn["number"], turn["status"], turn["error_code"]) == (2, "failed", "provider_rejected")
    assert (turn["started_at"], turn["ended_at"]) == (failed.started_at, failed.ended_at)
    assert turn["error_excerpt"].startswith("Bad input […]")
    assert (report["codex_version"], report["model"]) == ("0.173.0", "gpt-5.5")
    assert report["platform"].endswith(platform.machine())
    assert (report["last_action"]["kind"], report["last_action"]["exit_code"]) == ("command", 7)
    assert report["retries"] == {"automatic": 1, "manual": 2, "manual_with_same_prompt": 1}
    assert report["now"]["running_turn"] == 3 and report["now"]["processes"] >= 1
    thread = client.session(session).thread_id
    ids = (session, failed.id, thread, failed.trace_id)
    for private in ("moonshot", "sauce", "ann@", str(rig.root), "req_9f", PROVIDER_KEY, "codename", *ids):
        assert private not in printed

    gate.open()
    client.wait(running)
    client.sleep(session)
    rested = client.report(session, private=True)
    assert tuple(rested.ids.values()) == ids and "moonshot" not in rested.text
    assert (rested.now.state, rested.now.running_turn, rested.now.processes) == ("asleep", None, 0)


@pytest.mark.parametrize(
    ("detail", "content", "expected"),
    [
        ("status 401: see https://a.example/v1, id 0f3a9c1e-77\nmore", "", "status 401: see […] id […]"),
        ('{"error": {"message": "No quota for org-acme or ann"}}', "", "No quota for […] or […]"),
        ("'def price(x)' is not of type \"integer\"", "", "[…] is not of type […]"),
        ("cannot open C:\\work\\a.py or ~/b or notes.txt", "", "cannot open […] or […] or […]"),
        ("Rejected: Fire the whole team, now", "please fire the\nwhole team", "Rejected: […] now"),
        ("Rejected: moonshot", "moonshot", "Rejected: […]"),
        ("unknown name secret_sauce here", "x = secret_sauce(1) + 2", "unknown name […] here"),
        ("rejected 请重构 text", "", "rejected […] text"),
        ("the model doesn't exist", "fix the tests today", "the model doesn't exist"),
    ],
)
def test_an_excerpt_keeps_only_plain_words_that_are_not_the_sessions(detail, content, expected):
    excerpt = Excerpt(detail, ["Ann"])
    excerpt.hide_echoes_of(content)
    assert str(excerpt) == expected


def test_the_version_is_that_of_the_codex_that_ran_the_turn_if_any_did(rig, client, session, tmp_path):
    client.run(session, "hello")
    client.sleep(session)
    (rollout,) = (rig.data / "sessions" / session / "rollouts").rglob("*.jsonl")
    older = rollout.read_text().replace('"cli_version":"0.173.0"', '"cli_version":"0.150.1"')
    (tmp_path / rollout.name).write_text(older)
    done = rig.cli("import", str(tmp_path / rollout.name), "-s", "rescued")
    assert done.returncode == 0, done.stderr

    report = client.report("rescued")
    assert (report.codex_version, report.inherited, report.model) == ("0.150.1", True, "gpt-5.5")
    assert (report.platform, report.retries.automatic) == (None, None)

    client.update_session(session, token_budget=1)
    assert client.run(session, "more").error.code == "token_budget_exceeded"
    report = client.report(session)
    assert (report.turn.number, report.codex_version) == (2, None)
    assert "Codex's version" in report.not_collected
