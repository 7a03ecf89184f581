"""Whatever fails or races, Codex gets the options, words and verdicts that the journal records."""

import asyncio
import json
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from support import eventually, history, until

from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewSteer, NewTurn, Runner, Verdict
from turnkeeper.client import TurnkeeperError
from turnkeeper.codex.home import Home
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received_record, to_record
from turnkeeper.runners.codex.requests import answer_calls
from turnkeeper.runtime.context import Runtime, open_storage
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sessions import lifecycle, turns
from turnkeeper.sessions.foreign_journal import close_foreign_journal
from turnkeeper.settings import Settings
from turnkeeper.testing import Gate, say, shell, together

CODEX = Runner("codex")
SECRET = "a-secret-value"
ASKING = {"id": 0, "method": "item/commandExecution/requestApproval", "params": {"command": "make"}}


@contextmanager
def database(data):
    with closing(sqlite3.connect(data / "turnkeeper.db", timeout=30, isolation_level=None)) as connection:
        yield connection


@contextmanager
def failing_commits(data):
    with database(data) as connection:
        connection.execute("CREATE TRIGGER fail BEFORE INSERT ON batches BEGIN SELECT * FROM nowhere; END")
        yield
        connection.execute("DROP TRIGGER fail")


def vault(data, session):
    return {path.name: path.read_bytes() for path in (data / "sessions" / session / "vault").glob("*")}


@pytest.fixture
def rt(rig, monkeypatch):
    """A runtime with no hosts."""
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    placement = SimpleNamespace(check=lambda *_: asyncio.sleep(0), ensure_hosted=lambda _: asyncio.sleep(0))
    with open_storage(Settings(home=rig.data)) as storage:
        yield Runtime(**vars(storage), placement=placement)


async def running(rt, rig):
    """A session with a secret, whose turn waits for an approval."""
    await lifecycle.store_session(rt, "ses_1", None, rig.workspace, Options(secrets={"S": SECRET}))
    await rt.journal.record(
        "ses_1", d.TurnAccepted("turn_1", NewTurn(input="go"), CODEX), d.TurnStarted("turn_1", CODEX)
    )
    state = (await rt.journal.append("ses_1", lambda _: [received_record(json.dumps(ASKING).encode())])).state
    (approval,) = state.agent.their_calls
    await rt.journal.record("ses_1", d.PersonAsked(approval))
    return await rt.queries.session("ses_1"), approval


async def open_writer(rt):
    with rt.journal.changes.watch("ses_1") as watch:
        claim = await rt.journal.claim("ses_1")
        session = await rt.queries.session("ses_1")
        return await SessionWriter.open(rt.journal, rt.secret_store, session, claim, watch)


async def answer_sent_to_codex(rt):
    frames = []

    async def send(frame, journaled):
        frames.append(frame)

    connection = SimpleNamespace(
        writer=await open_writer(rt), send=send, home=Home(rt.settings.homes / "none"), hosts_polled_at=0
    )
    await answer_calls(connection, rt.settings)
    (frame,) = frames
    return frame["result"]["decision"]


def test_a_change_of_options_that_the_store_refused_does_not_run(rig, client, model):
    session = client.create_session(rig.workspace, permissions="read-only", secrets={"S": SECRET}).id
    before = vault(rig.data, session)
    with failing_commits(rig.data), pytest.raises(TurnkeeperError):
        client.update_session(session, permissions="full-access", secrets={"S": "another-value"})
    rig.kill_server()
    model.script(shell("touch written; echo $S"))
    client.run(session, "go")

    assert not (rig.workspace / "written").exists()
    assert SECRET in model.requests[-1].tool_outputs[0]
    assert vault(rig.data, session) == before


def test_a_denial_is_not_replaced_by_an_approval_that_lost_the_race(rt, rig):
    async def scenario():
        session, approval = await running(rt, rig)
        await turns.answer(rt, session, approval, Verdict(decision="deny"))
        with pytest.raises(TurnkeeperError, match="answered"):
            await turns.answer(rt, session, approval, Verdict(decision="approve", by=SECRET))
        assert len(vault(rig.data, "ses_1")) == 1
        assert await answer_sent_to_codex(rt) == "decline"

    asyncio.run(scenario())


