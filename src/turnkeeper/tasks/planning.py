"""Works out a new task's first record, and refuses a request that cannot work. It stores nothing."""

import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.agents.providers import select_for_agent
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.layering import layer_options
from turnkeeper.api.options import NewOptions, Options, merge_options, option_fields
from turnkeeper.api.projects import Defaults
from turnkeeper.api.pull_requests import NewPullRequest
from turnkeeper.api.sessions import NewSession, text_of
from turnkeeper.api.tasks import NewTask
from turnkeeper.codex.sandbox_plan import uses_bubblewrap
from turnkeeper.formatting import join_names
from turnkeeper.ids import new_id
from turnkeeper.redaction import Redactor
from turnkeeper.runners.choice import check_session
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.secrets import mask_options
from turnkeeper.sessions.codex_defaults import complete_options
from turnkeeper.sessions.projects import Project, read_clone_project, read_project
from turnkeeper.sessions.repositories import plan_clone
from turnkeeper.sessions.validation import check_input, invalid
from turnkeeper.settings import Settings
from turnkeeper.tasks.branches import name_branch
from turnkeeper.tasks.candidates import count_candidates, fit_options
from turnkeeper.tasks.inspection import find_unmatched
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.pulls.planning import plan_pull
from turnkeeper.tasks.pulls.texts import BASE_UNPUSHED
from turnkeeper.tasks.record import AttemptRecord, CandidateRecord, TaskRecord
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.git import USERS_CONFIG, Git, Repository, printable
from turnkeeper.workspace.paths import prefix_of
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import (
    IGNORED,
    query_git,
    read_identity,
    read_status,
    resolve_commit,
)

_WORDS_IN_NAME = 4


@dataclass(frozen=True)
class _Start:
    """Where a task's work begins, and where it is to go."""

    commit: str
    branch: str
    project: Project
    from_branch: str | None
    git_dir: str | None = None
    prefix: str = ""
    author: str | None = None
    warnings: tuple[str, ...] = ()


async def check_task(rt: Runtime, new: NewTask, owner: str | None) -> tuple[NewTask, NewTask]:
    """Refuse a request as `plan_task` would.

    Returns it redacted, and as a vault may keep it: with only those of the shell's variables that it needs.
    """
    _, planned = await plan_task(rt, new, owner)
    public = _redact(rt.secret_store.redactor(_check_request(rt.settings, new)), new, new.options)
    shell = {"shell": planned.options["shell"]} if new.options.get("shell") else {}
    return public, msgspec.structs.replace(new, options={**new.options, **shell})


async def plan_task(rt: Runtime, new: NewTask, owner: str | None) -> tuple[TaskRecord, NewTask]:
    """Return the task's first record, and its request as the vault keeps it."""
    options = _check_request(rt.settings, new)
    id = new_id("task")
    name = new.name or _make_name(rt.secret_store.redactor(options).text(text_of(new.input)), id)
    session_ids = [new_id("ses") for _ in range(count_candidates(new))]
    place = NewSession(
        workspace=new.workspace, repository=new.repository, ref=new.repository and new.ref, copy=new.copy
    )
    if clone := await plan_clone(rt, session_ids[0], place):
        folder = clone.workspace
        project = await in_thread(read_clone_project, rt.settings, rt.clones.remotes, clone.source)
        start = _Start(clone.source.commit, name_branch(name), project, clone.source.branch)
    else:
        folder = usable_folder(new.workspace or "", writing=True, data_folder=rt.settings.home)
        start = await in_thread(_read_start, rt.settings, folder, new, name, options)
    if start.project.defaults != Defaults():
        new = _apply_defaults(new, start.project.defaults)
        options = _check_request(rt.settings, new)
    for agent in dict.fromkeys((options.agent, *new.agents)):
        await check_session(rt.placement, session_ids[0], folder, fit_options(options, agent))

    fields = msgspec.to_builtins(option_fields(options))
    whole = msgspec.structs.replace(new, workspace=None if clone else str(folder), options=fields)
    candidates = [
        CandidateRecord(
            number=number,
            session_id=session_id,
            base=start.commit,
            parent=start.commit,
            attempts=[AttemptRecord()],
            max_attempts=new.attempts,
        )
        for number, session_id in enumerate(session_ids, 1)
    ]
    task = TaskRecord(
        id=id,
        name=name,
        owner=owner,
        request=_redact(rt.secret_store.redactor(options), whole, new.options),
        request_key=new_id("request"),
        git_dir=start.git_dir,
        prefix=start.prefix,
        branch=start.branch,
        start_branch=start.from_branch,
        author=new.author or start.author or f"{owner or 'Turnkeeper'} <agent@turnkeeper.invalid>",
        candidates=candidates,
        warnings=list(filter(None, [*start.warnings, start.project.warning])),
        created_at=time.time(),
    )
    if asked := task.request.pull_request:
        task.pull = await plan_pull(
            rt, task, asked if isinstance(asked, NewPullRequest) else NewPullRequest()
        )
        await require_may_push(rt, owner, new.repository, task.pull.repository)
    return task, whole


