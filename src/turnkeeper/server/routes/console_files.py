"""The console's view of a session's folders and files."""

import asyncio

from turnkeeper.api.files import split_path
from turnkeeper.server.console.file_view import read_preview
from turnkeeper.server.console.inbox import count_inbox
from turnkeeper.server.console.views import Cursor, View, render_view
from turnkeeper.server.context import Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import files
from turnkeeper.sessions.views import to_api_session

router = Router(prefix="/v1/console")

ENTRIES_PER_PAGE = 500
_PAUSE_MS = 3000


@router.route("GET", "/sessions/{session}/files/{path:path}", members=True)
async def file_view(
    rt: Rt, caller: TheCaller, stored: TheSession, path: str, after: str = "", cursor: Cursor = None
) -> View:
    """Show a folder or a file. It is read again only once something has happened in the session."""
    names = split_path(path)
    path = "/".join(names)
    title = f"{path or 'Files'} · {stored.name or stored.id}"
    if cursor == stored.state.seq:
        waiting = await count_inbox(rt, caller.owner)
        return View(title=title, waiting=waiting, cursor=stored.state.seq, pause_ms=_PAUSE_MS)
    listing = await files.list_files(rt, stored, path, limit=ENTRIES_PER_PAGE, after=after)
    file = next((entry for entry in listing.items if entry.path == path), None)
    preview = None
    if file and file.kind == "file":
        preview = await asyncio.to_thread(read_preview, await files.open_file(rt, stored, path), path)
    context = {"session": to_api_session(stored), "names": names, "listing": listing}
    view = await render_view(
        rt, caller, "files", title, pause_ms=_PAUSE_MS, file=file, preview=preview, **context
    )
    view.cursor = stored.state.seq
    return view
