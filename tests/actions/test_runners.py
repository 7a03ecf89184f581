"""Who answers a turn: `inspect`, the `text` fallback, a caller's demands, and readiness."""

import os
import stat

import pytest
from actions.service import SHOP, declare
from server.tokens.clients import client_with
from support import history, refused

from turnkeeper.api.options import Options, Skill
from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.codex.binary import find_codex
from turnkeeper.journal.state import AgentCall, PendingAction, QueuedTurn, RunningTurn, State
from turnkeeper.runners.agent.timeouts import find_timeout
from turnkeeper.runners.inspect import Inspector
from turnkeeper.runners.readiness import server_readiness
from turnkeeper.settings import Settings
from turnkeeper.testing import Gate, Rig, ScriptedModel, cut, http_error, say
from turnkeeper.testing.rig import PROVIDER_KEY


def test_inspect_answers_from_the_workspace_with_no_codex(rig, client, model):
    folder = rig.repository("inspected")
    (folder / "sub").mkdir()
    (folder / "sub" / "my notes.txt").write_text(f"\ufeff你好 {PROVIDER_KEY}", encoding="utf-8")
    (folder / "near").symlink_to("sub")
    (folder / "big").write_text("x" + "世" * 30_000, encoding="utf-8")
    (folder / "many").mkdir()
    for number in range(502):
        (folder / "many" / f"{number:03}").touch()
    session = client.create_session(folder, skills=[Skill("Deploy", "Do it.", "Deploys.")]).id

    def reply(message):
        turn = client.run(session, message)
        assert (turn.status, turn.runner) == ("completed", Runner("inspect"))
        return turn.reply

    assert reply("/pwd") == str(folder)
    assert reply(" /ls\n").split() == [".git/", "README.md", "big", "many/", "near@", "sub/"]
    assert reply("/cat near/my notes.txt") == "你好 [redacted]"
    assert reply("/cat big") == f"x{'世' * 21_845}\n[cut: 24,465 more bytes]"
    assert reply("/ls many").endswith("\n499\n[cut: 2 more entries]")
    assert reply("/skills") == "deploy (the session's)"
    assert "The first request: /pwd" in reply("/context")
    assert (history(client, session, "session.woke"), model.requests) == ([], [])


def test_inspect_stays_in_the_workspace_and_reads_only_text_files(rig, client):
    folder = rig.repository("guarded")
    (rig.root / "outside.txt").write_text("not for the session")
    (folder / "out").symlink_to(rig.root)
    (folder / "loop").symlink_to("loop")
    (folder / "binary").write_bytes(b"\xff\xfe\x00")
    os.mkfifo(folder / "pipe")
    session = client.create_session(folder).id

    for message in ("/cat ../outside.txt", f"/cat {rig.root}/outside.txt", "/cat out/outside.txt", "/ls out"):
        assert client.run(session, message).error.code == "outside_workspace"
    for message in ("/cat pipe", "/cat binary", "/cat loop", "/cat gone", "/cat", "/cat .", "/ls binary"):
        assert client.run(session, message).error.code == "inspect_failed"
    at_home = client.create_session(rig.home, permissions="read-only").id
    assert client.run(at_home, "/cat .codex/config.toml").error.code == "outside_workspace"


def test_inspect_hides_what_the_hidden_setting_hides_from_commands(tmp_path):
    (tmp_path / "keys").mkdir()
    settings = Settings(home=tmp_path / "data", hidden=[str(tmp_path / "keys")])
    with refused("outside_workspace"):
        Inspector("ses_1", tmp_path.resolve(), Options(shell={"HOME": str(tmp_path)}), settings).ls("keys")


def test_a_caller_gets_the_runner_that_it_asks_for_or_an_error(client, service, session):
    for message, demand in [
        ("/pwd", {"requires": ["has_tools"]}),
        ("ring the bell", {"requires": ["keeps_thread"]}),
        ("ring the bell", {"output_schema": {}}),
        ("count the items", {"requires": ["can_write"]}),
        ("hello", {"runner": "inspect"}),
        ("hello", {"runner": "text"}),
        ("hello", {"runner": "text", "options": {"text_fallback": True}}),
        ("hello", {"requires": ["can_write"], "options": {"permissions": "read-only"}}),
    ]:
        with refused("runner_unavailable"):
            client.send(session, message, **demand)
    assert client.session(session).turns == 0

    turn = client.run(session, "ring the bell", runner="codex", requires=["keeps_thread", "can_write"])
    assert (turn.runner, turn.reply, service.seen) == (Runner("codex", True, True, True), "ok", [])
    client.sleep(session)


def test_a_turn_without_codex_waits_for_no_other_session_in_its_folder(rig, client, model, service, session):
    gate = Gate()
    model.script(say(gate, "done"))
    writing = client.send(session, "write for a long time")
    gate.wait_until_reached()
    other = client.create_session(rig.workspace, actions=["shop"]).id

    assert [client.run(other, text).status for text in ("/ls", "ring the bell")] == ["completed"] * 2
    gate.open()
    assert client.wait(writing).reply == "done"


def test_a_turn_that_waits_for_an_action_is_not_idle(tmp_path):
    turn = RunningTurn(QueuedTurn("turn_1", 1, "prompt", None, 1, 1), started_at=0)
    state = State("ses_1", turn=turn, actions={"act_1": PendingAction(None, codex_call="ap_1")})
    limits = NewTurn(input="go", idle_timeout=1), Settings(home=tmp_path)
    assert find_timeout(state, turn, *limits, now=100).error.code == "idle_timeout"
    state.agent.their_calls["ap_1"] = AgentCall(0, "item/tool/call", {}, 0, turn.id)
    assert find_timeout(state, turn, *limits, now=100) is None


