import asyncio
import time

import msgspec
import pytest
from store.journals import RUNNER, accepted, create, in_a_loop
from support import refused

from turnkeeper import clock
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cli import terminal_keeper
from turnkeeper.journal import decisions as d
from turnkeeper.runtime import leases
from turnkeeper.runtime.context import Storage, open_storage
from turnkeeper.runtime.leases import hold_session
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.settings import load_settings


@pytest.fixture
def store(settings, monkeypatch):
    monkeypatch.setattr(leases, "RETRY_SECONDS", 0.01)
    with open_storage(settings) as storage:
        asyncio.run(create(storage, "ses_1"))
        yield storage


@pytest.fixture
def clustered(store, monkeypatch):
    """The store as a cluster's server has it, with a renewal every 50 ms of a lease that lasts."""
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    settings = msgspec.structs.replace(store.settings, temporal="unused", database_url="postgresql://unused")
    return Storage(**vars(store) | {"settings": settings})


def fail_appends(store, times, *, after_committing=False):
    append, failures = store.journal.append, iter(range(times))

    async def failing(*args, **kwargs):
        if next(failures, None) is None:
            return await append(*args, **kwargs)
        if after_committing:
            await append(*args, **kwargs)
        raise TurnkeeperError.of("store_unavailable", "The connection broke.")

    store.journal.append = failing


async def holder(store, later=0):
    state = await store.journal.state("ses_1")
    lease = state.reservation(clock.now(state.clock) + later)
    return lease and lease.purpose


@in_a_loop
async def test_a_lease_is_renewed_after_a_store_error(clustered):
    async with hold_session(clustered, "ses_1", "an undo") as taken:
        fail_appends(clustered, 2)
        state = await wait_for_state(clustered, "ses_1", lambda state: state.records > taken.records, 30)
        assert state.reserved.until > taken.reserved.until


@in_a_loop
async def test_a_release_outlasts_store_errors(store):
    async with hold_session(store, "ses_1", "an undo"):
        fail_appends(store, 2)
    assert await holder(store) is None


@in_a_loop
async def test_a_lease_whose_taking_was_in_doubt_is_released(store):
    fail_appends(store, 1, after_committing=True)
    with refused("store_unavailable"):
        async with hold_session(store, "ses_1", "an undo"):
            pytest.fail("it ran without the lease")
    assert await holder(store) is None


@in_a_loop
async def test_a_release_leaves_the_next_holders_lease(store):
    async with hold_session(store, "ses_1", "an undo"):
        await store.journal.record("ses_1", d.Reserved("hold_next", "a fork", time.time() + 600))
    assert await holder(store) == "a fork"


@pytest.mark.parametrize("overtaken_by", ["a holder", "a turn"])
@in_a_loop
async def test_a_holder_that_was_overtaken_is_stopped(clustered, overtaken_by):
    with refused("session_busy"):
        async with hold_session(clustered, "ses_1", "an undo") as state:
            run_out = msgspec.structs.replace(state.reserved, until=0)
            since = {
                "a holder": [d.Reserved("hold_next", "a fork", time.time() + 600)],
                "a turn": [accepted("t"), d.TurnStarted("t", RUNNER), d.TurnEnded("t", "completed")],
            }
            await clustered.journal.record("ses_1", run_out, *since[overtaken_by])
            await asyncio.sleep(10)


@in_a_loop
async def test_a_holder_that_cannot_renew_is_stopped(clustered, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(leases, "RELEASE_SECONDS", 0)
    with refused("session_busy"):
        async with hold_session(clustered, "ses_1", "an undo"):
            fail_appends(clustered, 10**6)
            await asyncio.sleep(10)


@in_a_loop
async def test_on_one_machine_a_requests_lease_never_runs_out(store):
    async with hold_session(store, "ses_1", "an undo"):
        assert await holder(store, later=86400) == "an undo"


def test_the_next_server_releases_a_dead_requests_lease_and_keeps_a_terminals(rig, client, session):
    lent = client.create_session(rig.workspace).id
    terminal = client.open_terminal(lent)
    rig.kill_server()
    with open_storage(load_settings(rig.env)) as storage:
        asyncio.run(storage.journal.record(session, d.Reserved("hold_dead", "an undo", time.time() + 600)))
    assert client.fork(session).id != session
    client.renew_terminal(lent, terminal.id)
    with refused("session_busy"):
        client.fork(lent)


def test_a_terminal_is_closed_when_its_hold_is_refused_but_not_over_a_store_error(monkeypatch):
    errors, calls = iter(["store_unavailable", "session_busy"]), []

    class Refusing:
        def renew_terminal(self, *_):
            calls.append("renew")
            raise TurnkeeperError.of(next(errors), "No.")

        def close_terminal(self, *_):
            calls.append("close")

    monkeypatch.setattr(terminal_keeper, "Client", Refusing)
    monkeypatch.setattr(terminal_keeper.select, "select", lambda *_: ([], [], []))
    terminal_keeper._keep("ses_1", "term_1", "10")
    assert calls == ["renew", "renew", "close"]
