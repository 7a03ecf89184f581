"""A `repository` session's work, for `git pull`."""

import tempfile

from fastapi import Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import repositories

router = Router()

_BUNDLE = "application/x-git-bundle"


@router.route("GET", "/sessions/{session}/bundle", media_type=_BUNDLE, members=True)
async def get_bundle(rt: Rt, stored: TheSession) -> Response:
    """Its commits since `ref`, and one more with whatever is not committed."""
    # It is deleted when it is closed, or dropped after a failure.
    file = tempfile.NamedTemporaryFile(dir=rt.settings.home, suffix=".bundle", buffering=0)  # noqa: SIM115
    await repositories.bundle(rt, stored, file)
    return FileResponse(
        file.name, media_type=_BUNDLE, filename=f"{stored.id}.bundle", background=BackgroundTask(file.close)
    )
