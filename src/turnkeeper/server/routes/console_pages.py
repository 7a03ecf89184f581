"""The console's pages and files. They need no token, so they hold no data."""

import hashlib
from importlib.resources import files
from pathlib import PurePosixPath

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.server import console
from turnkeeper.server.console.rendering import render
from turnkeeper.server.routing import Router

router = Router(prefix="")

PAGES = {
    "/": "inbox",
    "/sessions": "overview",
    "/sessions/{session}": "session",
    "/sessions/{session}/turns/{turn}": "turn",
    "/sessions/{session}/review": "review",
    "/sessions/{session}/files/{path:path}": "files",
    "/tasks": "tasks",
    "/tasks/{task}": "task",
    "/tasks/{task}/review": "review",
    "/triggers": "triggers",
    "/triggers/{trigger}": "trigger",
    "/usage": "usage",
    "/trash": "trash",
    "/sign-ins": "sign-ins",
    "/health": "health",
    "/sign-in": "sign-in",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types views"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def _add_page(path: str, name: str) -> None:
    @router.api.get(path, include_in_schema=False, name=name)
    async def page() -> Response:
        return HTMLResponse(await render(f"pages/{name}", page=name), headers=HEADERS)


for path, name in PAGES.items():
    _add_page(path, name)


async def show_not_found() -> Response:
    return HTMLResponse(await render("pages/not-found", page="not-found"), 404, HEADERS)


@router.api.get("/static/{name}", include_in_schema=False)
async def static_file(request: Request, name: str) -> Response:
    file = next((file for file in (files(console) / "static").iterdir() if file.name == name), None)
    if file is None:
        raise TurnkeeperError.of("not_found", f"The console has no file {name!r}.")
    content = file.read_bytes()
    headers = {**HEADERS, "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=MEDIA_TYPES[PurePosixPath(name).suffix])
