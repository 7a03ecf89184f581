"""A bounded account of a session, from its journal alone, for a model that has not seen it.

It never has tool output, and its source is redacted already.
"""

from collections import Counter, deque
from collections.abc import AsyncIterable
from dataclasses import dataclass

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.options import Options
from turnkeeper.formatting import shorten

RECENT_TURNS = 8
MAX_TEXT = 1500
MAX_FILES = 60
MAX_BACKGROUND = 32_000


@dataclass
class _Exchange:
    asked: str
    status: str
    reply: str | None


def _short(text: str) -> str:
    return shorten(text, MAX_TEXT)


def fit_background(text: str) -> str:
    """Bound what a new session inherits. Its start has the goal, and its end the latest work."""
    half = MAX_BACKGROUND // 2
    return text if len(text) <= MAX_BACKGROUND else f"{shorten(text, half)}\n{text[-half:]}"


async def build_digest(events: AsyncIterable[Event], options: Options) -> str:
    goal = None
    background = None
    open_turns: dict[str | None, str] = {}
    recent: deque[_Exchange] = deque(maxlen=RECENT_TURNS)
    tools: Counter[str] = Counter()
    files: dict[str, None] = {}
    async for event in events:
        if not event.type.startswith(("turn.", "tool.completed", "files.", "notice", "handoff.")):
            continue
        match payload := event.payload:
            case p.Notice(background=str(text)) | p.HandoffResumed(background=str(text)):
                background = text
            case p.TurnQueued():
                open_turns[event.turn_id] = _short(payload.input or "")
                goal = goal or open_turns[event.turn_id]
            case p.TurnEnded():
                recent.append(_Exchange(open_turns.pop(event.turn_id, ""), payload.status, payload.reply))
            case p.ToolCompleted():
                tools[payload.title if payload.kind in ("mcp", "function") else payload.kind] += 1
                if payload.status == "completed":
                    files.update(dict.fromkeys(change["path"] for change in payload.changes))
            case p.FilesChanged():
                files.update(dict.fromkeys(payload.paths))
    lines = ["Before this session:", background, "", "In this session:"] if background else []
    lines += [f"The first request: {goal or 'unknown'}", "", "The latest turns, oldest first:"]
    for exchange in recent:
        lines.append(f"- Asked ({exchange.status}): {exchange.asked}")
        if exchange.reply:
            lines.append(f"  Answered: {_short(exchange.reply)}")
    used = ", ".join(f"{name} ({count})" for name, count in tools.most_common(20))
    lines += [
        "",
        f"Tools used: {used or 'none'}",
        f"Skills given: {_short(', '.join(skill.name for skill in options.skills)) or 'none'}",
        f"Files changed: {_short(', '.join(list(files)[-MAX_FILES:])) or 'none recorded'}",
    ]
    return "\n".join(lines)
