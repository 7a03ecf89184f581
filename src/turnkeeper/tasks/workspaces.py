"""Makes a task's sessions, and the checkouts that they and its checks start from."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.auth import SERVER, Caller
from turnkeeper.api.errors import TurnkeeperError, suppress_codes
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Source
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.checkpointing import scope_for
from turnkeeper.runtime.clone_store import Clone
from turnkeeper.runtime.commands import run_git_script, run_sandboxed
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.git_sync import sync_git
from turnkeeper.runtime.setup import may_add_network_in_clone, plan_setup, require_set_up
from turnkeeper.sessions import lifecycle
from turnkeeper.sessions.validation import checked_options
from turnkeeper.sessions.worktrees import find_copied, remove_session_folder
from turnkeeper.store.queries import StoredSession
from turnkeeper.tasks.candidates import fit_options, name_agent
from turnkeeper.tasks.commits import FOLLOW_SUBMODULES, OFFLINE_LFS
from turnkeeper.tasks.prompts import write_instructions
from turnkeeper.tasks.record import CandidateRecord
from turnkeeper.tasks.run import TaskRun
from turnkeeper.workspace.checkpoints.seeding import list_filtered
from turnkeeper.workspace.clones.unsaved import open_clone
from turnkeeper.workspace.executor import finish_in_thread
from turnkeeper.workspace.git import Git, Repository
from turnkeeper.workspace.paths import prefix_of
from turnkeeper.workspace.worktrees.copying import copy_in
from turnkeeper.workspace.worktrees.submodules import replace_submodules, write_submodules
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree


@dataclass(frozen=True)
class Checkout:
    """The files of one commit, in the folder of a session or of a check."""

    run: TaskRun
    # Names that folder.
    id: str
    root: Path
    workspace: Path

    async def switch(self, commit: str) -> None:
        await self._run_git(
            f"git -c core.hooksPath=/dev/null reset --quiet --hard {commit}{FOLLOW_SUBMODULES}"
        )
        if worktree := Worktree.of(self.run.rt.settings.session_folder(self.id)):
            await finish_in_thread(replace_submodules, worktree, worktree.plan.base, commit)

    async def smudge(self) -> None:
        """Write the files that go through a filter, which runs only in the sandbox."""
        await self._run_git("git -c core.hooksPath=/dev/null checkout-index --all --force --index")

    async def set_up(self) -> None:
        run = self.run
        settings = run.rt.settings
        if run.request.setup:
            add_network = not run.request.repository or may_add_network_in_clone(run.options)
            launch = await finish_in_thread(
                lambda: plan_setup(settings, self.id, self.workspace, run.options, add_network=add_network)
            )
            done = await run_sandboxed(settings, launch, run.request.setup, settings.setup_timeout)
            require_set_up(settings, done, run.redactor)

    async def _run_git(self, script: str) -> None:
        await run_git_script(self.run.rt.settings, self.id, self.root, self.run.options, OFFLINE_LFS + script)


async def check_out(run: TaskRun, id: str, commit: str, *, for_session: bool) -> Checkout:
    """Check a commit of the user's repository out, with the files that `copy` names and no set-up yet."""
    worktree, has_filtered = await finish_in_thread(_create_worktree, run, id, commit, for_session)
    checkout = Checkout(run, id, worktree.root, worktree.workspace)
    if has_filtered:
        await checkout.smudge()
    return checkout


def _create_worktree(run: TaskRun, id: str, commit: str, for_session: bool) -> tuple[Worktree, bool]:
    """Return the worktree, and whether it still lacks files that have a filter."""
    settings = run.rt.settings
    folder = Path(run.request.workspace or "")
    scope = scope_for(settings, id, folder, run.options) if folder.is_dir() else None
    if scope is None:
        raise TurnkeeperError.of("workspace_invalid", f"{folder} is no longer in a git repository.")
    users = scope.repository
    plan = Plan(
        checkout=str(users.root),
        prefix=prefix_of(folder, users.root),
        common_dir=str(users.common_dir),
        copy=run.request.copy,
        setup=run.request.setup,
        base=commit,
    )
    worktree = Worktree(settings.session_folder(id), plan)
    git = worktree.create_detached(scope) if for_session else worktree.create_disposable(scope)
    filtered = list_filtered(git)
    for path in filtered:
        if not (worktree.root / path).is_dir():
            (worktree.root / path).unlink(missing_ok=True)
    for source in find_copied(plan, users.root, scope):
        copy_in(source, users.root, worktree.root)
    if not for_session:
        # The agent has `git submodule update`, which gives it their history too.
        write_submodules(worktree, commit)
    return worktree, bool(filtered)


