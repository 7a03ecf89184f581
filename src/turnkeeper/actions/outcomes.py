"""Tells a call's outcomes apart. In doubt, a change is `unknown` and a read is `unavailable`."""

from codecs import BOM_UTF8
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from turnkeeper.actions.declaration import AnswerFields
from turnkeeper.actions.request import Exchange, Request
from turnkeeper.actions.templates import to_text
from turnkeeper.api.actions import ActionCall, ActionOutcome, ActionRecord, Dispatch
from turnkeeper.api.errors import UNREADABLE, Problem, problem
from turnkeeper.api.nesting import MAX_VALUE_DEPTH, is_too_deep
from turnkeeper.redaction import Redactor, error_excerpt

_ABSENT: Any = object()
_OUTCOMES: dict[str, ActionOutcome] = {
    "action_refused": "refused",
    "action_unavailable": "unavailable",
    "action_not_configured": "not_configured",
    "action_outcome_unknown": "unknown",
}
# By these a server says that it did not take the request on.
_TRY_LATER = (408, 429, 503)
# A common way to answer a change that has been made.
_SEE_ELSEWHERE = (302, 303)


def make_record(
    call: ActionCall, error: Problem | None, dispatch: Dispatch | None = None, **answer: Any
) -> ActionRecord:
    return ActionRecord(
        **asdict(call) | (asdict(dispatch) if dispatch else {}),
        **answer,
        outcome=_OUTCOMES.get(error.code, "rejected") if error else "succeeded",
        error=error and replace(error, trace_id=call.trace_id),
    )


def describe_uncertain_outcome(call: ActionCall, dispatch: Dispatch, reason: str) -> Problem:
    if dispatch.changes:
        detail = f"{call.action} was sent, but {reason}. It may or may not have taken effect."
        return problem("action_outcome_unknown", detail, idempotency_key=call.id)
    return problem("action_unavailable", f"{call.action} was sent, but {reason}.")


def judge(call: ActionCall, request: Request, exchange: Exchange) -> ActionRecord:
    """Turn an exchange with the service into the call's record."""
    fields = request.action.answer
    document = _parse_body(request, exchange)
    error = _find_error(call, request, exchange, document)
    evidence = {name: _look_up(document, path) for name, path in fields.evidence.items()}
    warning = _look_up(document, fields.warning)
    return make_record(
        call,
        error,
        request.dispatch,
        http_status=exchange.status,
        result=None if error else _present(_look_up(document, fields.result or "")),
        evidence={name: value for name, value in evidence.items() if _present(value) is not None},
        warning=None if warning in ("", [], {}) else _present(warning),
    )


def _parse_body(request: Request, exchange: Exchange) -> Any:
    """Return the answer's JSON, or its plain text.

    Any other page is more likely a proxy's than the service's.
    """
    body = Redactor(request.private).line((exchange.body or b"").removeprefix(BOM_UTF8))
    try:
        document = msgspec.json.decode(body)
    except UNREADABLE:
        return body.decode(errors="replace").strip() if body and exchange.plain_text else _ABSENT
    return _ABSENT if is_too_deep(document, MAX_VALUE_DEPTH) else document


def _look_up(document: Any, path: str | None) -> Any:
    if path is None:
        return _ABSENT
    for key in path.split(".") if path else ():
        if isinstance(document, list) and key.isdecimal() and int(key) < len(document):
            document = document[int(key)]
        else:
            document = document.get(key, _ABSENT) if isinstance(document, dict) else _ABSENT
    return document


def _present(value: Any) -> Any:
    return None if value is _ABSENT else value


def _is_same(found: Any, expected: Any) -> bool:
    # To `==`, false is 0.
    return bool(found == expected) and isinstance(found, bool) == isinstance(expected, bool)


def _read_code(fields: AnswerFields, document: Any) -> Any:
    code = _present(_look_up(document, fields.code))
    return None if code == "" else code


def _is_refusal(fields: AnswerFields, document: Any) -> bool:
    if not fields.success:
        return _read_code(fields, document) is not None
    found = ((_look_up(document, path), expected) for path, expected in fields.success.items())
    return any(value is not _ABSENT and not _is_same(value, expected) for value, expected in found)


def _find_error(call: ActionCall, request: Request, exchange: Exchange, document: Any) -> Problem | None:
    fields = request.action.answer
    status = exchange.status
    dispatch = request.dispatch
    if not exchange.sent:
        detail = f"{call.action} was not sent to {request.action.service.base_url_env}: {exchange.fault}."
        return problem("action_unavailable", detail)
    if status is None:
        return describe_uncertain_outcome(call, dispatch, exchange.fault)
    code = _read_code(fields, document)
    message = _present(_look_up(document, fields.message))
    if code is None and message is None and _present(document) is not None:
        # An answer of a shape that was not declared may still say why.
        message = error_excerpt(to_text(document))
    said = "".join(f": {error_excerpt(to_text(part))}" for part in (code, message) if part is not None)
    theirs = {"service_code": code, "service_message": message, "http_status": status}
    if status in _TRY_LATER:
        return problem("action_unavailable", f"{call.action} got HTTP {status}{said}", **theirs)
    if 300 <= status < 400:
        if dispatch.changes and status in _SEE_ELSEWHERE:
            return describe_uncertain_outcome(
                call, dispatch, f"the answer is a redirect ({status}), which is not followed"
            )
        said = ": a redirect, which is not followed"
    if status >= 500 and code is None:
        return describe_uncertain_outcome(
            call, dispatch, f"the answer has no code of the service's own (HTTP {status}{said})"
        )
    if status >= 300 or _is_refusal(fields, document):
        return problem("action_refused", f"{call.action} got HTTP {status}{said}", **theirs)
    if exchange.body is None:
        return describe_uncertain_outcome(call, dispatch, exchange.fault)
    if status == HTTPStatus.NO_CONTENT:
        return None
    if exchange.body and document is _ABSENT:
        return describe_uncertain_outcome(call, dispatch, "the answer cannot be read as JSON")
    for path in filter(None, (*(fields.success or ()), fields.result)):
        if _look_up(document, path) is _ABSENT:
            return describe_uncertain_outcome(call, dispatch, f"the answer has no `{path}`")
    return None
