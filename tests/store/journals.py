"""Drives the store with no server. Two stores on one database stand for two processes."""

import asyncio
import functools

from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import to_record

RUNNER = Runner("codex")


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


async def create(store, session_id, name=None, metadata=None, **more):
    records = [to_record(d.Configured(Options(metadata=metadata or {})))]
    return await store.journal.create(session_id, records, name=name, workspace="/work", **more)


def accepted(turn_id, text="go"):
    return d.TurnAccepted(turn_id, NewTurn(input=text), RUNNER)


async def outcomes(*attempts):
    """The error code of each attempt, all made at once; None for one that succeeded."""
    results = await asyncio.gather(*attempts, return_exceptions=True)
    return [
        getattr(result, "code", type(result).__name__) if isinstance(result, Exception) else None
        for result in results
    ]
