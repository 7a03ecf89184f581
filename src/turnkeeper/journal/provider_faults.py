"""A model provider's refusal, as a code of the catalogue."""

import re

_BY_STATUS = {
    401: "provider_unauthorized",
    403: "provider_unauthorized",
    408: "provider_error",
    429: "provider_rate_limited",
    503: "provider_overloaded",
}
# Anthropic's own.
_OVERLOADED = 529
_TOO_LONG = re.compile(
    r"prompt is too long|exceeds the maximum number of tokens|context[ _](length|window)", re.I
)


def classify_status(status: int) -> str:
    return _BY_STATUS.get(status, "provider_error" if status >= 500 else "provider_rejected")


def classify_response(status: int, message: str) -> str:
    """Classify a refusal that no agent has interpreted."""
    if status == _OVERLOADED:
        return "provider_overloaded"
    code = classify_status(status)
    return "context_full" if code == "provider_rejected" and _TOO_LONG.search(message) else code
