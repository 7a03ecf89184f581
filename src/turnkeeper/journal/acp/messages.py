"""Joins an agent's chunks into messages and thoughts. One is complete when something else begins."""

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.journal.acp.frames import MESSAGE_CHUNK, Update
from turnkeeper.journal.acp.state import OpenText
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import Message

_BROKE_OFF = problem("provider_stream_failed", "The model's answer broke off or was blocked at every try.")


def on_chunk(r: Reduction, update: Update) -> None:
    if not update.text:
        return
    is_message = update.session_update == MESSAGE_CHUNK
    delta = p.MessageDelta if is_message else p.ReasoningDelta
    r.touch(delta.event_type)
    if agent := update.agent:
        r.emit(r.sent_turn_id, delta(update.message_id or agent, update.text), agent)
        return
    acp = r.acp
    if update.meta and update.meta.retry:
        _take_back_attempt(r)
    if acp.text and (acp.text.kind, acp.text.message_id) != (update.session_update, update.message_id):
        complete_text(r)
    if acp.text is None:
        acp.text = OpenText(f"item_{r.state.records}", update.session_update, update.message_id)
    acp.text.text += update.text
    r.emit(r.sent_turn_id, delta(acp.text.item_id, update.text))


def complete_text(r: Reduction) -> None:
    """Report the open message or thought as complete."""
    text = r.acp.text
    r.acp.text = None
    if text is None:
        return
    if text.kind != MESSAGE_CHUNK:
        r.emit(r.sent_turn_id, p.ReasoningCompleted(text.item_id, text.text))
        return
    r.emit(r.sent_turn_id, p.MessageCompleted(text.item_id, text.text))
    if turn := r.sent_turn:
        turn.message = Message(text.item_id, text.text)
        turn.open_message = text.item_id


def _take_back_attempt(r: Reduction) -> None:
    """Abandon what the model said in a call that is being made again."""
    complete_text(r)
    if turn := r.sent_turn:
        # Once it has no tries left, Gemini CLI says `end_turn` all the same.
        turn.fault = _BROKE_OFF
        if turn.open_message:
            r.abandon_message(turn, "retry")
            turn.message = None


def note_call_finished(r: Reduction) -> None:
    """Record that a model call gave a whole answer, which makes up for those that broke off."""
    if turn := r.sent_turn:
        turn.fault = None