@pytest.fixture(scope="module")
def uninstalled(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("runners") / "rig", model.url) as rig:
        rig.env["TURNKEEPER_CODEX"] = str(rig.root / "codex")
        yield rig, model


@pytest.fixture
def without_codex(uninstalled):
    """A server whose `codex` setting names a file that a test may put there."""
    yield uninstalled
    (uninstalled[0].root / "codex").unlink(missing_ok=True)


def install_broken_codex(rig):
    (rig.root / "codex").write_text("#!/bin/sh\necho 'cannot start' >&2\nexit 3\n")
    (rig.root / "codex").chmod(stat.S_IRWXU)


def test_text_stands_in_only_where_it_was_opted_into_and_codex_is_told_later(without_codex):
    rig, model = without_codex
    client = rig.client
    with refused("codex_not_found"):
        client.create_session(rig.workspace)
    session = client.create_session(rig.workspace, text_fallback=True).id
    for demand in ({"runner": "codex"}, {"requires": ["has_tools"]}, {"options": {"text_fallback": False}}):
        with refused("codex_not_found"):
            client.send(session, "hello", **demand)
    model.script(say("no\u2028", "ted", input_tokens=7, output_tokens=3), say("it is blue"))

    first = client.run(session, "my colour is blue")
    shown = rig.cli("run", "-s", session, "which colour?")

    assert (first.reply, first.usage.total_tokens) == ("no\u2028ted", 10)
    assert first.runner == Runner("text", fallback=True, reason=first.runner.reason)
    assert first.runner.reason.startswith("codex_not_found")
    assert (shown.stdout, "fallback:" in shown.stderr) == ("it is blue\n", True)
    request = model.requests[-1]
    assert ("tools" in request.body, request.prompt) == (False, "which colour?")
    assert "my colour is blue" in request.body["instructions"]
    assert request.headers["authorization"] == f"Bearer {PROVIDER_KEY}"

    (rig.root / "codex").symlink_to(find_codex(None))
    assert client.run(session, "are you back?").runner.name == "codex"
    assert "it is blue" in model.requests[-1].text
    # A fault of the provider is no reason to ask it again with fewer abilities.
    model.script(http_error(500))
    failed = client.run(session, "and now?")
    assert (failed.runner.name, failed.error.code) == ("codex", "provider_error")
    client.close_session(session)


def test_text_takes_over_from_a_codex_that_cannot_start_and_its_failures_are_failures(without_codex):
    rig, model = without_codex
    client, gate = rig.client, Gate()
    install_broken_codex(rig)
    session = client.create_session(rig.workspace, text_fallback=True).id
    model.script(say("stood in"), http_error(401), cut("half"), say("wait", gate))

    turn = client.run(session, "hello")
    assert (turn.reply, turn.runner.name, turn.runner.fallback) == ("stood in", "text", True)
    assert "cannot start" in history(client, session, "turn.fell_back")[0].data["runner"]["reason"]
    assert client.run(session, "hello", runner="codex").error.code == "codex_died"
    assert client.run(session, "hello").error.code == "provider_unauthorized"
    torn = client.run(session, "hello")
    assert (torn.reply, torn.partial, torn.error.code) == (None, "half", "provider_stream_failed")
    stalled = client.send(session, "hello")
    gate.wait_until_reached()
    client.interrupt(session)
    assert client.wait(stalled).status == "interrupted"


def test_text_turns_that_were_queued_in_time_still_stop_at_the_tokens_limit(without_codex):
    rig, model = without_codex
    capped, gate = client_with(rig, rig.client.create_token("cap", "admin", max_model_tokens=1).token), Gate()
    session = capped.create_session(rig.workspace, text_fallback=True).id
    model.script(say(gate, "first"))
    turns = [capped.send(session, "hello") for _ in range(2)]
    gate.open()
    first, second = map(capped.wait, turns)
    assert (first.reply, second.error.code) == ("first", "quota_exceeded")


def blockers(readiness):
    assert all((runner.state == "blocked") == bool(runner.blockers) for runner in readiness.runners)
    return {runner.name: [blocker.code for blocker in runner.blockers] for runner in readiness.runners}


def test_readiness_follows_the_session_and_calls_no_model_or_service(rig, client, model, service):
    assert blockers(client.readiness()) == {"codex": [], "action": [], "inspect": [], "text": []}
    plain = blockers(client.readiness(client.create_session(rig.workspace).id))
    assert plain == {
        "codex": [],
        "action": ["action_not_found"],
        "inspect": [],
        "text": ["runner_unavailable"],
    }
    assert (model.requests, service.seen) == ([], [])


def test_readiness_lists_every_blocker_and_trusts_no_codex_without_a_handshake(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CODEX_HOME", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    settings = Settings(home=tmp_path / "data", codex=str(tmp_path / "codex"))
    declare(settings.home)
    declare(settings.home, SHOP.replace("PUT", "PUSH"), "typo")

    assert blockers(server_readiness(settings)) == {
        "codex": ["codex_not_found", "not_logged_in"],
        "action": ["action_not_configured", "actions_invalid"],
        "inspect": [],
        "text": ["not_logged_in", "runner_unavailable"],
    }
    (tmp_path / "codex").write_text("#!/bin/sh\necho codex-cli 0.173.0\n")
    (tmp_path / "codex").chmod(stat.S_IRWXU)
    codex = server_readiness(settings).runners[0]
    assert [blocker.context["check"] for blocker in codex.blockers] == ["login", "handshake"]
