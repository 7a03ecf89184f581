import asyncio
import json
import random

from store.journals import create

from turnkeeper.journal import decisions as d
from turnkeeper.runtime.context import open_storage
from turnkeeper.runtime.reading import PIECE_BYTES, follow
from turnkeeper.store.journal import BYTES_PER_READ


def test_large_and_small_commits_reach_a_reader_at_any_cursor_once_and_in_small_pieces(settings):
    chance = random.Random(0)

    async def read(storage, after, last):
        seen = []
        async for piece in follow(storage, "ses_1", after):
            assert sum(len(line) for _, line in piece) < 4 * PIECE_BYTES
            assert all(json.loads(line)["seq"] == seq for seq, line in piece)
            seen += [seq for seq, _ in piece]
            if seen[-1:] == [last]:
                break
        return seen

    async def check(storage):
        await create(storage, "ses_1")
        start = (await storage.journal.state("ses_1")).seq
        # Random text does not compress, so the largest commits are more than one read.
        counts = [chance.choice((1, 2, BYTES_PER_READ // 100)) for _ in range(12)]
        last = start + sum(counts)
        live = asyncio.create_task(read(storage, start, last))
        for count in counts:
            notices = [d.notice("test", chance.randbytes(100).hex()) for _ in range(count)]
            await storage.journal.record("ses_1", *notices)
        assert await live == list(range(start + 1, last + 1))
        for after in chance.sample(range(last), 5):
            assert await read(storage, after, last) == list(range(after + 1, last + 1))

    with open_storage(settings) as storage:
        asyncio.run(check(storage))
