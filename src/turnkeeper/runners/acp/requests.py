"""Sees that every request from an ACP agent gets an answer.

No answer widens the sandbox, which holds the whole agent. An approval only lets the agent try.
"""

import shlex
from pathlib import Path

from msgspec.structs import replace

from turnkeeper.api.sessions import Approval
from turnkeeper.codex.launch import plan_sandbox
from turnkeeper.journal import decisions as d
from turnkeeper.journal.acp.approvals import build_answer
from turnkeeper.journal.state import BY_SANDBOX, HOST_REQUEST, AgentCall
from turnkeeper.runners.acp.connection import AcpConnection
from turnkeeper.runners.agent.approval_policy import automatic_answer, deny_if_overdue, standing_answer
from turnkeeper.runners.agent.network import answer_hosts
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import Settings


async def answer_calls(connection: AcpConnection, settings: Settings) -> None:
    """Decide what policy can decide, and send the agent each answer that is ready."""
    await answer_hosts(connection, settings)
    for call_id, call in _list_unanswered(connection):
        if (
            call.approval
            and call.verdict is None
            and (decision := _decide(connection, settings, call, call.approval))
        ):
            await connection.record(decision)
        latest = connection.writer.state.agent.their_calls.get(call_id)
        if latest and latest.answerable:
            await connection.send(build_answer(latest))


async def cancel_calls(connection: AcpConnection) -> None:
    """Answer each request as cancelled, which ACP requires of whoever cancels a turn."""
    for _, call in _list_unanswered(connection):
        await connection.send(build_answer(call, cancelled=True))


def _list_unanswered(connection: AcpConnection) -> list[tuple[str, AgentCall]]:
    calls = connection.writer.state.agent.their_calls.items()
    return [(key, call) for key, call in calls if not call.sent and call.method != HOST_REQUEST]


def _decide(
    connection: AcpConnection, settings: Settings, call: AgentCall, approval: Approval
) -> d.Decision | None:
    writer = connection.writer
    if call.asked:
        return deny_if_overdue(writer, settings, approval, call.received_at)
    if call.turn_id is None:
        # No checkpoint would cover it, and another session may have the folder.
        return automatic_answer(approval, "deny", "policy", "No turn is running.")
    if "allow_once" not in call.params:
        return automatic_answer(
            approval, "deny", "policy", f"{connection.title} offers no way to allow it once."
        )
    sandbox = connection.sandbox or plan_sandbox(settings, writer.id, writer.workspace, writer.options)
    if approval.kind == "file" and sandbox.permissions == "read-only":
        return automatic_answer(approval, "deny", "policy", "No approval can widen this read-only session.")
    if _is_already_permitted(approval, sandbox):
        return automatic_answer(approval, "approve", BY_SANDBOX, "It stays in the sandbox.")
    # The allow-list reads a command as Codex gives it: as the script of a shell.
    wrapped = replace(approval, command=shlex.join(("/bin/sh", "-c", approval.command or "")))
    return standing_answer(wrapped, writer.options, writer.state.granted) or d.PersonAsked(approval.id)


def _is_already_permitted(approval: Approval, sandbox: SandboxPolicy) -> bool:
    """Tell whether the session's permissions already say yes."""
    if sandbox.permissions == "full-access":
        return True
    if sandbox.is_only_boundary:
        return approval.kind != "elicitation"
    paths = [Path(sandbox.workspace, change["path"]) for change in approval.changes]
    return bool(paths) and all(
        ".." not in path.parts and any(map(path.is_relative_to, sandbox.write_roots)) for path in paths
    )
