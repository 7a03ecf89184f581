"""Tells the model the limits of its sandbox, where Codex's own description of them is wrong."""

from turnkeeper.sandbox.policy import SandboxPolicy

_ASKING_FOR_MORE = (
    "To get the network or a folder outside the workspace, call exec_command with "
    'sandbox_permissions "with_additional_permissions" and additional_permissions such as '
    '{"network": {"enabled": true}} or {"file_system": {"write": ["/absolute/path"]}}.'
)
_ASKING_FOR_GIT = (
    "For `git add`, `git commit` and the like, ask to write both folders that "
    "`git rev-parse --path-format=absolute --git-dir --git-common-dir` prints."
)
_ESCALATION_HAS_NO_NETWORK = 'An approved "require_escalated" command has no network here.'
_NO_ESCALATION = '"require_escalated" is always declined here.'
_GATEWAY = (
    "Whatever else you are told, commands have no direct network, even when escalated. Their loopback is "
    "this session's own. Other hosts are reached only through the proxy in $https_proxy. Just run "
    "the command: for a host that is not allowed yet, the proxy asks the user or refuses. If it says that it "
    "waits for approval, try again."
)


def permission_advice(policy: SandboxPolicy) -> str:
    if policy.permissions == "full-access":
        return ""
    if policy.bubblewrap:
        files = _describe_files(policy) if policy.is_only_boundary else ""
        return " ".join(filter(None, (files, "" if policy.network else _GATEWAY)))
    if not policy.may_ask:
        return "" if policy.escalation_is_safe else _NO_ESCALATION
    if not policy.escalation_is_safe:
        return f"{_NO_ESCALATION} {_ASKING_FOR_MORE} {_ASKING_FOR_GIT}"
    return "" if policy.network else f"{_ESCALATION_HAS_NO_NETWORK} {_ASKING_FOR_MORE}"


def describe_withheld(names: tuple[str, ...]) -> str:
    return f"Commands do not get these variables, which look secret: {', '.join(names)}." if names else ""


def _describe_files(policy: SandboxPolicy) -> str:
    # Not the workspace by its path, which would make the instructions differ for each fork.
    places = ("the workspace", *map(str, policy.writable)) if policy.write_roots else ()
    return (
        f"Commands run in a sandbox, and can write only to {', '.join((*places, '/tmp'))} and the caches of "
        "package managers. Asking for escalation or for more permissions changes nothing. `node_modules` and "
        "`.venv` may be mount points, which cannot be renamed, and which only `rm -r` can remove."
    )
