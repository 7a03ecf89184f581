"""Codex's requests as approvals, and verdicts as the answers that Codex expects."""

import hashlib
from typing import Any

import msgspec

from turnkeeper.api.sessions import Approval, ApprovalKind, Verdict
from turnkeeper.journal.codex.frames import CodexRequest, Grants
from turnkeeper.journal.jsonrpc import build_refusal
from turnkeeper.journal.state import AgentCall

KINDS: dict[str, ApprovalKind] = {
    "item/commandExecution/requestApproval": "command",
    "item/fileChange/requestApproval": "file",
    "item/permissions/requestApproval": "permissions",
    "item/tool/requestUserInput": "question",
    "mcpServer/elicitation/request": "elicitation",
}


def _extract_grants(asked: Grants) -> dict[str, Any]:
    grants: dict[str, Any] = {"network": bool(asked.network and asked.network.get("enabled"))}
    if files := asked.file_system:
        grants |= {"read": list(files.read or ()), "write": list(files.write or ())}
        for entry in files.entries or ():
            place = entry.get("path")
            path = place.get("path", place) if isinstance(place, dict) else place
            listed = grants["read" if entry.get("access") == "read" else "write"]
            if str(path) not in listed:
                listed.append(str(path))
    return {name: value for name, value in grants.items() if value}


def _summarize_elicitation(request: CodexRequest) -> str:
    """Summarize an MCP server's request.

    With an MCP call's arguments: a person must see them, and a grant must cover no others.
    """
    arguments = request.meta.get("tool_params") if isinstance(request.meta, dict) else None
    shown = arguments and msgspec.json.encode(arguments, order="sorted").decode()
    return " ".join(filter(None, (f"{request.server_name}:", request.message, request.url, shown)))


def describe(kind: ApprovalKind, request: CodexRequest, changes: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the fields of an `Approval` that come from the request."""
    if asked := request.additional_permissions or request.permissions:
        grants = _extract_grants(asked)
    elif request.network_approval_context:
        grants = {"network": True}
    elif request.grant_root:
        grants = {"write": [request.grant_root]}
    else:
        grants = {"escalated": True} if kind == "command" else {}
    summaries = {
        "command": f"Run {request.command}",
        "file": f"Change {', '.join(change['path'] for change in changes)}",
        "permissions": "Get more permissions",
        "question": " ".join(str(question.get("question")) for question in request.questions),
        "elicitation": _summarize_elicitation(request),
    }
    return {
        "kind": kind,
        "summary": summaries[kind],
        "item_id": request.item_id,
        "reason": request.reason,
        "command": request.command,
        "cwd": request.cwd,
        "grants": grants,
        "changes": changes,
        "questions": request.questions,
        "schema": request.requested_schema,
    }


def grant_key(approval: Approval) -> str:
    """Return a key that is equal for two approvals exactly when approving one for the session covers the
    other.
    """
    subject = (approval.kind, approval.summary, approval.cwd, approval.grants)
    return hashlib.sha256(msgspec.json.encode(subject, order="sorted")).hexdigest()[:32]


def answer_frame(call: AgentCall, verdict: Verdict | None) -> dict[str, Any]:
    if record := call.record:
        content = [{"type": "inputText", "text": record.for_model()}]
        return {"id": call.rpc_id, "result": {"success": record.error is None, "contentItems": content}}
    if call.approval is None or verdict is None:
        return build_refusal(call.rpc_id, call.method)
    approved = verdict.decision == "approve"
    answers = verdict.answers if approved else {}
    result: dict[str, Any]
    match call.approval.kind:
        case "command" | "file" | "action":
            result = {"decision": "accept" if approved else "decline"}
        case "permissions":
            result = {"permissions": call.params.get("permissions", {}) if approved else {}, "scope": "turn"}
        case "question":
            listed = {key: value if isinstance(value, list) else [value] for key, value in answers.items()}
            result = {"answers": {key: {"answers": list(map(str, value))} for key, value in listed.items()}}
        case "elicitation":
            result = {"action": "accept", "content": answers} if approved else {"action": "decline"}
    return {"id": call.rpc_id, "result": result}


def parse_verdict(result: Any) -> Verdict:
    """Return the verdict in an answer that some other client gave."""
    fields = result if isinstance(result, dict) else {}
    word = str(fields.get("decision") or fields.get("action") or "")
    approved = "accept" in word or bool(fields.get("permissions") or fields.get("answers"))
    return Verdict(decision="approve" if approved else "deny", by="client")
