"""A `repository` session's work, for `git pull`."""

import asyncio
import tempfile
from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from turnkeeper.api.bundles import FINGERPRINT_HEADER, BundleReceipt, SavedBundle
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import repositories
from turnkeeper.workspace.snapshot.blobs import CHUNK

router = Router()

_BUNDLE = "application/x-git-bundle"


@router.route("GET", "/sessions/{session}/bundle", media_type=_BUNDLE, members=True)
async def get_bundle(
    rt: Rt, stored: TheSession, receipt: bool = False, allow_plain_text: bool = False
) -> Response:
    """Get a git bundle of the session's commits since `ref`, and one more with whatever is not committed.

    The work counts as fetched once it is sent, or with `receipt`, once the caller posts one. Without
    `allow_plain_text`, a file that git would encrypt stops the bundle.
    """
    # It is deleted when it is closed, or dropped after a failure.
    file = tempfile.TemporaryFile(dir=rt.settings.home, buffering=0)  # noqa: SIM115
    fingerprint = await repositories.write_session_bundle(rt, stored, file, allow_plain_text=allow_plain_text)
    size = file.seek(0, 2)

    async def chunks() -> AsyncIterator[bytes]:
        with file:
            file.seek(0)
            while chunk := await asyncio.to_thread(file.read, CHUNK):
                # Not sooner, since a download may break off; not later, since `rm` may follow at once.
                if file.tell() == size and not receipt:
                    await repositories.mark_fetched(rt, stored, fingerprint)
                yield chunk

    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{stored.id}.bundle"',
        FINGERPRINT_HEADER: fingerprint,
    }
    return StreamingResponse(chunks(), headers=headers, media_type=_BUNDLE)


@router.route("POST", "/sessions/{session}/bundle/receipt", members=True)
async def post_bundle_receipt(rt: Rt, stored: TheSession, body: BundleReceipt) -> SavedBundle:
    """Say that a bundle is safely stored. The answer names the work that no bundle can hold."""
    await repositories.mark_fetched(rt, stored, body.fingerprint)
    return SavedBundle(await repositories.find_unbundled(rt, stored))
