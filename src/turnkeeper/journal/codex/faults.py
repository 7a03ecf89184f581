"""Codex's account of a failed turn, as a catalogue error."""

import re

from turnkeeper.api.errors import Problem, problem
from turnkeeper.journal.codex.frames import TurnError
from turnkeeper.journal.provider_faults import classify_status
from turnkeeper.redaction import error_excerpt

_BY_KIND = {
    "contextWindowExceeded": "context_full",
    "sessionBudgetExceeded": "token_budget_exceeded",
    "usageLimitExceeded": "provider_quota_exceeded",
    "apiKeySpendLimitExceeded": "provider_quota_exceeded",
    "projectSpendLimitExceeded": "provider_quota_exceeded",
    "organizationSpendLimitExceeded": "provider_quota_exceeded",
    "rateLimitExceeded": "provider_rate_limited",
    "serverOverloaded": "provider_overloaded",
    "flexUnavailable": "provider_overloaded",
    "policyCapacityUnavailable": "provider_overloaded",
    "internalServerError": "provider_error",
    "unauthorized": "provider_unauthorized",
    "badRequest": "provider_rejected",
    "modelNotFound": "provider_rejected",
    "cyberPolicy": "provider_policy_refused",
    "bioPolicy": "provider_policy_refused",
    "misalignmentPolicyViolation": "provider_policy_refused",
    "inferenceHookDenied": "provider_policy_refused",
    "tooManyDenials": "too_many_denials",
    "activeTurnNotSteerable": "session_busy",
    "threadRollbackFailed": "thread_lost",
    "sandboxError": "sandbox_unavailable",
    "httpConnectionFailed": "provider_unreachable",
    "responseStreamConnectionFailed": "provider_unreachable",
    "responseStreamDisconnected": "provider_stream_failed",
    "responseTooManyFailedAttempts": "provider_error",
}
# Codex calls all of these `other`, so only the message tells them apart.
_BY_MESSAGE = [
    (re.compile(r"exceed_context_size|context_length_exceeded|context (size|length|window)"), "context_full"),
    (re.compile(r"error sending request|[Cc]onnection (failed|refused)"), "provider_unreachable"),
    (re.compile(r"stream (disconnected|closed)|idle timeout"), "provider_stream_failed"),
    (re.compile(r"Missing environment variable"), "not_logged_in"),
    (re.compile(r'^\s*\{.*"(error|message|detail)"', re.DOTALL), "provider_rejected"),
]


def _code(error: TurnError, text: str) -> str:
    kind = error.codex_error_info
    status = None
    if isinstance(kind, dict) and kind:
        kind, fields = next(iter(kind.items()))
        status = fields.get("httpStatusCode") if isinstance(fields, dict) else None
    if isinstance(status, int) and status >= 400:
        return classify_status(status)
    if isinstance(kind, str) and kind in _BY_KIND:
        return _BY_KIND[kind]
    return next((code for pattern, code in _BY_MESSAGE if pattern.search(text)), "codex_failed")


def classify(error: TurnError, *, compacting: bool = False) -> Problem:
    text = error_excerpt(" ".join(filter(None, (error.message, error.additional_details))))
    code = _code(error, text)
    if compacting and code in ("context_full", "provider_rejected", "provider_policy_refused"):
        code = "thread_stuck"
    return problem(code, text or "Codex gave no reason.")
