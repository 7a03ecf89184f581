"""Gives a new session its worktree, and guards the work in it when the session is removed."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.changes import MAX_NAMED, Skipped
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import EMPTY_REPOSITORY, NewFork, NewSession
from turnkeeper.files import remove_tree
from turnkeeper.formatting import describe_skipped, join_names
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.checkpointing import scope_for
from turnkeeper.runtime.commands import run_sandboxed
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.git_sync import sync_git
from turnkeeper.runtime.setup import plan_setup, require_set_up
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.seeds import Seed
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.executor import finish_in_thread, in_thread
from turnkeeper.workspace.git import Repository, printable
from turnkeeper.workspace.paths import prefix_of
from turnkeeper.workspace.worktrees.copying import copy_in, expand_pattern
from turnkeeper.workspace.worktrees.unsaved import find_unsaved_work
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree

_HOW_TO_SAVE = (
    "To keep it, use `turnkeeper apply` (with --all for what you applied before), or commit or copy it from "
    "there. `turnkeeper rm --force` moves it to the trash."
)


@dataclass(frozen=True)
class Place:
    """Where a new session works, and what its history says of that."""

    workspace: Path
    history: tuple[d.Decision, ...] = ()


def require_worktree(settings: Settings, session: StoredSession) -> Worktree:
    if worktree := Worktree.of(settings.session_folder(session.id)):
        return worktree
    name = session.name or session.id
    if session.source and session.source.repository == EMPTY_REPOSITORY:
        hint = f"To get its files, run `turnkeeper cp -r {name}: FOLDER`."
        raise TurnkeeperError.of("no_worktree", f"{name} works in a workspace of its own.", hint=hint)
    if session.source:
        detail = f"{name} works in its own clone of {session.source.repository}."
        hint = f"To get its work, run `turnkeeper bundle {name} -o work.bundle && git pull work.bundle`."
        raise TurnkeeperError.of("no_worktree", detail, hint=hint)
    raise TurnkeeperError.of("no_worktree", f"{name} works in {session.workspace}.")


async def place_new(rt: Storage, session_id: str, new: NewSession, folder: Path, options: Options) -> Place:
    """Choose where a new session works, and make its worktree if it asks for one."""
    if not new.worktree:
        if new.copy or (new.setup and not new.repository):
            raise invalid("`copy` and `setup` prepare a worktree, so they need `worktree`.")
        return Place(folder)
    plan = await _plan_worktree(folder, new.copy, new.setup)
    return await _WorktreeBuilder(rt, session_id, plan, options).run(new.name)


async def _plan_worktree(folder: Path, copy: tuple[str, ...], setup: str | None) -> Plan:
    repository = await in_thread(Repository.find, folder)
    if repository is None:
        detail = f"A worktree needs a git repository, and {folder} is not in one."
        raise TurnkeeperError.of(
            "workspace_invalid", detail, hint="Run `git init` and commit, or work in place."
        )
    return Plan(
        checkout=str(repository.root),
        prefix=prefix_of(folder, repository.root),
        common_dir=str(repository.common_dir),
        copy=copy,
        setup=setup,
    )


async def place_fork(
    rt: Storage, session_id: str, new: NewFork, forked: StoredSession, options: Options
) -> Place:
    """Choose where a fork works.

    A fork of a worktree session gets a worktree like its parent's, or a fresh one if that has gone.
    """
    parent = Worktree.of(rt.settings.session_folder(forked.id), even_if_removed=True)
    folder = Path(forked.workspace)
    if parent:
        plan = msgspec.structs.replace(parent.plan, branch="", base="", ready_at=None, removed=False)
    elif new.worktree:
        plan = await _plan_worktree(folder, copy=(), setup=None)
    else:
        return Place(folder)
    return await _WorktreeBuilder(rt, session_id, plan, options, parent, moved_from=folder).run(new.name)


async def require_saved(settings: Settings, session_id: str) -> None:
    worktree = Worktree.of(settings.session_folder(session_id))
    try:
        await in_thread(sync_git, settings, session_id)
        paths = await in_thread(find_unsaved_work, worktree) if worktree else []
    except (TurnkeeperError, OSError) as error:
        detail = f"Whether its work is saved is unknown. {printable(str(error))}"
        raise TurnkeeperError.of("work_unsaved", detail) from error
    if worktree and paths:
        detail = f"Only in {worktree.root}: {join_names(paths)}."
        raise TurnkeeperError.of("work_unsaved", detail, hint=_HOW_TO_SAVE, paths=paths[:MAX_NAMED])


def remove_session_folder(folder: Path) -> None:
    """Delete a session's folder for good, with its worktree's entry in the user's repository. It blocks."""
    if worktree := Worktree.of(folder):
        worktree.delete()
    seed = Seed.of(Checkpoints(folder).folder)
    remove_tree(folder)
    if seed and seed.folder.exists():
        seed.remove_if_unused()


