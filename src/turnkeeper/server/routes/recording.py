"""A session as the raw material of a regression test."""

import contextlib
import tempfile

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from turnkeeper.api.replay import MEDIA_TYPE
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import recording

router = Router()


@router.route("GET", "/sessions/{session}/recording", media_type=MEDIA_TYPE)
async def session_recording(rt: Rt, stored: TheSession) -> Response:
    """Get a tar file of the session's files, prompts and rollouts, for `eval from-session`."""
    with contextlib.ExitStack() as failing:
        file = failing.enter_context(tempfile.TemporaryFile(dir=rt.settings.home))
        await recording.pack(rt, stored, file)
        failing.pop_all()
    file.seek(0)
    chunks = iter(lambda: file.read(1 << 20), b"")
    return StreamingResponse(chunks, media_type=MEDIA_TYPE, background=BackgroundTask(file.close))
