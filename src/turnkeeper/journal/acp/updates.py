"""What an agent's `session/update` notifications say about a turn."""

from turnkeeper.api import payloads as p
from turnkeeper.journal.acp.frames import CHUNKS, MESSAGE_CHUNK, Update
from turnkeeper.journal.acp.messages import note_call_finished, on_chunk
from turnkeeper.journal.acp.prompts import note_delivery
from turnkeeper.journal.acp.tools import on_tool_update
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.redaction import error_excerpt

# As Codex names it.
_PLAN_STATUSES = {"in_progress": "inProgress"}


def on_update(r: Reduction, update: Update) -> None:
    kind = update.session_update
    if kind in CHUNKS:
        note_delivery(r)
        on_chunk(r, update)
    elif kind == "tool_call":
        note_delivery(r)
        note_call_finished(r)
        on_tool_update(r, update)
    # Otherwise it adds to a call that has been reported as complete.
    elif kind == "tool_call_update" and update.tool_call_id in r.acp.tools:
        on_tool_update(r, update)
    elif kind == "plan":
        steps = [
            {"step": entry.content, "status": _PLAN_STATUSES.get(entry.status, entry.status)}
            for entry in update.entries
        ]
        r.emit(r.sent_turn_id, p.PlanUpdated(plan=steps), update.agent)
        r.touch("plan.updated")
    elif kind == "usage_update":
        r.acp.context_window = update.size
        if r.acp.text and r.acp.text.kind == MESSAGE_CHUNK:
            note_call_finished(r)
    elif kind == "notice":
        message = error_excerpt(": ".join(filter(None, (update.title, update.description))))
        r.emit(r.sent_turn_id, p.Notice("agent_warning", message=message))
