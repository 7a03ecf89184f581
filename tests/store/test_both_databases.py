import asyncio
import importlib
import pkgutil
from collections import Counter

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text
from store.journals import RUNNER, accepted, create, in_a_loop, outcomes
from support import refused

import turnkeeper.store
from turnkeeper.api.auth import Caller, NewToken
from turnkeeper.api.sessions import Usage
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received_record, to_record
from turnkeeper.runtime.context import open_storage
from turnkeeper.store import tokens
from turnkeeper.store.commits import Fenced, SpoolCursor
from turnkeeper.store.idempotency import IdempotencyKey
from turnkeeper.store.tables import metadata

ODD = "NUL \0, ' \" %s \\ 世界 🙂"


@pytest.fixture
def store(settings):
    with open_storage(settings) as storage:
        yield storage


@pytest.fixture
def other(settings, store):
    with open_storage(settings) as storage:
        yield storage


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_build_exactly_the_tables_that_the_code_declares(store):
    for module in pkgutil.iter_modules(turnkeeper.store.__path__):
        importlib.import_module(f"turnkeeper.store.{module.name}")
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_version_is_refused(settings, store):
    store.database.write_now(
        lambda connection: connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    )
    with refused("store_too_new"), open_storage(settings):
        pass


@in_a_loop
async def test_any_text_and_any_bytes_come_back_as_they_went_in(store):
    await create(store, "ses_1", "世界 %", {"key %": "'; --"})
    await store.journal.record("ses_1", accepted("turn_1", ODD))
    await store.journal.append("ses_1", lambda _: [received_record(b"\xff\0 not JSON")])

    assert (await store.queries.turn("ses_1", "turn_1")).input == ODD
    assert await store.journal.record_at("ses_1", 3) == received_record(b"\xff\0 not JSON")
    assert [found.name for found in await store.queries.sessions(metadata={"key %": "'; --"})] == ["世界 %"]
    lookups = (
        store.queries.session("a\0b"),
        store.queries.turn("ses_1", "\0"),
        tokens.revoke(store.database, "\0"),
    )
    assert await outcomes(*lookups) == ["session_not_found", "turn_not_found", "token_not_found"]


@in_a_loop
async def test_writers_in_two_processes_leave_no_gap_in_a_session_and_the_feed_shows_each_entry_in_order(
    store, other
):
    sessions = [f"ses_{number}" for number in range(4)]
    for session in sessions:
        await create(store, session)
    writing = asyncio.gather(
        *(
            writer.journal.record(session, accepted(f"turn_{side}_{number}"))
            for number in range(15)
            for side, writer in enumerate((store, other))
            for session in sessions
        )
    )
    positions, finished = [0], False
    while not finished:
        finished = writing.done()
        positions += [position for position, _ in await other.queries.feed(positions[-1], 1000)]
    await writing

    assert positions == list(range(121))
    for session in sessions:
        assert [event.seq async for event in store.journal.events(session)] == list(range(1, 31))


@in_a_loop
async def test_of_racing_requests_one_gets_the_name_the_key_or_the_last_place(store, other):
    await tokens.issue(store.database, NewToken(name="ann", max_sessions=2))

    async def race(prefix, **more):
        attempts = (create(side, f"ses_{prefix}{n}", **more) for n, side in enumerate([store, other] * 4))
        return Counter(await outcomes(*attempts))

    assert await race("a", name="fix") == {None: 1, "session_exists": 7}
    assert await race("b", once=IdempotencyKey("sessions", "key", "digest")) == {None: 1, "Repeated": 7}
    assert await race("c", owner="ann") == {None: 2, "quota_exceeded": 6}


@in_a_loop
async def test_a_new_host_starts_from_the_committed_offset_and_fences_the_last(store, other):
    await create(store, "ses_1")
    first = await store.journal.claim("ses_1")
    await store.journal.append("ses_1", lambda _: [], cursor=SpoolCursor(2**40, 7), epoch=first.epoch)
    second = await other.journal.claim("ses_1")

    assert second.cursor == SpoolCursor(2**40, 7)
    with pytest.raises(Fenced):
        await store.journal.append("ses_1", lambda _: [to_record(accepted("turn_1"))], epoch=first.epoch)
    with pytest.raises(Fenced):
        await store.journal.state("ses_1", first.epoch)
    assert (await other.journal.state("ses_1", second.epoch)).queue == []


@in_a_loop
async def test_a_refused_write_takes_what_came_with_it_back_and_harms_no_other(store):
    await create(store, "ses_1")

    def refuse(state):
        raise ValueError

    def rename(connection):
        connection.execute(text("UPDATE sessions SET name = 'renamed'"))

    attempts = [store.journal.record("ses_1", accepted(f"turn_{number}")) for number in range(6)]
    attempts.insert(3, store.journal.append("ses_1", refuse, also=rename))

    assert await outcomes(*attempts) == [None] * 3 + ["ValueError"] + [None] * 3
    session = await store.queries.session("ses_1")
    assert (session.name, session.state.turns) == (None, 6)


@in_a_loop
@pytest.mark.parametrize("statement", ["UPDATE sessions SET state = NULL", "SELECT nothing FROM sessions"])
async def test_a_statement_that_can_never_work_is_not_a_passing_fault(store, statement):
    await create(store, "ses_1")
    with refused("store_refused") as caught:
        await store.database.write(lambda connection: connection.execute(text(statement)))
    assert not caught.value.problem.retryable


@in_a_loop
async def test_removing_a_session_leaves_nothing_of_it_but_what_its_owner_spent(store):
    await tokens.issue(store.database, NewToken(name="ann"))
    await create(
        store, "ses_1", "fix", {"a": "b"}, owner="ann", once=IdempotencyKey("sessions", "key", "digest")
    )
    ended = d.TurnEnded("turn_1", "completed", usage=Usage(total_tokens=42))
    await store.journal.record("ses_1", accepted("turn_1"), d.TurnStarted("turn_1", RUNNER), ended)
    with refused("session_not_found"):
        await store.queries.session("fix", Caller("ben", admin=False))
    await store.journal.remove("ses_1")

    for table in metadata.sorted_tables:
        if "session_id" in table.c:
            kept = 1 if table.name == "daily_usage" else 0
            assert await store.queries.rows(select(func.count()).select_from(table)) == [(kept,)], table
    assert [(token.sessions, token.model_tokens) for token in await tokens.list_tokens(store.database)] == [
        (0, 42)
    ]