def _redact(redactor: Redactor, new: NewTask, given_options: dict[str, Any]) -> NewTask:
    public = msgspec.structs.replace(new, input=text_of(new.input), options=mask_options(given_options))
    return redactor.value(public)


def _apply_defaults(new: NewTask, defaults: Defaults) -> NewTask:
    return msgspec.structs.replace(
        new,
        check=new.check or defaults.check,
        setup=new.setup or defaults.setup,
        protect=(*defaults.protect, *new.protect),
        copy=() if new.repository else (*defaults.copy, *new.copy),
        options=layer_options(defaults.options, new.options),
    )


def _check_request(settings: Settings, new: NewTask) -> Options:
    check_input(new.input)
    fields = option_fields(merge_options(Options(), new.options))
    given = NewOptions(**{name: fields[name] for name in new.options})
    if new.agents:
        given = msgspec.structs.replace(given, agent=new.agents[0])
    options = complete_options(given, new.workspace, settings)
    if 1 < new.best_of < len(new.agents):
        raise invalid(f"`best_of` is {new.best_of}, which is too few for {len(new.agents)} agents.")
    for agent in new.agents[1:] if options.shell else ():
        keys = select_for_agent(settings, msgspec.structs.replace(given, agent=agent))
        options = msgspec.structs.replace(options, shell={**(options.shell or {}), **keys})
    if options.permissions == "read-only" and "permissions" not in new.options:
        raise invalid(
            "Your Codex config says read-only, and a task writes. Give `--permissions workspace-write`."
        )
    if options.permissions == "read-only":
        raise invalid("A task changes files, so it cannot be read-only. Use `turnkeeper run` for a question.")
    if new.jobs and not new.batch:
        raise invalid("`jobs` limits the tasks of one `batch`, so it needs that.")
    if options.permissions != "full-access" and not uses_bubblewrap(settings):
        raise TurnkeeperError.of(
            "sandbox_unavailable",
            "A task commits inside its sandbox, and on the `codex` back end git's folder is read-only there.",
            hint="Use Linux with the bundled Codex and the default `sandbox` setting, or `run --worktree`.",
        )
    return options


def _make_name(prompt: str, id: str) -> str:
    words = re.findall(r"[a-z0-9]{1,12}", prompt[:200].lower())
    return "-".join([*words[:_WORDS_IN_NAME], id[-4:]])


def _read_start(settings: Settings, folder: Path, new: NewTask, name: str, options: Options) -> _Start:
    ref = new.ref
    repository = Repository.find(folder)
    if repository is None:
        detail = f"A task delivers a commit, and {folder} is not in a git repository."
        raise TurnkeeperError.of("workspace_invalid", detail, hint="Run `git init` and commit.")
    shell = options.shell or {}
    git = replace(repository.git(), env={name: shell[name] for name in USERS_CONFIG if name in shell})
    commit = resolve_commit(git, ref or "HEAD")
    if commit is None:
        detail = f"{repository.root} has no commit {ref!r}." if ref else f"{repository.root} has no commit."
        raise TurnkeeperError.of("workspace_invalid", detail, hint="Commit first, or name another `ref`.")
    prefix = prefix_of(folder, repository.root)
    warnings = []
    if not ref and (left_out := _list_uncommitted(git)):
        names = join_names(left_out)
        warnings.append(f"The task starts from {commit[:12]}, without your uncommitted work in {names}.")
    if new.pull_request and git.text("rev-list", "-1", commit, "--not", "--remotes", "--"):
        warnings.append(f"{commit[:12]} {BASE_UNPUSHED}")
    if unmatched := find_unmatched(git, commit, new.protect, prefix):
        names = join_names(unmatched)
        warnings.append(f"No file of {commit[:12]} matches {names}, so `protect` only bars new files there.")
    return _Start(
        commit,
        name_branch(name, git),
        read_project(settings, repository, commit, folder),
        _read_branch(git, ref or "HEAD"),
        git_dir=str(repository.common_dir),
        prefix=prefix,
        author=read_identity(git),
        warnings=tuple(map(printable, warnings)),
    )


def _read_branch(git: Git, ref: str) -> str | None:
    """Return the branch that a ref names, here or on a remote."""
    name = query_git(git, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref)
    branch = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", name or "")
    return branch[1] if branch else None


def _list_uncommitted(git: Git) -> list[str]:
    return [decode_path(entry.path) for entry in read_status(git) if entry.code != IGNORED]
