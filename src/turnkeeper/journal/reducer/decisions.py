"""What our own decisions do to a session."""

import hashlib
from typing import assert_never

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import NewTurn, Runner, Usage, count_images, text_of
from turnkeeper.journal import decisions as d
from turnkeeper.journal.acp.state import AcpState
from turnkeeper.journal.codex.approvals import grant_key
from turnkeeper.journal.reducer import actions, limits, questions
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import (
    BY_SANDBOX,
    HOST_REQUEST,
    AgentCall,
    Connection,
    Message,
    Outcome,
    PendingSteer,
    QueuedTurn,
    RunningTurn,
    State,
)
from turnkeeper.redaction import REDACTED

MAX_SAID = 256
_FAILURES = ("failed", "timed_out", "lost")


def on_decision(r: Reduction, decision: d.Decision) -> None:
    state = r.state
    turn = r.state.turn
    match decision:
        case d.Configured():
            _configure(r, decision)
        case d.TurnAccepted():
            _accept(r, decision)
        case d.QueueHeld():
            _hold_queue(r, None)
        case d.TurnsReleased(turn_ids):
            for queued in state.queue:
                if queued.held and queued.id in turn_ids:
                    queued.held = False
                    r.emit(queued.id, p.TurnReleased())
        case d.TurnStarted():
            _start(r, decision)
        case d.FellBack(turn_id, runner):
            if turn and turn.id == turn_id:
                turn.runner = runner.name
                r.emit(turn.id, p.TurnFellBack(runner))
        case d.TurnFound(turn_id, input):
            if turn is None:
                begin_unrequested_turn(r, turn_id, input)
        case d.StopRequested(turn_id, status, error):
            if turn and turn.id == turn_id and turn.stop is None:
                turn.stop = Outcome(status, error)
                turn.stop_requested_at = r.now
        case d.TurnBlocked():
            _block(r, decision)
        case d.FailureDismissed(turn_id):
            if state.failed_turn == turn_id:
                state.failed_turn = None
        case d.LimitReached():
            limits.on_reached(r, decision)
        case d.LimitReset():
            limits.on_reset(r, decision)
        case d.LoginChanged(login):
            state.login = login
            state.plan = None
        case d.TurnEnded():
            _end(r, decision)
        case d.UsageFound(agent, usage):
            if turn:
                turn.found_usage += usage
                r.spend(usage, agent)
        case d.Metered():
            _count_metered(r, decision)
        case d.SteerAccepted(steer_id, input, otherwise, sealed_as):
            if turn:
                turn.steers[steer_id] = PendingSteer(input, state.records, otherwise, sealed_as=sealed_as)
                r.emit(turn.id, p.SteerAccepted(steer_id, text_of(input), count_images(input)))
        case d.SteerDeclined(steer_id, reason):
            if turn:
                decline_steer(r, turn, steer_id, reason)
        case d.PersonAsked(approval_id):
            if call := state.agent.their_calls.get(approval_id):
                r.announce(call, needs_person=True)
            elif question := state.questions.get(approval_id):
                questions.announce(r, question, needs_person=True)
        case d.Answered(approval_id, verdict, reason) if approval_id in state.questions:
            questions.on_answered(r, state.questions[approval_id], verdict, reason)
        case d.Answered(approval_id, verdict, reason, sealed_as):
            call = state.agent.their_calls.get(approval_id)
            if call and call.approval and call.verdict is None:
                if verdict.by == BY_SANDBOX and not call.asked:
                    call.verdict = verdict
                    call.sealed_as = None
                r.resolve(call, verdict, reason, sealed_as)
                if state.agent.acp and turn and verdict.decision == "deny" and verdict.reason:
                    # ACP's answer carries no text.
                    told = (
                        f"The user denied your request ({call.approval.summary}), and said: {verdict.reason}"
                    )
                    turn.steers[f"steer_{approval_id}"] = PendingSteer(told, state.records, sealed_as=None)
                    r.emit(turn.id, p.SteerAccepted(f"steer_{approval_id}", told))
                if verdict.decision == "approve" and verdict.scope == "session":
                    state.granted.append(grant_key(call.approval))
                    # A name that held a secret is no host any more.
                    if call.approval.host and REDACTED not in call.approval.host:
                        state.granted_hosts.append(call.approval.host)
        case d.HostRequested(request_id, approval):
            asking = AgentCall(request_id, HOST_REQUEST, {}, r.now, approval.turn_id, approval)
            state.agent.their_calls.setdefault(approval.id, asking)
        case d.HostsAnswered(request_ids):
            calls = state.agent.their_calls.items()
            state.agent.their_calls = {key: call for key, call in calls if call.rpc_id not in request_ids}
        case d.ActionRequested():
            actions.on_requested(r, decision)
        case d.ActionHeld():
            actions.on_held(r, decision)
        case d.ActionSent():
            actions.on_sent(r, decision)
        case d.ActionEnded():
            actions.on_ended(r, decision)
        case d.CodexStarted(process):
            state.agent = Connection(process)
        case d.AcpStarted(process, name, title, is_metered):
            state.agent = Connection(process, acp=AcpState(name, title, is_metered))
        case d.ThreadOpened(thread_id, model, version, instructions):
            state.agent.thread_id = thread_id
            state.instructions = instructions
            r.emit(turn.id if turn else None, p.SessionWoke(thread_id, model, version))
        case d.Adopted():
            _forget_unsent(r)
        case d.AgentStopped(reason):
            if turn and turn.sent:
                turn.agent_gone = reason
            for call_id in list(state.agent.their_calls):
                r.withdraw(call_id, f"{state.agent.title} stopped")
            state.agent = Connection()
            state.sleep_requested = False
            _forget_unused_options(state)
        case d.ThreadChanged(thread_id, fork):
            state.thread_id = thread_id
            state.fork = fork
        case d.Told(count):
            state.agent.told = count
        case d.SleepRequested():
            state.sleep_requested = state.agent.process is not None
        case d.KeptAwake():
            # A turn's own idle limit is about Codex.
            if turn is None and state.agent.process:
                r.touch("exec")
        case d.Reserved():
            state.reserved = decision
        case d.Closed():
            state.closed = True
            questions.withdraw(r, list(state.questions.values()), "The session was closed")
        case d.Inherited():
            state.agent = Connection()
            state.granted = []
            state.login = None
            state.plan = None
            state.granted_hosts = []
            state.reserved = None
            state.blocked = None
            state.failed_turn = None
            state.closed = state.sleep_requested = False
            state.actions = {}
            state.inherited = state.seq
            state.options_key = state.former_key = state.superseded = None
            state.questions = {}
            r.touch("inherited")
        case d.Noted(type, data, turn_id, tell, once):
            r.append(type, turn_id, data)
            if once:
                state.said = [*state.said[-MAX_SAID:], once]
            r.tell(tell)
        case _:
            assert_never(decision)


