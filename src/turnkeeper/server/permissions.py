"""What a member may ask for. Everything is an allow-list, so what is added later is for admins."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.handoff import NewHandoff
from turnkeeper.api.sessions import EMPTY_REPOSITORY, Approval, NewSession, NewTurn, Source, Verdict
from turnkeeper.api.tasks import NewTask
from turnkeeper.store import tokens
from turnkeeper.store.database import Database

# Not `env` or `secrets`: PATH and LD_PRELOAD also reach the program that sets the sandbox up.
OPTIONS = frozenset(
    {"agent", "model", "effort", "permissions", "approvals", "instructions", "skills", "metadata"}
    | {"expires_after", "token_budget", "actions", "text_fallback"}
)
NARROWING = (("confined", True), ("network", False), ("apps", False))
SESSION_FIELDS = frozenset({"name", "repository", "ref", "empty"})
TURN_FIELDS = frozenset(
    {"input", "if_busy", "on_failure", "idle_timeout", "hard_timeout", "token_budget", "output_schema"}
    | {"on_limit", "trace_id", "new_thread", "options", "runner", "requires"}
)
# Not `setup`, which has the network. A check runs in the same sandbox as the agent's commands.
TASK_FIELDS = frozenset(
    {"input", "name", "repository", "ref", "check", "protect", "attempts", "best_of", "author", "options"}
    | {"check_timeout", "timeout", "token_budget", "batch", "jobs", "agents", "pull_request"}
)
# Not `check`, which runs a command on the server.
HANDOFF_FIELDS = frozenset(
    {"goal", "next", "notes", "history", "include", "exclude", "base", "all_commits", "wait"}
)
# Codex asks about a command, a file or a permission only to go beyond its sandbox.
APPROVAL_KINDS = frozenset({"question", "elicitation", "action"})


def forbidden(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("forbidden", detail)


def authorize_session(caller: Caller, new: NewSession) -> NewSession:
    if caller.admin:
        return new
    given = _get_given_fields(new)
    if not new.empty:
        _require_repository(caller, None if "workspace" in given else new.repository)
    authorize_options(caller, {name: value for name, value in given.items() if name not in SESSION_FIELDS})
    return msgspec.structs.replace(new, confined=True)


def select_settable(caller: Caller, names: Collection[str]) -> list[str]:
    """Keep the options that the caller may set. A member cannot undo an admin's default for another."""
    return [name for name in names if caller.admin or name in OPTIONS or name in dict(NARROWING)]


def authorize_task(caller: Caller, new: NewTask) -> NewTask:
    if caller.admin:
        return new
    _require_repository(caller, None if new.workspace else new.repository)
    _require_listed(_get_given_fields(new), TASK_FIELDS)
    authorize_options(caller, new.options)
    return msgspec.structs.replace(new, options={**new.options, "confined": True})


def authorize_fork(caller: Caller, source: Source | None) -> None:
    repository = source.repository if source else None
    if not caller.admin and repository != EMPTY_REPOSITORY:
        _require_repository(caller, repository)


def authorize_turn(caller: Caller, turn: NewTurn) -> None:
    if not caller.admin:
        _require_listed(_get_given_fields(turn), TURN_FIELDS)
        authorize_options(caller, turn.options)


def authorize_options(caller: Caller, options: Mapping[str, Any]) -> None:
    if caller.admin:
        return
    _require_listed([name for name, value in options.items() if (name, value) not in NARROWING], OPTIONS)
    if options.get("permissions") == "full-access":
        raise forbidden("Only an admin may give a session full access.")
    actions = options.get("actions")
    for action in map(str, actions) if isinstance(actions, list) else ():
        if not caller.may_use(action):
            raise forbidden(f"The action {action!r} has not been granted to this token.")


async def refuse_apps_for_member(database: Database, owner: str | None, options: Mapping[str, Any]) -> None:
    """Refuse even an admin: the apps hold the data of whoever is logged in to Codex on the server."""
    if options.get("apps"):
        rights = await tokens.find_by_name(database, owner)
        if rights is None or not rights.admin:
            raise forbidden(
                f"The session belongs to {owner!r}, who is not an admin, so it cannot have `apps`."
            )


def authorize_handoff(caller: Caller, new: NewHandoff) -> NewHandoff:
    if not caller.admin:
        _require_listed(_get_given_fields(new), HANDOFF_FIELDS)
    return new


def authorize_verdict(caller: Caller, approval: Approval, verdict: Verdict) -> Verdict:
    """Return the verdict, signed by the token that gave it."""
    if not caller.admin and verdict.decision == "approve" and approval.kind not in APPROVAL_KINDS:
        raise forbidden("Only an admin may approve a way out of the sandbox; a member may deny it.")
    return msgspec.structs.replace(verdict, by=caller.name or verdict.by or "api")


def _get_given_fields(body: Struct) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    given: dict[str, Any] = msgspec.to_builtins(body)
    return given


def _require_repository(caller: Caller, repository: str | None) -> None:
    if repository not in caller.grants.repositories:
        listed = ", ".join(caller.grants.repositories) or "none so far"
        raise TurnkeeperError.of(
            "forbidden",
            f"A member's session works on a `repository` that an admin has listed: {listed}.",
            hint="Name one with `--repository`, ask an admin to list it, or begin a session `--empty`.",
        )


def _require_listed(names: Collection[str], listed: frozenset[str]) -> None:
    if refused := sorted(set(names) - listed):
        raise forbidden(f"Only an admin may set {', '.join(f'`{name}`' for name in refused)}.")