def test_a_repeated_steer_that_fails_leaves_the_first_whole(rt, rig, monkeypatch):
    async def fail(*_, **__):
        raise TurnkeeperError.of("store_unavailable", "The connection broke.")

    async def scenario():
        session, _ = await running(rt, rig)
        await turns.steer(rt, session, NewSteer(input=f"use {SECRET}"), key="once")
        before = vault(rig.data, "ses_1")
        monkeypatch.setattr(rt.journal, "append", fail)
        with pytest.raises(TurnkeeperError):
            await turns.steer(rt, session, NewSteer(input=f"use {SECRET}"), key="once")
        assert len(before) == 2
        assert vault(rig.data, "ses_1") == before

    asyncio.run(scenario())


def test_a_turn_whose_commit_was_in_doubt_keeps_its_prompt_only_if_it_was_stored(rt, rig, monkeypatch):
    append = rt.journal.append

    async def lose_the_reply(*args, **kwargs):
        await append(*args, **kwargs)
        raise TurnkeeperError.of("store_unavailable", "The connection broke.")

    async def scenario():
        session, _ = await running(rt, rig)
        with failing_commits(rig.data), pytest.raises(TurnkeeperError):
            await turns.submit(rt, session, NewTurn(input=f"refused {SECRET}"))
        monkeypatch.setattr(rt.journal, "append", lose_the_reply)
        with pytest.raises(TurnkeeperError):
            await turns.submit(rt, session, NewTurn(input=f"stored {SECRET}"))

    asyncio.run(scenario())
    kept = b"".join(vault(rig.data, "ses_1").values())
    assert (b"stored a-secret" in kept, b"refused" in kept) == (True, False)


def test_changes_made_at_once_all_apply_and_leave_only_the_values_in_use(rt, rig):
    async def scenario():
        stale = await lifecycle.store_session(
            rt, "ses_1", None, rig.workspace, Options(secrets={"S": SECRET})
        )
        added = {f"S{number}": f"secret-number-{number}" for number in range(5)}
        await asyncio.gather(
            *(lifecycle.configure(rt, stale, {"secrets": {name: value}}) for name, value in added.items())
        )
        assert (await rt.secret_store.options(stale)).secrets == {"S": SECRET, **added}
        assert len(vault(rig.data, "ses_1")) == 1

    asyncio.run(scenario())


def test_a_turn_does_not_start_with_options_that_changed_since_it_was_admitted(rt, rig):
    async def scenario():
        session = await lifecycle.store_session(
            rt, "ses_1", None, rig.workspace, Options(permissions="read-only")
        )
        turn = await turns.submit(rt, session, NewTurn(input="go"))
        writer = await open_writer(rt)
        admitted = await writer.load_options(NewTurn(input="go"))
        await lifecycle.configure(rt, session, {"permissions": "workspace-write"})
        await writer.start_turn(d.TurnStarted(turn.id, CODEX), admitted)
        assert writer.state.turn is None

    asyncio.run(scenario())


def test_a_value_that_a_crash_left_unnamed_is_discarded(rt, rig):
    async def scenario():
        await running(rt, rig)
        before = vault(rig.data, "ses_1")
        await rt.secret_store.vault.put("ses_1", "sealed_0", b"{}")
        await open_writer(rt)
        assert vault(rig.data, "ses_1") == before

    asyncio.run(scenario())


def test_values_under_the_last_releases_keys_still_apply(rt, rig):
    def strip_keys(value):
        if isinstance(value, dict):
            new = ("sealed_as", "options_key", "former_key", "sealed")
            return {name: strip_keys(item) for name, item in value.items() if name not in new}
        return list(map(strip_keys, value)) if isinstance(value, list) else value

    async def scenario():
        _, approval = await running(rt, rig)
        await rt.journal.record(
            "ses_1",
            d.TurnAccepted("turn_2", NewTurn(input="[redacted]"), CODEX, sealed=True),
            d.SteerAccepted("steer_1", "[redacted]"),
            d.Answered(approval, Verdict(decision="approve")),
        )
        with database(rig.data) as connection:
            (state,) = connection.execute("SELECT state FROM sessions").fetchone()
            connection.execute(
                "UPDATE sessions SET state = ?", [json.dumps(strip_keys(json.loads(state))).encode()]
            )
        old = {
            # As a change that the store refused left them.
            "options": {"secrets": {"S": "old-secret"}, "permissions": "full-access"},
            "former-secrets": ["older-secret"],
            "turn_2": {"input": "whole prompt"},
            "steer_1": {"input": "whole steer"},
            approval: {"decision": "approve", "by": "whole name"},
        }
        for key, value in old.items():
            await rt.secret_store.vault.put("ses_1", key, json.dumps(value).encode())

        await lifecycle.configure(rt, await rt.queries.session("ses_1"), {"secrets": {"S": "new-secret"}})
        writer = await open_writer(rt)
        call = writer.state.agent.their_calls[approval]
        steer = await rt.secret_store.unseal("ses_1", writer.turn.steer_key("steer_1"), NewTurn(input=""))
        assert writer.options == Options(secrets={"S": "old-secret"})
        assert "secret" not in writer.redactor.text("older-secret old-secret new-secret")
        assert (await writer.read_accepted(writer.state.queue[0])).request.input == "whole prompt"
        assert steer.input == "whole steer"
        assert (await rt.secret_store.unseal("ses_1", call.verdict_key, call.verdict)).by == "whole name"

    asyncio.run(scenario())