def begin_unrequested_turn(r: Reduction, turn_id: str, input: str = "") -> RunningTurn:
    """Record a turn that Codex began by itself, or that another client asked for."""
    runner = Runner("codex", keeps_thread=True, has_tools=True, can_write=True)
    queued = _accept(r, d.TurnAccepted(turn_id, NewTurn(input=input), runner))
    queued.record = 0
    turn = _run(r, queued, runner)
    turn.sent = True
    return turn


def drop_steer(r: Reduction, turn: RunningTurn, steer_id: str, reason: str) -> None:
    if steer := turn.steers.pop(steer_id, None):
        instead = None if r.state.closed or steer.in_doubt else steer.otherwise
        r.emit(turn.id, p.SteerDropped(steer_id, reason, queued=instead is not None))
        if instead:
            _accept(r, instead).record = steer.record


def decline_steer(r: Reduction, turn: RunningTurn, steer_id: str, reason: str) -> None:
    """Queue a steer that the agent did not take. One that is no prompt goes with the next as a note."""
    if (steer := turn.steers.get(steer_id)) and steer.otherwise is None:
        r.tell(text_of(steer.input))
    drop_steer(r, turn, steer_id, reason)


def _count_metered(r: Reduction, metered: d.Metered) -> None:
    acp = r.state.agent.acp
    if acp is None:
        return
    if (spent := metered.usage - acp.metered).total_tokens > 0:
        r.spend(spent, context_window=acp.context_window)
    # Once for each prompt.
    if metered.estimated > acp.estimated == acp.estimated_before:
        message = "A model call broke off before its provider counted it, so its tokens are an estimate."
        r.emit(r.sent_turn_id, p.Notice("usage_partial", message=message))
    acp.metered = metered.usage
    acp.calls = metered.calls
    acp.estimated = metered.estimated


def _configure(r: Reduction, configured: d.Configured) -> None:
    state = r.state
    if state.superseded is None and (state.turn or state.agent.process):
        state.superseded = state.latest_options
    state.configured = state.records
    state.options_key = configured.sealed_as
    state.former_key = configured.former_sealed_as
    state.expires_after = configured.options.expires_after
    state.used_at = r.now


def _forget_unused_options(state: State) -> None:
    if state.turn is None and state.agent.process is None:
        state.superseded = None


def _hold_queue(r: Reduction, behind: str | None) -> None:
    for queued in r.state.queue:
        if queued.holds and not queued.held:
            queued.held = True
            r.emit(queued.id, p.TurnHeld(behind))


