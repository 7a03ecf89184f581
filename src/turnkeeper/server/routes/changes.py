"""A session's files: its worktree, its diff, undo and apply."""

from typing import Annotated

from fastapi import Query, Response

from turnkeeper.api.changes import Apply, Diff, Rewritten, Undo, WorktreeInfo
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import changes, worktrees

router = Router()

OneTurn = Annotated[str | None, Query(min_length=1, description="A turn's id or number; by default, all")]
_PATCH = "text/x-diff"


@router.route("GET", "/sessions/{session}/worktree", members=True)
async def get_worktree(rt: Rt, stored: TheSession) -> WorktreeInfo:
    """Get the worktree's folder and branch. A session that works in place has none."""
    worktree = worktrees.require_worktree(rt.settings, stored)
    return WorktreeInfo(str(worktree.root), worktree.branch, str(worktree.source))


@router.route("GET", "/sessions/{session}/diff", members=True)
async def get_diff(rt: Rt, stored: TheSession, turn: OneTurn = None) -> Diff:
    """Get what changed during turns, apart from what the user changed before and between them."""
    return await changes.diff(rt, stored, turn)


@router.route("GET", "/sessions/{session}/patch", media_type=_PATCH, members=True)
async def get_patch(rt: Rt, stored: TheSession, turn: OneTurn = None) -> Response:
    """Get the changes, whole and byte for byte, for `git apply`."""
    return Response(await changes.make_exact_patch(rt, stored, turn), media_type=_PATCH)


@router.route("POST", "/sessions/{session}/undo", members=True)
async def undo_turn(rt: Rt, stored: TheSession, body: Undo) -> Rewritten:
    """Take back the last turn's changes. A second undo takes back the first."""
    return await changes.undo(rt, stored, body.turn, redo=body.redo)


@router.route("POST", "/sessions/{session}/apply")
async def apply_worktree(rt: Rt, stored: TheSession, body: Apply) -> Rewritten:
    """Merge the worktree's changes into the files of the checkout that it was made from."""
    return await changes.apply(rt, stored, everything=body.all, dry_run=body.dry_run)
