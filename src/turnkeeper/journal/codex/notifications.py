"""What Codex's notifications say about a turn."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.formatting import shorten
from turnkeeper.journal.codex import frames as f
from turnkeeper.journal.codex.faults import classify
from turnkeeper.journal.codex.tools import read_tool_call
from turnkeeper.journal.codex.usage_limits import LimitsUpdated, add_reset_time, on_limits_updated
from turnkeeper.journal.reducer import questions
from turnkeeper.journal.reducer.decisions import begin_unrequested_turn
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import MAX_COMMAND_KEPT, Message, Outcome, RunningCommand, RunningTurn
from turnkeeper.redaction import error_excerpt

P = TypeVar("P")
Handler = Callable[[Reduction, P], None]

# How many Codex turns are remembered, to attribute what arrives after their end.
REMEMBERED_TURNS = 32

# A disposable copy, which the user would look for in vain.
_OUR_CONFIG = re.compile(r"(?<!\S)\S*/homes/[0-9a-f]{32}/codex/config\.toml")

_SANDBOX_ENDED = Outcome(
    "failed",
    problem(
        "sandbox_unavailable",
        "The session's sandbox ended during the turn, so no further command could run.",
        hint="Send the turn again: the next one gets a new sandbox.",
    ),
)

_HANDLERS: dict[str, tuple[Callable[[Raw], Any], Handler[Any]]] = {}


def on_notification(r: Reduction, method: str, params: Raw) -> None:
    if event_type := f.DELTA_EVENTS.get(method):
        delta = f.decode_delta(params)
        if delta.delta:
            r.report_delta(event_type, delta)
    elif method in _HANDLERS:
        decode, handle = _HANDLERS[method]
        handle(r, decode(params))
    elif method.startswith(("item/", "hook/")):
        r.touch(method)


def on_decoded(r: Reduction, method: str, params: f.Scoped) -> None:
    """Handle a notification that was made, not read, and so needs no decoding."""
    _HANDLERS[method][1](r, params)


def _on(params: type[P], *methods: str) -> Callable[[Handler[P]], Handler[P]]:
    def register(handler: Handler[P]) -> Handler[P]:
        _HANDLERS.update(dict.fromkeys(methods, (msgspec.json.Decoder(params).decode, handler)))
        return handler

    return register


@_on(f.TurnChanged, "turn/started")
def _turn_started(r: Reduction, started: f.TurnChanged) -> None:
    codex = r.state.agent
    codex_id = started.turn.id
    codex.thread_id = codex.thread_id or started.thread_id
    if agent := r.agent(started):
        codex.subagents[agent] = codex_id
        r.report(started, p.AgentStarted())
    elif codex_id not in codex.turn_ids:
        turn = r.state.turn or begin_unrequested_turn(r, codex_id)
        # Codex may follow one turn with another at once, for input that came at its very end.
        turn.codex_id = codex_id
        turn.outcome = None
        r.touch("turn.started")
    if r.state.turn:
        codex.turn_ids.setdefault(codex_id, r.state.turn.id)
        if len(codex.turn_ids) > REMEMBERED_TURNS:
            del codex.turn_ids[next(iter(codex.turn_ids))]


@_on(f.TurnChanged, "turn/completed")
def _turn_completed(r: Reduction, completed: f.TurnChanged) -> None:
    completed.turn_id = completed.turn.id
    if agent := r.agent(completed):
        r.state.agent.subagents.pop(agent, None)
        r.report(completed, p.AgentEnded(completed.turn.status))
    elif turn := r.running(completed):
        record_outcome(r, turn, completed.turn)


def record_outcome(r: Reduction, turn: RunningTurn, told: f.CodexTurn) -> None:
    """Record that Codex is done with the turn. Whatever is not plainly a success is a failure."""
    if turn.outcome:
        return
    fault = classify(told.error, compacting=turn.compacting) if told.error else turn.fault
    if r.state.agent.sandbox_ended:
        turn.outcome = turn.stop or _SANDBOX_ENDED
    elif told.status == "completed" and (turn.message or not fault):
        turn.outcome = Outcome("completed")
    elif told.status == "interrupted":
        turn.outcome = turn.stop or Outcome("interrupted", problem("turn_interrupted", "Codex ended it."))
    else:
        unknown = problem("codex_failed", f"Codex ended the turn as {told.status!r}, with no reason.")
        turn.outcome = Outcome("failed", add_reset_time(r, turn, fault) if fault else unknown)
    r.touch("turn.completed")


@_on(f.ErrorReported, "error")
def _error(r: Reduction, reported: f.ErrorReported) -> None:
    turn = r.own(reported)
    fault = classify(reported.error, compacting=bool(turn and turn.compacting))
    if reported.will_retry:
        if turn:
            r.abandon_message(turn, "retry")
        r.report(reported, p.Retrying(fault.code, message=fault.detail))
    elif turn:
        turn.fault = fault
    else:
        r.report(reported, p.Notice(fault.code, message=fault.detail))


@_on(f.ItemChanged, "item/started")
def _item_started(r: Reduction, started: f.ItemChanged) -> None:
    item = started.item
    own = r.own(started)
    r.touch(f"{item.type} started")
    if tool := read_tool_call(item, p.ToolStarted):
        if turn := r.running(started):
            turn.tools[item.id] = tool.kind
        if tool.command:
            command = shorten(tool.command, MAX_COMMAND_KEPT)
            r.state.agent.commands[item.id] = RunningCommand(command, r.turn_id(started))
        if tool.changes:
            r.state.agent.patches[item.id] = [dict(change) for change in tool.changes]
        r.report(started, tool)
    elif own and item.type == "agentMessage":
        own.open_message = item.id
    elif own and item.type == "contextCompaction":
        own.compacting = True


@_on(f.ItemChanged, "item/completed")
def _item_completed(r: Reduction, completed: f.ItemChanged) -> None:
    item = completed.item
    own = r.own(completed)
    r.touch(f"{item.type} completed")
    if tool := read_tool_call(item, p.ToolCompleted):
        if turn := r.running(completed):
            turn.tools.pop(item.id, None)
        codex = r.state.agent
        codex.patches.pop(item.id, None)
        running = codex.commands.pop(item.id, None)
        # Codex gives -1 for a command that it has lost, and between turns does not tell the model.
        if running and tool.exit_code == -1 and not r.state.turn:
            r.tell(running.describe_loss())
        for call_id, call in list(codex.their_calls.items()):
            if call.params.get("callId") == item.id:
                r.withdraw(call_id, "Codex withdrew the request")
        r.report(completed, tool)
    elif item.type == "agentMessage":
        if own:
            _on_message(r, own, item)
        r.report(completed, p.MessageCompleted(item.id, item.text))
    elif item.type == "reasoning" and isinstance(item.summary, list) and item.summary:
        text = "\n\n".join(map(str, item.summary))
        r.report(completed, p.ReasoningCompleted(item.id, text))
    elif item.type == "contextCompaction":
        if own:
            own.compacting = False
        if turn := r.running(completed):
            turn.compacted = True
        r.report(completed, p.Notice("compacted", message="The thread was compacted."))
    elif own and item.type == "userMessage":
        _message_taken_in(r, own, item)


def _message_taken_in(r: Reduction, turn: RunningTurn, item: f.Item) -> None:
    r.note_thread_written()
    turn.prompted = turn.prompted or item.client_id == turn.message_id
    steer_id = item.client_id or ""
    if turn.steers.pop(steer_id, None):
        r.abandon_message(turn, "steer")
        r.emit(turn.id, p.SteerApplied(steer_id))


def _on_message(r: Reduction, turn: RunningTurn, item: f.Item) -> None:
    if turn.message and turn.message.phase == "partial_answer":
        turn.answer_parts.append(turn.message.text)
    turn.open_message = None
    turn.message = Message(item.id, item.text, item.phase)
    if item.questions:
        questions.on_asked(r, turn, item.id, item.questions)


@_on(f.UsageUpdated, "thread/tokenUsage/updated")
def _usage(r: Reduction, updated: f.UsageUpdated) -> None:
    counts = updated.token_usage
    totals = r.state.agent.token_totals
    thread = updated.thread_id or ""
    repeated = totals.get(thread) == counts.total.total_tokens
    totals[thread] = counts.total.total_tokens
    turn = r.running(updated)
    # Codex repeats its last count on resuming, and around a compaction.
    if repeated or not (r.agent(updated) or (turn and turn.codex_id)):
        return
    spent = counts.last.usage()
    r.state.usage += spent
    if turn:
        turn.usage += spent
    r.report(updated, counts.to_payload())


_on(LimitsUpdated, "account/rateLimits/updated")(on_limits_updated)


@_on(f.DiffUpdated, "turn/diff/updated")
def _diff(r: Reduction, updated: f.DiffUpdated) -> None:
    r.report(updated, p.DiffUpdated(updated.diff))


@_on(f.PlanUpdated, "turn/plan/updated")
def _plan(r: Reduction, updated: f.PlanUpdated) -> None:
    r.report(updated, p.PlanUpdated(updated.explanation, updated.plan))


@_on(f.TerminalInput, "item/commandExecution/terminalInteraction")
def _terminal_input(r: Reduction, typed: f.TerminalInput) -> None:
    r.report(typed, p.ToolInput(typed.item_id, typed.stdin))


@_on(f.RequestResolved, "serverRequest/resolved")
def _request_resolved(r: Reduction, resolved: f.RequestResolved) -> None:
    for call_id, call in list(r.state.agent.their_calls.items()):
        if call.rpc_id == resolved.request_id:
            r.withdraw(call_id, "Codex withdrew the request")


@_on(f.Warned, "warning", "configWarning", "deprecationNotice")
def _warning(r: Reduction, warned: f.Warned) -> None:
    if message := error_excerpt(_OUR_CONFIG.sub("your Codex config.toml", warned.text)):
        r.report(warned, p.Notice("codex_warning", message=message))


@_on(f.Scoped, "thread/environment/disconnected")
def _sandbox_ended(r: Reduction, _: f.Scoped) -> None:
    """Stop the turn. Codex would carry on, with every command failing, and call it completed."""
    r.state.agent.sandbox_ended = True
    turn = r.state.turn
    if turn and turn.sent and not (turn.stop or turn.outcome):
        turn.stop = _SANDBOX_ENDED
        turn.stop_requested_at = r.now


@_on(f.McpStatus, "mcpServer/startupStatus/updated")
def _mcp_status(r: Reduction, server: f.McpStatus) -> None:
    r.state.agent.has_mcp_servers = True
    if server.status == "failed":
        message = error_excerpt(f"The MCP server {server.name} did not start: {server.error}")
        r.report(server, p.Notice("mcp_failed", message=message))