def find_copied(plan: Plan, root: Path, scope: Scope, *, required: bool = True) -> list[Path]:
    """Return what the plan's `copy` names in the working tree at `root`. It blocks."""
    named: list[Path] = []
    for pattern in plan.copy:
        paths = expand_pattern(pattern, root / plan.prefix, scope)
        if required and not paths:
            raise invalid(f"`copy` names {pattern!r}, which matches nothing in {root / plan.prefix}.")
        named += paths
    return named


class _WorktreeBuilder:
    def __init__(
        self,
        rt: Storage,
        session_id: str,
        plan: Plan,
        options: Options,
        parent: Worktree | None = None,
        moved_from: Path | None = None,
    ) -> None:
        self._rt = rt
        self._id = session_id
        self._options = options
        self._parent = parent
        self._moved_from = moved_from
        self._folder = rt.settings.session_folder(session_id)
        self._worktree = Worktree(self._folder, plan)
        self._model = parent if parent and not parent.plan.removed else None

    async def run(self, name: str | None) -> Place:
        """Make the worktree. If it fails or is cancelled, nothing is left."""
        try:
            return await self._make(name)
        except BaseException:
            await in_thread(remove_session_folder, self._folder)
            raise

    async def _make(self, name: str | None) -> Place:
        worktree = self._worktree
        skipped = await finish_in_thread(self._create, name)
        if worktree.plan.setup:
            await self._set_up(worktree.plan.setup)
        await finish_in_thread(worktree.begin, self._model)
        return Place(worktree.workspace, (self._make_notice(skipped),))

    def _create(self, name: str | None) -> list[Skipped]:
        settings = self._rt.settings
        worktree = self._worktree
        root = self._model.root if self._model else worktree.checkout
        if self._model:
            scope = self._model.checkpoints.scope
        elif found := scope_for(settings, self._id, root, self._options):
            scope = found
        else:
            raise TurnkeeperError.of("workspace_invalid", f"{root} is no longer a git repository.")
        named = find_copied(worktree.plan, root, scope, required=not self._parent)
        try:
            skipped = worktree.create(scope, self._id, name)
            if self._model:
                worktree.inherit_refs(self._model)
            for path in named:
                copy_in(path, root, worktree.root)
        except OSError as error:
            raise TurnkeeperError.of("files_unwritable", f"No worktree: {printable(str(error))}") from error
        return [Skipped(printable(path), why) for path, why in skipped.items() if root / path not in named]

    async def _set_up(self, command: str) -> None:
        settings = self._rt.settings
        workspace = self._worktree.workspace
        launch = await finish_in_thread(plan_setup, settings, self._id, workspace, self._options)
        done = await run_sandboxed(settings, launch, command, settings.setup_timeout)
        require_set_up(settings, done, self._rt.secret_store.redactor(self._options))
        await finish_in_thread(sync_git, settings, self._id)

    def _make_notice(self, skipped: list[Skipped]) -> d.Noted:
        worktree = self._worktree
        tell = None
        message = f"Working in {worktree.workspace}, on the branch {worktree.branch}."
        if skipped:
            message += f" Not copied: {describe_skipped(skipped)}."
        if self._moved_from:
            origin = "a copy of its files" if self._model else "a fresh copy of the user's checkout"
            tell = f"You no longer work in {self._moved_from}, but in {worktree.workspace}, {origin}."
        return d.note(p.WorktreeCreated(str(worktree.root), worktree.branch, message=message), tell=tell)