def test_keys_in_an_inherited_journal_name_nothing(rt, rig):
    async def scenario():
        await running(rt, rig)
        (key,) = vault(rig.data, "ses_1")
        theirs = f"../../ses_1/vault/{key}"
        waiting = d.TurnAccepted(theirs, NewTurn(input="x"), CODEX, sealed=True)
        history = [
            d.Configured(Options(), theirs, theirs),
            d.TurnAccepted("one", NewTurn(input="x"), CODEX, sealed=True),
            d.TurnStarted("one", CODEX),
            d.Configured(Options(), theirs, theirs),
            d.SteerAccepted(theirs, "x", otherwise=waiting, sealed_as=theirs),
        ]
        past = await close_foreign_journal(lambda: [(1000.0, list(map(to_record, history)))])
        moved = await lifecycle.store_session(rt, "ses_2", None, rig.workspace, Options(), past=past)
        assert (moved.state.queue, moved.state.sealed_keys) == ([], set())

    asyncio.run(scenario())


def test_a_running_turn_keeps_its_folder_and_approvals_across_a_change_and_a_restart(rig, client, model):
    first = client.create_session(rig.workspace, secrets={"S": SECRET}).id
    second, gate = client.create_session(rig.workspace).id, Gate()
    model.script(together(say(gate, "now"), shell("touch made", sandbox_permissions="require_escalated")))
    turn = client.send(first, "go")
    gate.wait_until_reached()
    client.update_session(first, permissions="read-only", approvals="deny")
    rig.kill_server()
    other = client.send(second, "me too")
    (event, *_) = eventually(lambda: history(client, second, "notice", "turn.started"))
    assert event.data.get("code") == "waiting"

    gate.open()
    client.approve(first, until(client, turn, "approval.requested", needs_person=True).data["id"])
    assert [client.wait(each).status for each in (turn, other)] == ["completed", "completed"]
    assert [file.path for file in client.diff(first).files] == ["made"]
    model.script(shell("touch refused"))
    client.run(first, "again")
    assert not (rig.workspace / "refused").exists()
    assert len(vault(rig.data, first)) == 1


def test_a_running_turn_keeps_its_folder_while_its_host_is_replaced(rig, client, model, session):
    second, gate, end = client.create_session(rig.workspace).id, Gate(), Gate()
    model.script(say(gate, "a word", end))
    turn = client.send(session, "go")
    gate.wait_until_reached()
    other = client.send(second, "me too")
    until(client, other, "notice", code="waiting")
    with database(rig.data) as connection:
        # A table that is out of ids reports a full disk, here only for the statements of one session.
        connection.execute("CREATE TABLE exhausted (id INTEGER PRIMARY KEY AUTOINCREMENT)")
        connection.execute("INSERT INTO exhausted VALUES (9223372036854775807)")
        connection.execute(
            f"CREATE TRIGGER fail BEFORE UPDATE ON sessions WHEN NEW.id = '{session}' "
            "BEGIN INSERT INTO exhausted VALUES (NULL); END"
        )
        gate.open()
        eventually(lambda: (rig.data / "server.log").read_text().count("the host failed") > 1)
        connection.execute("DROP TRIGGER fail")
    assert not history(client, second, "turn.started")
    end.open()
    assert [client.wait(each).status for each in (turn, other)] == ["completed", "completed"]
