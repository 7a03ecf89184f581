import asyncio
import signal

import msgspec
import pytest
from sqlalchemy import select, text, update
from store.journals import accepted, create, in_a_loop
from support import refused

from turnkeeper.runtime.context import open_storage
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.cluster_tables import sealed
from turnkeeper.store.keys import ROWS_PER_READ, rekey, require_keys
from turnkeeper.store.shared_vault import SharedVault

KEY = "k" * 32


@pytest.fixture
def store(on_postgres):
    with open_storage(on_postgres) as storage:
        yield storage


@in_a_loop
async def test_processes_that_start_together_migrate_once(on_postgres):
    def start():
        with open_storage(on_postgres) as storage, storage.database.engine.connect() as connection:
            return connection.scalar(text("SELECT count(*) FROM feed_head"))

    assert await asyncio.gather(*(asyncio.to_thread(start) for _ in range(3))) == [1, 1, 1]


@in_a_loop
async def test_a_database_that_is_down_is_a_retryable_error_and_its_restart_costs_no_request(postgres, store):
    await asyncio.gather(*(create(store, f"ses_{number}") for number in range(4)))
    postgres.stop()
    postgres.start()
    await store.journal.record("ses_1", accepted("turn_1"))
    postgres.stop(signal.SIGQUIT)
    try:
        with refused("store_unavailable") as down:
            await store.journal.record("ses_1", accepted("turn_2"))
    finally:
        postgres.start()

    assert down.value.problem.retryable
    assert [turn.id for turn in (await store.journal.state("ses_1")).queue] == ["turn_1"]


@in_a_loop
async def test_a_process_that_freezes_in_a_transaction_loses_its_locks(on_postgres, store):
    await create(store, "ses_1")
    with open_storage(on_postgres) as frozen:
        connection = frozen.database.engine.connect()
        connection.execute(text("UPDATE feed_head SET position = 1000"))
        await store.journal.record("ses_1", accepted("turn_1"))
        connection.invalidate()
    assert await store.queries.feed_position() == 1


@in_a_loop
async def test_the_shared_vault_keeps_nothing_in_the_clear_and_no_value_opens_in_another_row(store):
    vault = SharedVault(store.database, Cipher(KEY))
    for value in (b"first", b"hunter2"):
        await vault.put("ses_1", "options", value)

    assert await SharedVault(store.database, Cipher(KEY)).get("ses_1", "options") == b"hunter2"
    assert not any(b"hunter2" in row.value for row in await store.queries.rows(select(sealed)))
    moved = update(sealed).where(sealed.c.session_id == "ses_1").values(session_id="ses_2")
    store.database.write_now(lambda connection: connection.execute(moved))
    with refused("save_failed"):
        await vault.get("ses_2", "options")
    await vault.clear("ses_2")
    assert await vault.get("ses_2", "options") is None


@in_a_loop
async def test_a_process_starts_only_with_every_key_in_use_and_rekeying_retires_the_old_one(store):
    def start(*keys):
        require_keys(store.database, cipher := Cipher(*keys))
        return SharedVault(store.database, cipher)

    with refused("settings_invalid"):
        Cipher.of(store.settings)
    old = start(KEY)
    for number in range(ROWS_PER_READ + 1):
        await old.put("ses_1", f"turn_{number}", b"hunter2")
    with refused("settings_invalid"):
        start("new")
    await start("new", KEY).put("ses_1", "options", b"later")

    assert [await rekey(store.database, Cipher("new", KEY)) for _ in range(2)] == [ROWS_PER_READ + 1, 0]
    assert await start("new").get("ses_1", "turn_9") == b"hunter2"
    with refused("settings_invalid"):
        start(KEY)


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(on_postgres):
    url = on_postgres.database_url.replace("turnkeeper:", "turnkeeper:wrong-", 1)
    with (
        refused("store_unavailable") as caught,
        open_storage(msgspec.structs.replace(on_postgres, database_url=url)),
    ):
        pass
    assert "password authentication failed" in str(caught.value)
    assert "wrong-" not in str(caught.value)
