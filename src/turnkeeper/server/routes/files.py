"""The files in a session's workspace."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import IO, Annotated
from urllib.parse import quote

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.convertors import PathConvertor, register_url_convertor

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.files import MEDIA_TYPE, FileInfo, Uploaded
from turnkeeper.api.sessions import Page
from turnkeeper.server.context import Limit, Rt, TheSession
from turnkeeper.server.routing import Router, json_response
from turnkeeper.sessions import files
from turnkeeper.workspace.objects import CHUNK


class _FilePath(PathConvertor):
    """Matches line breaks too. Starlette's own would take "a\\n" for "a"."""

    regex = "(?s:.*)"


register_url_convertor("file", _FilePath())
router = Router()

_FILE = "/sessions/{session}/files/{path:file}"
# An agent wrote the file, so no browser may show or run it, whatever its name and content.
_NEVER_RENDERED = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "no-store",
}


@router.route("GET", "/sessions/{session}/files", members=True)
async def list_files(rt: Rt, stored: TheSession, limit: Limit = 1000, cursor: str = "") -> Page[FileInfo]:
    """List the top of the workspace, by name. Pass a page's `next` as `cursor`."""
    return await files.list_files(rt, stored, "", limit=limit, after=cursor)


@router.route("GET", _FILE, answers={MEDIA_TYPE: bytes, "application/json": Page[FileInfo]}, members=True)
async def get_file(
    rt: Rt,
    stored: TheSession,
    path: str,
    listing: Annotated[
        bool | None,
        Query(alias="list", description="If true, describe a file too; if false, refuse a folder"),
    ] = None,
    limit: Limit = 1000,
    cursor: str = "",
) -> Response:
    """Download a file as `application/octet-stream`, with `nosniff` and a sandbox policy; or list a folder.

    `list=true` describes a file instead of sending it, and `list=false` refuses a folder.
    """
    if not listing:
        try:
            return _download(await files.open_file(rt, stored, path), path)
        except TurnkeeperError as error:
            if listing is False or error.code != "not_a_file":
                raise
    return json_response(await files.list_files(rt, stored, path, limit=limit, after=cursor))


@router.route("PUT", _FILE, takes=MEDIA_TYPE, members=True)
async def upload_file(
    request: Request,
    rt: Rt,
    stored: TheSession,
    path: str,
    executable: Annotated[bool | None, Query(description="By default, as the file that it replaces")] = None,
) -> Uploaded:
    """Upload a file of at most `max_upload_bytes`. The one that it replaces goes to the trash.

    The body is the whole file: no form, `Content-Range` or `Content-Encoding`. The path has at most 1,024
    bytes and 100 folders. Unless `executable` is given, the file keeps the permissions of the old one.
    """
    _require_plain_body(request)
    size = int(request.headers.get("content-length", 0))
    return await files.upload(rt, stored, path, request.stream(), declared_size=size, executable=executable)


def _require_plain_body(request: Request) -> None:
    """Refuse a body that is not the file itself, which would be stored as if it were."""
    headers = request.headers
    if "content-range" in headers:
        sent = "a range"
    elif headers.get("content-encoding", "identity").lower() != "identity":
        sent = "a `Content-Encoding`"
    elif headers.get("content-type", "").lower().startswith("multipart/form-data"):
        sent = "a form"
    else:
        return
    hint = "Send the whole file's bytes as the body, as `curl -T FILE` does."
    raise TurnkeeperError.of("invalid_request", f"An upload cannot be sent with {sent}.", hint=hint)


def _download(file: IO[bytes], path: str) -> Response:
    size = os.fstat(file.fileno()).st_size

    async def chunks() -> AsyncIterator[bytes]:
        with file:
            # A command may be writing to it. What that adds is left out.
            while left := size - file.tell():
                if not (chunk := await asyncio.to_thread(file.read, min(left, CHUNK))):
                    raise TurnkeeperError.of("file_unreadable", f"{path!r} shrank while it was being read.")
                yield chunk

    disposition = f"attachment; filename*=UTF-8''{quote(path.rstrip('/').rpartition('/')[2], safe='')}"
    headers = {"Content-Length": str(size), "Content-Disposition": disposition, **_NEVER_RENDERED}
    return StreamingResponse(chunks(), headers=headers, media_type=MEDIA_TYPE)
