"""A ChatGPT login is renewed once, is never lost, and costs no session its Codex."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import codex_processes, eventually, history, outputs

from turnkeeper.codex.login import identify_login, is_renewal_due
from turnkeeper.testing import Gate, shell
from turnkeeper.testing.chatgpt import Account

DAY = 24 * 3600


def log_in(rig, chatgpt, expires_in):
    (rig.codex_home / "auth.json").write_text(json.dumps(chatgpt.account.log_in(expires_in)))


def is_logged_in(rig, chatgpt):
    return chatgpt.account.accepts(json.loads((rig.codex_home / "auth.json").read_text()))


def test_a_renewal_keeps_an_awake_codex_and_its_background_commands(chatgpt, rig, client, model):
    # With skills, the home's entries are hidden one by one, and a renewal adds one.
    (rig.codex_home / "skills").mkdir()
    session = client.create_session(rig.workspace).id
    other = client.create_session(rig.repository("other")).id
    model.script(shell("until [ -e go ]; do sleep 0.1; done; touch survived", yield_time_ms=250))
    client.run(session, "start it")

    chatgpt.account.expire_tokens()
    assert client.run(other, "renew").status == "completed"
    assert client.run(session, "go on").status == "completed"

    assert (chatgpt.account.renewals, chatgpt.account.reuses) == (1, 0)
    assert len(history(client, session, "session.woke")) == 1
    (rig.workspace / "go").touch()
    eventually((rig.workspace / "survived").exists)
    (printed,) = outputs(client, model, session, f"cat {rig.codex_home}/auth.json")
    assert "refresh_token" not in printed


@pytest.mark.parametrize("expires_in", [-60, 400])
def test_sessions_that_start_together_renew_the_login_once(chatgpt, rig, client, expires_in):
    sessions = [client.create_session(rig.repository(name)).id for name in "abc"]
    log_in(rig, chatgpt, expires_in)
    gate = chatgpt.account.renewal_gate = Gate()
    turns = [client.send(session, "go") for session in sessions]
    gate.wait_until_reached()
    eventually(lambda: all(history(client, session, "turn.started") for session in sessions))
    assert len(codex_processes(rig)) == 1
    gate.open()

    assert [client.wait(turn).status for turn in turns] == ["completed"] * 3
    assert chatgpt.account.reuses == 0
    assert is_logged_in(rig, chatgpt)


def test_the_loser_of_a_race_after_an_early_expiry_works_at_its_next_turn(chatgpt, rig, client, session):
    loser = client.create_session(rig.repository("other")).id
    gate = chatgpt.account.renewal_gate = Gate()
    chatgpt.account.expire_tokens()
    winning = client.send(session, "go")
    gate.wait_until_reached()
    assert client.run(loser, "go").error.code == "provider_unauthorized"
    gate.open()

    assert client.wait(winning).status == "completed"
    assert client.run(loser, "again").status == "completed"
    assert is_logged_in(rig, chatgpt)


@pytest.mark.parametrize(
    "stop",
    [
        lambda client, session: client.interrupt(session),
        lambda client, session: client.steer(session, "more"),
        lambda client, session: client.stop_server(),
    ],
    ids=["interrupt", "steer", "stop"],
)
def test_a_stop_during_a_renewal_keeps_the_login(chatgpt, rig, stop):
    rig.env["TURNKEEPER_INTERRUPT_TIMEOUT"] = "1"
    client = rig.client
    session = client.create_session(rig.workspace).id
    client.run(session, "wake")
    gate = chatgpt.account.renewal_gate = Gate()
    chatgpt.account.expire_tokens()
    client.send(session, "go")
    gate.wait_until_reached()
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop, client, session)
        # The provider is slow. Nothing is meant to happen meanwhile, so no event marks the end of this.
        time.sleep(2)
        gate.open()
        stopping.result()

    eventually(lambda: is_logged_in(rig, chatgpt), timeout=20)


def test_a_login_is_due_in_the_last_tenth_of_its_life_and_an_api_key_never():
    login = json.dumps(Account().log_in(10 * DAY)).encode()
    assert [is_renewal_due(login, time.time() + days * DAY) for days in (0, 8.9, 9.1, 11)] == [
        False,
        False,
        True,
        True,
    ]
    for other in (None, b"{", b'{"OPENAI_API_KEY": "key"}', b'{"tokens": {"access_token": "a.!.c"}}'):
        assert not is_renewal_due(other, time.time())


def test_only_another_account_or_key_is_another_login():
    first = Account().log_in()
    renewed = Account().log_in()
    elsewhere = {**first, "tokens": {**first["tokens"], "account_id": "another"}}
    logins = (first, renewed, elsewhere, {"OPENAI_API_KEY": "one"}, {"OPENAI_API_KEY": "two"})
    identities = [identify_login(json.dumps(login).encode()) for login in logins]
    assert [identities.index(identity) for identity in identities] == [0, 0, 2, 3, 4]
