"""A turn or a steer, in the words of Codex's protocol."""

from pathlib import Path
from typing import Any

from turnkeeper.protocol import decisions as d
from turnkeeper.protocol.api import Input, Review, TextPart, parts_of
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.workspace.carry.status import commit_id
from turnkeeper.workspace.git import Repository


def codex_input(input: Input) -> list[dict[str, str]]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image", "url": part.url}
        for part in parts_of(input)
    ]


def opening(accepted: d.TurnAccepted) -> tuple[str, dict[str, Any]]:
    """The method and its parameters, apart from the thread's id."""
    if accepted.kind == "compact":
        return "thread/compact/start", {}
    if accepted.review:
        return "review/start", {"target": _review_target(accepted.review)}
    return "turn/start", {
        "input": codex_input(accepted.request.input),
        "clientUserMessageId": accepted.turn_id,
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


def require_revision(workspace: Path, revision: str) -> None:
    """Codex would review whatever the model made of it, and call that completed."""
    repository = Repository.find(workspace)
    if "\0" in revision or repository is None or commit_id(repository.git(), revision) is None:
        raise TurnkeeperError.of("invalid_request", f"{workspace} has no branch or commit {revision!r}.")