def _accept(r: Reduction, accepted: d.TurnAccepted) -> QueuedTurn:
    state = r.state
    request = accepted.request
    state.turns += 1
    state.failed_turn = None
    queued = QueuedTurn(
        accepted.turn_id,
        state.turns,
        accepted.kind,
        request.trace_id,
        record=state.records,
        seq=state.seq + 1,
        holds=request.on_failure == "hold",
        sealed=accepted.sealed,
    )
    state.queue.append(queued)
    payload = p.TurnQueued(
        number=queued.number,
        kind=queued.kind,
        input=text_of(request.input),
        images=count_images(request.input),
        trace_id=queued.trace_id,
        runner=accepted.runner,
    )
    r.emit(queued.id, payload)
    return queued


def _block(r: Reduction, blocked: d.TurnBlocked) -> None:
    """Note what a turn waits for. It is told once, however often that changes as others take their turns."""
    earlier = r.state.blocked
    r.state.blocked = blocked
    if earlier is None or earlier.turn_id != blocked.turn_id:
        r.emit(blocked.turn_id, p.Notice("waiting", message=f"Waiting for {blocked.blocker.waits_for}."))


def _start(r: Reduction, started: d.TurnStarted) -> None:
    queued = r.state.next_turn
    if r.state.turn is None and queued and queued.id == started.turn_id and not r.state.reservation(r.now):
        r.state.superseded = None
        if r.state.reserved:
            r.state.reserved = msgspec.structs.replace(r.state.reserved, ended=True)
        if queued.kind == "prompt":
            earlier = [question for question in r.state.questions.values() if question.seq < queued.seq]
            questions.withdraw(r, earlier, "A later prompt took the place of an answer")
        _run(r, queued, started.runner)


def _run(r: Reduction, queued: QueuedTurn, runner: Runner) -> RunningTurn:
    r.state.queue.remove(queued)
    r.state.blocked = None
    r.state.failed_turn = None
    r.state.turn = turn = RunningTurn(queued, r.now, runner.name)
    r.emit(turn.id, p.TurnStarted(queued.number, runner))
    r.touch("turn.started")
    return turn


def _end(r: Reduction, ended: d.TurnEnded) -> None:
    state = r.state
    turn = r.state.turn
    if turn is None or turn.id != ended.turn_id:
        if queued := next((queued for queued in state.queue if queued.id == ended.turn_id), None):
            state.queue.remove(queued)
            _emit_ending(r, ended, queued, None, Usage())
        return
    agent = "Codex" if turn.runner == CODEX else "the agent"
    for steer_id in list(turn.steers):
        drop_steer(r, turn, steer_id, f"The turn ended before {agent} took it in.")
    for call_id, call in list(state.agent.their_calls.items()):
        # A sub-agent can outlive a turn that completed, and still wants its answer.
        if ended.status != "completed" or not (call.approval and call.approval.agent):
            r.withdraw(call_id, "The turn ended")
    unwanted = [
        question
        for question in state.questions.values()
        if question.approval.turn_id == turn.id and not (question.asked and ended.status == "completed")
    ]
    questions.withdraw(r, unwanted, "The turn ended")
    r.tell(ended.tell)
    if ended.usage:
        turn.usage += ended.usage
        state.usage += ended.usage
    state.turn = None
    state.failed_turn = turn.id if ended.status in _FAILURES else None
    state.used_at = r.now
    _forget_unused_options(state)
    r.touch("turn.ended")
    _emit_ending(r, limits.advise_resending(turn, ended), turn.queued, turn.message, turn.usage)
    if ended.status != "completed":
        _hold_queue(r, turn.id)


def _emit_ending(
    r: Reduction, ended: d.TurnEnded, turn: QueuedTurn, message: Message | None, usage: Usage
) -> None:
    reply = final_message = None
    if ended.status == "completed":
        reply = ended.reply if ended.reply is not None else message.text if message else ""
        if message:
            digest = hashlib.sha256(message.text.encode()).hexdigest()
            final_message = p.FinalMessage(message.item_id, digest)
    error = ended.error and msgspec.structs.replace(ended.error, trace_id=turn.trace_id)
    payload = p.TurnEnded(
        status=ended.status,
        reply=reply,
        final_message=final_message,
        output=ended.output,
        partial=ended.partial,
        error=error,
        usage=usage,
        trace_id=turn.trace_id,
    )
    r.emit(turn.id, payload)


def _forget_unsent(r: Reduction) -> None:
    agent = r.state.agent
    turn = r.state.turn
    for call in agent.our_calls.values():
        if turn and call.starts(turn) and turn.codex_id is None:
            turn.sent = False
        elif turn and call.subject in turn.steers:
            turn.steers[call.subject].sent = False
    agent.our_calls.clear()
    # These get no reply, or a late one, and repeating them is harmless.
    for theirs in agent.their_calls.values():
        theirs.sent = False
    if turn:
        turn.interrupt_sent = False
        turn.stop_requested_at = r.now
