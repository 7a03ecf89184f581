"""Judges what Codex asks for against the session's sandbox."""

from pathlib import Path

from turnkeeper.api.sessions import Approval
from turnkeeper.sandbox.policy import SandboxPolicy


def is_needless(approval: Approval, sandbox: SandboxPolicy) -> bool:
    """Tell whether Codex asks only because it believes that there is no sandbox, as it does for `rm -rf`.

    A request that comes from one of the user's own rules has a reason.
    """
    return sandbox.is_only_boundary and approval.kind == "command" and not approval.reason


def find_danger(approval: Approval, sandbox: SandboxPolicy) -> str | None:
    """Why approving would not do what the person saw, or would open what must stay private."""
    if approval.grants.get("escalated") and not sandbox.escalation_is_safe:
        return "An escalated command would not run in this session's workspace."
    if sandbox.is_only_boundary and approval.grants.keys() - {"escalated"}:
        return "No approval can widen this session's sandbox."
    if sandbox.bubblewrap and not sandbox.network and approval.grants.get("network"):
        return "No approval gives one command the network in this session. Run it without asking for that."
    named = [*approval.grants.get("read", ()), *approval.grants.get("write", ())]
    named += [change[key] for change in approval.changes for key in ("path", "moved_to") if change[key]]
    for path in map(Path, named):
        if not path.is_absolute() or not sandbox.may_grant(path.resolve()):
            return f"{path} cannot be granted: it is private, or is not an absolute path."
    for path in map(Path, () if sandbox.bubblewrap else approval.grants.get("write", ())):
        # The sandbox would not even start: it cannot hide a missing file in a read-only `.codex`.
        if any(
            hidden.parent.parent == path.resolve() and hidden.parent.name == ".codex"
            for hidden in sandbox.hidden
        ):
            return f"{path} holds Codex's own settings; ask for a folder inside it."
    return None
