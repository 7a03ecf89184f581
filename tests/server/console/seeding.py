"""Histories too long to get from Codex in a test, written to a rig's journal."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import to_record
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings

CODEX = Runner("codex")
DECISIONS_PER_COMMIT = 500


def turn(name, *events, prompt="go"):
    """`events` are pairs of a type and its data."""
    yield d.TurnAccepted(name, NewTurn(input=prompt), CODEX)
    yield d.TurnStarted(name, CODEX)
    yield from (d.Noted(type, data, name) for type, data in events)
    yield d.TurnEnded(name, "completed")


def message(item, pieces, *, completed=True, **more):
    yield from (("message.delta", {"item_id": item, "text": piece, **more}) for piece in pieces)
    if completed:
        yield "message.completed", {"item_id": item, "text": "".join(pieces), **more}


def with_storage(rig, work):
    """On another thread, because Playwright keeps an event loop running on this one."""
    with open_storage(load_settings(rig.env)) as storage, ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work(storage)).result()


def seed(rig, histories):
    """`histories` are lists of decisions, by session name."""

    async def write(journal, name, decisions):
        session_id = new_id("ses")
        await journal.create(
            session_id, [to_record(d.Configured(Options()))], name=name, workspace=str(rig.workspace)
        )
        for start in range(0, len(decisions), DECISIONS_PER_COMMIT):
            await journal.record(session_id, *decisions[start : start + DECISIONS_PER_COMMIT])

    async def write_all(journal):
        await asyncio.gather(*(write(journal, name, list(each)) for name, each in histories.items()))

    with_storage(rig, lambda storage: write_all(storage.journal))
