"""Turns what a caller asked for into the parameters of Codex's requests."""

from typing import Any

from turnkeeper.api.sessions import Input, Review, TextPart, parts_of
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import RunningTurn

CONTINUATION = (
    "A usage limit cut your work short, and has now reset. Carry on with the request above from where you "
    "stopped, and do not repeat what is done. Commands that were running have ended, and files may have "
    "been edited meanwhile, so look before you rely on them."
)


def to_codex_input(input: Input) -> list[dict[str, str]]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image", "url": part.url}
        for part in parts_of(input)
    ]


def build_turn_request(accepted: d.TurnAccepted, turn: RunningTurn) -> tuple[str, dict[str, Any]]:
    """Return the method that starts a turn and its parameters, apart from the thread's id."""
    if accepted.kind == "compact":
        return "thread/compact/start", {}
    if accepted.review:
        return "review/start", {"target": _review_target(accepted.review)}
    return "turn/start", {
        "input": to_codex_input(CONTINUATION if turn.prompted else accepted.request.input),
        "clientUserMessageId": turn.message_id,
        "outputSchema": accepted.request.output_schema,
    }


def _review_target(review: Review) -> dict[str, str]:
    if review.base:
        return {"type": "baseBranch", "branch": review.base}
    if review.commit:
        return {"type": "commit", "sha": review.commit}
    if review.instructions:
        return {"type": "custom", "instructions": review.instructions}
    return {"type": "uncommittedChanges"}
