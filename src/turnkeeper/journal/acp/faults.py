"""An agent's account of a turn that did not complete, as a catalogue error."""

import re

import msgspec

from turnkeeper.api.errors import problem
from turnkeeper.journal.jsonrpc import RpcError
from turnkeeper.journal.provider_faults import classify_response
from turnkeeper.journal.state import Outcome
from turnkeeper.redaction import error_excerpt

_AUTH_REQUIRED = -32000
# How Claude Code words a provider's refusal.
_STATUS = re.compile(r"API Error: ([45]\d\d)\b")
_BY_STOP_REASON = {
    "max_tokens": ("context_full", "{} stopped at the model's limit on tokens."),
    "max_turn_requests": ("agent_failed", "{} stopped at its own limit on model calls."),
    "refusal": ("provider_policy_refused", "The model refused to go on, so {} ended the turn."),
}


def explain_error(error: RpcError) -> str:
    """Return an error's message with its details, without which it may say only "Internal error"."""
    details = error.data.get("details", error.data) if isinstance(error.data, dict) else error.data
    if not details:
        return error.message
    return (
        f"{error.message}: {details if isinstance(details, str) else msgspec.json.encode(details).decode()}"
    )


def classify_error(error: RpcError, title: str) -> Outcome:
    text = error_excerpt(explain_error(error)) or f"{title} gave no reason."
    if error.code == _AUTH_REQUIRED:
        return Outcome("failed", problem("not_logged_in", text, hint=f"Give {title} its provider's key."))
    named = _STATUS.search(text)
    # Gemini CLI passes the provider's status on as the code.
    status = int(named[1]) if named else error.code
    return Outcome(
        "failed", problem(classify_response(status, text) if status >= 400 else "agent_failed", text)
    )


def classify_stop(stop_reason: str, title: str) -> Outcome:
    if stop_reason == "cancelled":
        return Outcome("interrupted", problem("turn_interrupted", f"{title} ended it."))
    if stop_reason in _BY_STOP_REASON:
        code, sentence = _BY_STOP_REASON[stop_reason]
        return Outcome("failed", problem(code, sentence.format(title)))
    return Outcome("failed", problem("agent_failed", f"{title} ended the turn as {stop_reason[:100]!r}."))
