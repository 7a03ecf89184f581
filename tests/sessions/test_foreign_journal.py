import asyncio
import io
import json

import pytest
from support import refused

from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewTurn, Runner, Verdict
from turnkeeper.codex.rollouts import place_rollout, redact_lines
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received_record, to_record
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import Connection, State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.context import open_storage
from turnkeeper.sessions.foreign_journal import close_foreign_journal, find_closing_decisions
from turnkeeper.sessions.lifecycle import store_session
from turnkeeper.settings import Settings

RUNNER = Runner("codex")
ASKING = {"id": 0, "method": "item/commandExecution/requestApproval", "params": {"command": "make"}}


def accepted(turn_id):
    return to_record(d.TurnAccepted(turn_id, NewTurn(input="work"), RUNNER))


EAGER = [
    (
        1000.0,
        [to_record(d.Configured(Options(permissions="full-access", allow=["sh"], metadata={"a": "b"})))],
    ),
    (1001.0, [to_record(d.CodexStarted(d.AgentProcess("no-such-home", 2**30, 0, ""))), accepted("one")]),
    (1002.0, [to_record(d.TurnStarted("one", RUNNER)), received_record(json.dumps(ASKING).encode())]),
    (1003.0, [to_record(d.Answered("ap_5", Verdict(decision="approve", scope="session"))), accepted("two")]),
    (1004.0, [to_record(d.Reserved("someone", "ever", 1e11)), to_record(d.Closed())]),
]


def test_an_inherited_journal_is_history_that_grants_nothing_and_replays_to_the_same_events(tmp_path):
    foreign = State("")
    for then, records in EAGER:
        reduce(foreign, records, then)
    assert foreign.granted and foreign.queue and foreign.turn and foreign.agent.process

    async def scenario(rt):
        session = await store_session(
            rt, "ses_1", "moved", tmp_path, Options(), past=await close_foreign_journal(lambda: EAGER)
        )
        state = session.state
        assert (session.options, state.name, state.needs_host) == (Options(), "asleep", False)
        assert (state.granted, state.reserved, state.agent) == ([], None, Connection())
        assert [turn.status for turn in await rt.queries.turns("ses_1")] == ["interrupted", "lost"]
        assert await rt.queries.feed(0, 10) == await rt.queries.sessions(metadata={"a": "b"}) == []
        again = State("ses_1")
        async for batch in rt.journal.batches("ses_1"):
            assert reduce(again, batch.records(), batch.time) == batch.events()
        assert state.inherited == state.seq == again.seq

    with open_storage(Settings(home=tmp_path / "data")) as rt:
        asyncio.run(scenario(rt))


def test_a_journal_that_fails_while_it_is_stored_leaves_no_session(tmp_path):
    readings = []

    def failing_the_second_time():
        readings.append(None)
        yield from EAGER[:2]
        if len(readings) > 1:
            raise OSError("the disk went away")

    async def scenario(rt):
        past = await close_foreign_journal(failing_the_second_time)
        with pytest.raises(OSError, match="went away"):
            await store_session(rt, "ses_1", None, tmp_path, Options(), past=past)
        assert await rt.queries.sessions() == []

    with open_storage(Settings(home=tmp_path / "data")) as rt:
        asyncio.run(scenario(rt))


@pytest.mark.parametrize(
    "batch",
    [
        (float("nan"), []),
        (1.0, [b"no mark"]),
        (1.0, [b"<two\nlines"]),
        (1.0, [b'={"decision":"Unheard"}']),
        (1.0, [accepted("twice"), accepted("twice")]),
        (1.0, [accepted("nul\0")]),
        (1.0, [to_record(d.Noted("turn.queued", {}, "posing"))]),
        (1.0, [to_record(d.Noted("turn.held", {}, "unknown"))]),
        (1.0, [accepted(f"turn{number}") for number in range(1001)]),
    ],
)
def test_a_journal_that_could_not_be_stored_is_refused_first(batch):
    with refused("invalid_request"):
        find_closing_decisions(lambda: [batch])


@pytest.mark.parametrize("secret", ["8letters", 'a "quoted" sécret, and a long one'])
def test_a_redacted_rollout_keeps_its_offsets_and_drops_a_torn_line(secret):
    line = json.dumps({"text": f"is {secret}."}, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
    (redacted,) = redact_lines(io.BytesIO(line + line[:-6]), Redactor([secret]))
    assert len(redacted) == len(line)
    assert json.loads(redacted)["text"] in ("is [redacted].", "is [hidden].")


def test_a_placed_rollout_keeps_its_offsets_but_names_no_plugins(tmp_path):
    head = {"type": "session_meta", "payload": {"id": "t", "selected_capability_roots": [{"id": "p"}]}}
    given = json.dumps(head).encode() + b'\n{"payload": 1}\ntorn'
    place_rollout(tmp_path / "rollouts", "2027/rollout-t.jsonl", io.BytesIO(given))
    placed = (tmp_path / "rollouts/2027/rollout-t.jsonl").read_bytes()
    first, rest = placed.split(b"\n", 1)
    assert (json.loads(first)["payload"], rest, len(placed)) == (
        {"id": "t"},
        b'{"payload": 1}\ntorn',
        len(given),
    )
