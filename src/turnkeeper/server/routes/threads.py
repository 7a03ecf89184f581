"""Threads that come from Codex's own interface, and sessions that go there for a while."""

from turnkeeper.api.replay import NewImport, NewTerminal, TakenIn, Terminal
from turnkeeper.api.sessions import Session
from turnkeeper.server.context import KeyHeader, Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import importing, terminal
from turnkeeper.sessions.views import to_api_session

router = Router()


@router.route("POST", "/imports", 201)
async def import_thread(rt: Rt, caller: TheCaller, body: NewImport, key: KeyHeader = None) -> Session:
    """Make a session from a Codex thread, with its history.

    The thread's own files are only read. The session gets a notice `imported`.
    """
    return to_api_session(await importing.import_thread(rt, body, key=key, owner=caller.name))


@router.route("POST", "/sessions/{session}/terminals", 201)
async def open_terminal(rt: Rt, stored: TheSession, body: NewTerminal) -> Terminal:
    """Hold the session, for the caller to run `command` on the server's machine.

    Turns queue meanwhile. The session gets a notice `opened` now, and `returned` at the close.
    """
    return await terminal.open_terminal(rt, stored, body)


@router.route("POST", "/sessions/{session}/terminals/{terminal_id}/renew", 204)
async def renew_terminal(rt: Rt, stored: TheSession, terminal_id: str) -> None:
    """Keep holding the session. Call it every `renew_every` seconds."""
    await terminal.renew(rt, stored, terminal_id)


@router.route("POST", "/sessions/{session}/terminals/{terminal_id}/close")
async def close_terminal(rt: Rt, stored: TheSession, terminal_id: str) -> TakenIn:
    """End the terminal's Codex, take its turns into the session, and let queued turns start."""
    return await terminal.close_terminal(rt, stored, terminal_id)
