import asyncio

from support import refused

from turnkeeper.journal.decisions import notice
from turnkeeper.journal.records import to_record
from turnkeeper.runtime.context import open_storage
from turnkeeper.sessions.removal import erase_journal
from turnkeeper.store.outbox import Outbox


def test_a_session_has_one_publisher_at_a_time_and_a_lapsed_one_moves_no_cursor(settings):
    async def run(storage, other):
        here, there = Outbox(storage.database), Outbox(other.database)
        names = [f"ses_{number}" for number in range(10)]
        for name in names:
            await storage.journal.create(name, [to_record(notice("a", "b"))] * 3, name=None, workspace="/")
        assert await here.lease("crashed", -1, 10, ["ses_1"]) == {"ses_1": 0}
        mine, theirs = await asyncio.gather(here.lease("a", 600, 10), there.lease("b", 600, 10))
        assert sorted([*mine, *theirs]) == names
        await here.release("crashed", {"ses_1": 3})
        lag = await here.lag()
        assert (lag.records, lag.sessions) == (30, 10) and lag.since

        await here.release("a" if "ses_1" in mine else "b", {"ses_1": 1})
        assert await there.lease("c", 600, 10) == {"ses_1": 1}
        with refused("unpublished"):
            await erase_journal(storage, "ses_1")
        await there.release("c", {"ses_1": 3})
        await erase_journal(storage, "ses_1")
        await erase_journal(storage, "ses_2", force=True)
        assert (await here.lag()).sessions == 8

    with open_storage(settings) as storage, open_storage(settings) as other:
        asyncio.run(run(storage, other))
