"""Handoffs: a session as one file, and a session from such a file."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from turnkeeper.api.handoff import MEDIA_TYPE, NewHandoff, NewResume, Resumed, Summary, Upload
from turnkeeper.handoff import creating, resuming, shared_uploads
from turnkeeper.server import permissions
from turnkeeper.server.context import Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.workspace.snapshot.blobs import CHUNK

router = Router()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK):
            yield chunk


@router.route("POST", "/sessions/{session}/handoff", media_type=MEDIA_TYPE, members=True)
async def create_handoff(rt: Rt, caller: TheCaller, stored: TheSession, body: NewHandoff) -> Response:
    """Pack the session, with its thread and its uncommitted work, as one file."""
    # Whole before the first byte is sent, so that a refusal is an error and not a broken download.
    with contextlib.ExitStack() as failing:
        file = failing.enter_context(tempfile.TemporaryFile(dir=rt.settings.home))
        await creating.hand_off(
            rt, stored, permissions.authorize_handoff(caller, body), lambda: contextlib.nullcontext(file)
        )
        failing.pop_all()
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": f'attachment; filename="{stored.id}.handoff.zip"',
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type=MEDIA_TYPE)


@router.route("POST", "/sessions/{session}/handoff/preview", members=True)
async def preview_handoff(rt: Rt, caller: TheCaller, stored: TheSession, body: NewHandoff) -> Summary:
    """Say what a handoff would hold, and which likely secrets would stop it. No check is run."""
    return await creating.hand_off(rt, stored, permissions.authorize_handoff(caller, body), None)


@router.route("POST", "/handoffs", 201)
async def upload_handoff(rt: Rt, request: Request) -> Upload:
    """Upload a handoff.

    The body is the file itself, of at most `max_handoff_bytes`. It is verified, and kept for three days.
    """
    size = int(request.headers.get("content-length", 0))
    if rt.settings.temporal:
        return await shared_uploads.receive(rt, request.stream(), size)
    return await resuming.receive(rt.settings, request.stream(), size)


@router.route("POST", "/handoffs/{upload}/resume", 201)
async def resume_handoff(rt: Rt, caller: TheCaller, upload: str, body: NewResume) -> Resumed:
    """Restore the work in `workspace` or a clone, and make a session there.

    This uses the upload up, even if it fails. Other writes wait while the session's history is stored.
    """
    if rt.settings.temporal:
        return await shared_uploads.resume(rt, upload, body, caller.name)
    return await resuming.resume(rt, upload, body, caller.name)
