"""What each agent's model asked for and was told, read from Codex's rollouts after the fact."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnkeeper.codex.rollouts import Line, list_rollout_names, make_line_decoder
from turnkeeper.evals.model.toolbox import Json

# Stands among the items where Codex sent the event with that id.
REPORTED = "item_completed"

_decode_line = make_line_decoder(Line[Json])


def extract_text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("encrypted_content", "") for part in content)
    return content or ""


@dataclass
class History:
    thread_id: str
    parent_id: str | None
    # Each turn's items, with None where one response of the model has ended.
    turns: list[list[Json | None]]

    @property
    def items(self) -> list[Json]:
        return [item for turn in self.turns for item in turn if item]

    def outputs(self) -> dict[str, str]:
        """Return the tools' outputs, by call id."""
        answered = (item for item in self.items if "call_id" in item and "output" in item)
        return {item["call_id"]: extract_text(item["output"]) for item in answered}


def read_history(lines: Iterable[bytes]) -> History | None:
    history = None
    inherited = 0
    for number, raw in enumerate(lines):
        if (line := _decode_line(raw)) is None:
            continue
        if history is None and line.type == "session_meta":
            history = History(line.payload["id"], line.payload.get("parent_thread_id"), [[]])
            # A sub-agent can begin with a copy of its parent's conversation.
            inherited = line.payload.get("subagent_history_start_ordinal") or 0
        elif history is None or (number if line.ordinal is None else line.ordinal) < inherited:
            continue
        elif line.type == "response_item":
            history.turns[-1].append(line.payload)
        elif line.payload.get("type") == REPORTED:
            item = line.payload["item"]
            history.turns[-1].append({"type": REPORTED, "id": item.get("client_id") or item.get("id")})
        elif line.payload.get("type") == "token_count":
            history.turns[-1].append(None)
        elif line.payload.get("type") == "task_started" and history.turns[-1]:
            history.turns.append([])
    return history


def read_histories(rollouts: Path) -> list[History]:
    """Read each agent's history, in the order in which their threads began."""
    histories = []
    for name in list_rollout_names(rollouts):
        with (rollouts / name).open("rb") as file:
            histories.append(read_history(file))
    # A thread's id is a UUID that begins with the time.
    return sorted(filter(None, histories), key=lambda history: history.thread_id)