async def copy_clone(run: TaskRun, id: str, session: StoredSession, commit: str) -> Checkout:
    """Check out a commit of a session's clone, in a clone of its own."""
    root = run.rt.settings.session_folder(id) / "worktree" / Path(session.workspace).name

    def copy() -> None:
        root.parent.mkdir(parents=True)
        git = Git(root.parent, ours=True, env={"GIT_ALLOW_PROTOCOL": "file"})
        git.run("clone", "--quiet", "--no-checkout", "--template=", "--", session.workspace, str(root))
        Git(root, ours=True).run("checkout", "--quiet", "--detach", commit)

    async with run.rt.clones.opened(session):
        await finish_in_thread(copy)
    return Checkout(run, id, root, root)


def open_repository(run: TaskRun, session: StoredSession) -> Repository:
    """Return the repository of a session's files, as it is outside the sandbox."""
    if session.source:
        return open_clone(Path(session.workspace))
    if worktree := Worktree.of(run.rt.settings.session_folder(session.id)):
        return worktree.checkpoints.scope.repository
    raise TurnkeeperError.of("no_worktree", f"The worktree of {session.name or session.id} has been removed.")


async def ensure_session(run: TaskRun, candidate: CandidateRecord) -> None:
    """Make a candidate's session, unless it has been stored. What a crash left of it is removed first."""
    rt = run.rt
    id = candidate.session_id
    if await find_session(rt, id):
        return
    request = run.request
    folder = rt.settings.session_folder(id)
    await finish_in_thread(remove_session_folder, folder)
    source = None
    if request.repository:
        source = Source(request.repository, request.ref or "HEAD", candidate.base)
        workspace = Clone.of(rt.settings, id, source).workspace
        history: list[d.Decision] = []
    else:
        try:
            checkout = await _prepare_worktree(run, candidate)
        except BaseException:
            await finish_in_thread(remove_session_folder, folder)
            raise
        workspace = checkout.workspace
        message = f"Working in {workspace}, for the task {run.task.name}."
        history = [d.note(p.WorktreeCreated(str(checkout.root), "", message=message))]
    name = await _name_session(run, candidate)
    options = _add_task_options(run, candidate)
    await lifecycle.store_session(
        rt,
        id,
        name,
        workspace,
        options,
        source=source,
        owner=run.task.owner,
        history=history,
        setup=request.setup,
    )


async def _prepare_worktree(run: TaskRun, candidate: CandidateRecord) -> Checkout:
    settings = run.rt.settings
    checkout = await check_out(run, candidate.session_id, candidate.base, for_session=True)
    worktree = Worktree.of(settings.session_folder(checkout.id))
    assert worktree
    await finish_in_thread(worktree.mark_copied)
    await checkout.set_up()
    await finish_in_thread(sync_git, settings, checkout.id)
    await finish_in_thread(worktree.begin, None)
    return checkout


async def _name_session(run: TaskRun, candidate: CandidateRecord) -> str | None:
    """Name a session after its task, unless that name is in use."""
    task = run.task
    name = task.name if len(task.candidates) == 1 else f"{task.name}.{candidate.number}"
    is_taken = name.startswith("ses_") or await find_session(run.rt, name, Caller(task.owner, admin=False))
    return None if is_taken else name


def _add_task_options(run: TaskRun, candidate: CandidateRecord) -> Options:
    options = run.options
    if run.request.agents:
        # Checking them again drops the other agents' keys.
        own = fit_options(options, name_agent(run.request, candidate.number))
        options = checked_options(own, run.rt.settings)
    instructions = "\n\n".join(filter(None, [options.instructions, write_instructions(run.request)]))
    metadata = {**options.metadata, "task": run.task.id}
    return msgspec.structs.replace(options, instructions=instructions, metadata=metadata)


async def find_session(rt: Storage, ref: str, caller: Caller = SERVER) -> StoredSession | None:
    with suppress_codes("session_not_found"):
        return await rt.queries.session(ref, caller)
    return None
