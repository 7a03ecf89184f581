"""In a cluster, a handoff may be uploaded to one server and resumed on another. It waits in the vault."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator
from itertools import count

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.handoff import NewResume, Resumed, Upload
from turnkeeper.handoff import resuming
from turnkeeper.handoff.scratch import KEPT_SECONDS, discard_scratch, scratch_root
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.sessions.repositories import require_repository
from turnkeeper.store.shared_vault import clear_between

PIECE_BYTES = 4 << 20
_PREFIX = "upload"


async def receive(rt: Runtime, content: AsyncIterable[bytes], stated_size: int) -> Upload:
    await _discard_abandoned(rt)
    upload_id = new_id(_PREFIX)
    vault = rt.secret_store.vault

    async def kept() -> AsyncIterator[bytes]:
        piece = bytearray()
        numbers = map(str, count())
        async for chunk in content:
            yield chunk
            piece += chunk
            if len(piece) >= PIECE_BYTES:
                await vault.put(upload_id, next(numbers), bytes(piece))
                piece.clear()
        await vault.put(upload_id, next(numbers), bytes(piece))

    try:
        verified = await resuming.receive(rt.settings, kept(), stated_size)
    except Exception:
        await vault.clear(upload_id)
        raise
    await asyncio.to_thread(discard_scratch, scratch_root(rt.settings) / verified.id)
    return Upload(upload_id, verified.summary)


async def resume(rt: Runtime, upload_id: str, new: NewResume, owner: str | None) -> Resumed:
    # First, so that the caller can name a repository without uploading again.
    require_repository(rt.settings, new.repository)
    vault = rt.secret_store.vault
    (prefix, _, digits) = upload_id.partition("_")
    if prefix != _PREFIX or not digits.isalnum() or await vault.get(upload_id, "0") is None:
        raise TurnkeeperError.of("not_found", f"There is no upload {upload_id!r}.", hint="Upload it again.")

    async def pieces() -> AsyncIterator[bytes]:
        numbers = map(str, count())
        while piece := await vault.get(upload_id, next(numbers)):
            yield piece

    here = await resuming.receive(rt.settings, pieces(), 0)
    await vault.clear(upload_id)
    return await resuming.resume(rt, here.id, new, owner)


async def _discard_abandoned(rt: Runtime) -> None:
    oldest_kept = new_id(_PREFIX, at=time.time() - KEPT_SECONDS)
    await clear_between(rt.database, _PREFIX, oldest_kept)
