"""A `repository` session's work, for `git pull`."""

import asyncio
import tempfile
from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import repositories
from turnkeeper.workspace.carry.blobs import CHUNK

router = Router()

_BUNDLE = "application/x-git-bundle"


@router.route("GET", "/sessions/{session}/bundle", media_type=_BUNDLE, members=True)
async def get_bundle(rt: Rt, stored: TheSession) -> Response:
    """Its commits since `ref`, and one more with whatever is not committed."""
    # It is deleted when it is closed, or dropped after a failure.
    file = tempfile.TemporaryFile(dir=rt.settings.home, buffering=0)  # noqa: SIM115
    note_fetched = await repositories.bundle(rt, stored, file)
    size = file.seek(0, 2)

    async def chunks() -> AsyncIterator[bytes]:
        with file:
            file.seek(0)
            while chunk := await asyncio.to_thread(file.read, CHUNK):
                # Not sooner, since a download may break off; not later, since `rm` may follow at once.
                if file.tell() == size:
                    await note_fetched()
                yield chunk

    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{stored.id}.bundle"',
    }
    return StreamingResponse(chunks(), headers=headers, media_type=_BUNDLE)
