"""The console's review of a session's changes, or of a task's commit."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Response
from fastapi.responses import HTMLResponse
from msgspec.structs import asdict

from turnkeeper.server.console.rendering import render
from turnkeeper.server.console.review import read_file, read_review
from turnkeeper.server.console.views import HTML, View, render_view
from turnkeeper.server.context import Rt, TheCaller, TheSession
from turnkeeper.server.routes.tasks import TheTask
from turnkeeper.server.routing import Router
from turnkeeper.sessions import changes
from turnkeeper.sessions.validation import invalid
from turnkeeper.sessions.views import to_api_session
from turnkeeper.tasks.merges import note_merges
from turnkeeper.tasks.patches import open_commits, read_patch
from turnkeeper.tasks.record import CandidateRecord
from turnkeeper.tasks.views import to_api_task
from turnkeeper.workspace.checkpoints.history import Patch
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.worktrees.worktree import Worktree

router = Router(prefix="/v1/console")

ObjectId = Annotated[str, Query(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]


class ReviewView(View, kw_only=True):
    # It changes whenever the diff may have.
    revision: str
    # Whom the comments are for, whatever address the page was opened by.
    recipient: str


@dataclass
class FileQuery:
    old: ObjectId
    new: ObjectId
    path: str
    whole: bool = False


async def _find_candidate(
    stored: TheTask,
    candidate: Annotated[int | None, Query(ge=1, description="By default, the chosen")] = None,
) -> CandidateRecord:
    number = candidate or stored.chosen or 1
    if number > len(stored.candidates):
        raise invalid(f"The task {stored.name} has no candidate {number}.")
    return stored.candidates[number - 1]


TheFile = Annotated[FileQuery, Depends()]
TheCandidate = Annotated[CandidateRecord, Depends(_find_candidate)]


@router.route("GET", "/sessions/{session}/review", members=True)
async def session_review_view(rt: Rt, caller: TheCaller, stored: TheSession) -> ReviewView:
    session = to_api_session(stored)
    worktree = await in_thread(Worktree.of, rt.settings.session_folder(stored.id))
    title = f"Review of {session.name or session.id}"
    view = await render_view(rt, caller, "session-review", title, session=session, worktree=worktree)
    return ReviewView(**asdict(view), revision=session.running_turn or str(session.seq), recipient=session.id)


@router.route("GET", "/sessions/{session}/review/diff", media_type=HTML, members=True)
async def session_review_diff(rt: Rt, stored: TheSession) -> Response:
    async with rt.clones.opened(stored):
        store, found, unknown_turns = await changes.find_changes(rt, stored, None)
        review = await in_thread(lambda: read_review(Patch(store.git, found.files))) if found.files else None
    return HTMLResponse(
        await render(
            "views/review-diff",
            review=review,
            source=f"sessions/{stored.id}/review/file?",
            session_id=stored.id,
            skipped=found.skipped,
            unknown_turns=unknown_turns,
        )
    )


@router.route("GET", "/sessions/{session}/review/file", media_type=HTML, members=True)
async def session_review_file(rt: Rt, stored: TheSession, file: TheFile) -> Response:
    async with rt.clones.opened(stored):
        return await _render_file((await changes.require_checkpoints(rt, stored)).git, file)


@router.route("GET", "/tasks/{task}/review", members=True)
async def task_review_view(rt: Rt, caller: TheCaller, stored: TheTask, found: TheCandidate) -> ReviewView:
    (stored,) = await note_merges(rt, [stored])
    task = to_api_task(stored)
    candidate = task.candidates[found.number - 1]
    reply = next((each.reply for each in reversed(found.attempts) if each.turn_id), "")
    view = await render_view(
        rt, caller, "task-review", f"Review of {task.name}", task=task, candidate=candidate, reply=reply
    )
    return ReviewView(**asdict(view), revision=found.commit or "", recipient=f"{task.id}.{found.number}")


@router.route("GET", "/tasks/{task}/review/diff", media_type=HTML, members=True)
async def task_review_diff(rt: Rt, stored: TheTask, found: TheCandidate, compact: bool = False) -> Response:
    """Render a candidate's commit. A `compact` one has no tree and takes no comments."""
    review = None
    if commit := found.commit:
        async with open_commits(rt, stored, found) as git:
            review = await in_thread(lambda: read_review(read_patch(git, found.base, commit)))
    return HTMLResponse(
        await render(
            "views/candidate-diff" if compact else "views/review-diff",
            review=review,
            source=f"tasks/{stored.id}/review/file?candidate={found.number}&",
            session_id=found.session_id,
            skipped=[],
            unknown_turns=[],
        )
    )


@router.route("GET", "/tasks/{task}/review/file", media_type=HTML, members=True)
async def task_review_file(rt: Rt, stored: TheTask, found: TheCandidate, file: TheFile) -> Response:
    async with open_commits(rt, stored, found) as git:
        return await _render_file(git, file)


async def _render_file(git: Git, query: FileQuery) -> Response:
    file, is_cut = await in_thread(
        lambda: read_file(Patch.between(git, query.old, query.new), query.path, whole=query.whole)
    )
    return HTMLResponse(await render("views/review-file", file=file, is_cut=is_cut))
