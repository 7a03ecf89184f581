"""Accepting turns, and the ways in which a caller controls them."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from turnkeeper.api.errors import TurnkeeperError, problem
from turnkeeper.api.events import queued_turn
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import (
    Approval,
    NewSteer,
    NewTurn,
    Review,
    Steer,
    Turn,
    TurnKind,
    Verdict,
    text_of,
)
from turnkeeper.formatting import format_answer
from turnkeeper.ids import new_id, new_trace_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.choice import choose_runner, describe_agent, refuse_forbidden
from turnkeeper.runtime.budgets import check_owner_quota
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.idempotency import find_earlier_result, make_key
from turnkeeper.runtime.leases import require_open, require_quiet
from turnkeeper.runtime.schemas import check_schema, find_mismatch
from turnkeeper.runtime.secrets import Sealed, mask_options
from turnkeeper.sessions.codex_defaults import narrow_to_profile
from turnkeeper.sessions.validation import change_options, check_input, invalid
from turnkeeper.store.idempotency import Repeated
from turnkeeper.store.queries import StoredSession

MAX_QUEUED = 1000


async def submit(
    rt: Runtime,
    session: StoredSession,
    request: NewTurn,
    *,
    key: str | None = None,
    trace_id: str | None = None,
    kind: TurnKind = "prompt",
    review: Review | None = None,
    answered: d.Answered | None = None,
) -> Turn:
    """Queue a turn.

    Once this returns, the turn is on disk. With `if_busy: steer` it may be the running turn.


    `answered` settles a question of the model's in the same commit.
    """
    check_input(request.input)
    if request.output_schema is not None:
        check_schema(request.output_schema)
    # The same request may come again from another shell, and with or without `--detach`.
    essence = replace(request, options={**request.options, "shell": None}, on_limit="fail")
    repeat = make_key(session.id, key, (essence, kind, review))
    current = await rt.secret_store.options(session)
    try:
        request = replace(request, options=narrow_to_profile(current, request.options, session.workspace))
        options = change_options(current, request.options, rt.settings)
        choice = await choose_runner(
            rt.placement, rt.settings, session.id, Path(session.workspace), options, request, kind
        )
    except TurnkeeperError:
        if first := await find_earlier_result(rt, repeat):
            return await rt.queries.turn(session.id, first.turn_id or "")
        raise

    changes = {**request.options, "shell": options.shell} if "shell" in request.options else request.options
    whole = replace(request, options=changes, trace_id=request.trace_id or trace_id or new_trace_id())
    redactor = rt.secret_store.redactor(current, options)
    turn_id = new_id("turn")
    public = redactor.value(replace(whole, options=mask_options(changes)))
    sealed = Sealed()
    sealed_as = sealed.add(whole, public, key=turn_id)
    accepted = redactor.value(
        d.TurnAccepted(turn_id, public, choice.runner, kind, review, choice.routed, sealed=bool(sealed_as))
    )
    traits = traits_of(choice.runner.name)
    spent = await check_owner_quota(rt.database, session.owner) if traits.spends_tokens else None

    # A steer is only words. One that asks for anything else waits for a turn of its own.
    plain = NewTurn(
        input=request.input, if_busy="steer", on_failure=request.on_failure, runner=request.runner
    )
    only_words = replace(request, options={}, trace_id=None, on_limit="fail") == plain
    may_steer = only_words and traits.takes_steers and replace(options, shell=current.shell) == current

    def decide(state: State) -> list[Record]:
        require_open(state)
        if spent:
            raise TurnkeeperError(spent)
        if may_steer and _takes_steers(state):
            return [
                to_record(d.SteerAccepted(turn_id, public.input, otherwise=accepted, sealed_as=sealed_as))
            ]
        if request.if_busy == "reject":
            require_quiet(state)
        if len(state.queue) >= MAX_QUEUED:
            raise TurnkeeperError.of("queue_full", f"{MAX_QUEUED} turns are queued already.")
        return [to_record(accepted)]

    def decide_with_answer(state: State) -> list[Record]:
        if answered is None:
            return decide(state)
        find_pending_approval(state, answered.approval_id)
        return [to_record(answered), *decide(state)]

    try:
        *_, event = (await rt.secret_store.append(session.id, decide_with_answer, sealed, once=repeat)).events
    except Repeated as repeated:
        return await rt.queries.turn(session.id, repeated.turn_id or "")
    await rt.placement.ensure_hosted(session.id)
    if event.type == "turn.queued":
        return queued_turn(event)
    return await rt.queries.turn(session.id, event.turn_id or "")


async def start_review(
    rt: Runtime, session: StoredSession, review: Review, *, key: str | None = None
) -> Turn:
    targets = {name: value for name, value in msgspec.structs.asdict(review).items() if value}
    if len(targets) > 1:
        raise invalid(f"A review has one target, not {' and '.join(targets)}.")
    label = next((f"{name}: {value}" for name, value in targets.items()), "the uncommitted changes")
    return await submit(rt, session, NewTurn(input=f"Review {label}"), key=key, kind="review", review=review)


async def start_compaction(rt: Runtime, session: StoredSession, *, key: str | None = None) -> Turn:
    if session.options.agent == CODEX and not session.state.turns and session.state.thread_id is None:
        raise invalid("The session has no conversation to compact.")
    return await submit(rt, session, NewTurn(input="Compact the thread"), key=key, kind="compact")


async def steer(rt: Runtime, session: StoredSession, new: NewSteer, *, key: str | None = None) -> Steer:
    check_input(new.input)
    repeat = make_key(f"{session.id}/steers", key, new)
    # A repeated request must answer with the same id.
    steer_id = f"steer_{repeat.fingerprint}" if repeat else new_id("steer")
    whole = NewTurn(input=new.input)
    options = await rt.secret_store.options(session)
    refuse_forbidden(rt.settings, options, text_of(new.input))
    public = rt.secret_store.redactor(options).value(whole)
    sealed = Sealed()
    if options.agent == CODEX:
        accepted = d.SteerAccepted(steer_id, public.input, sealed_as=sealed.add(whole, public))
    else:
        # The agent may not take it. Then it becomes a turn, whose request is sealed under its id.
        sealed_as = sealed.add(whole, public, key=steer_id)
        request = replace(public, trace_id=new_trace_id())
        turn = d.TurnAccepted(steer_id, request, describe_agent(rt.settings, options), sealed=bool(sealed_as))
        accepted = d.SteerAccepted(steer_id, public.input, turn, sealed_as)

    def decide(state: State) -> list[Record]:
        _require_running(state)
        if state.turn and len(state.turn.steers) >= MAX_QUEUED:
            raise TurnkeeperError.of("queue_full", f"{MAX_QUEUED} steers are waiting already.")
        return [to_record(accepted)]

    try:
        turn_id = (await rt.secret_store.append(session.id, decide, sealed, once=repeat)).events[0].turn_id
    except Repeated as repeated:
        turn_id = repeated.turn_id
    return Steer(steer_id, turn_id or "")


async def interrupt(rt: Runtime, session: StoredSession) -> Turn:
    """Stop the running turn, or the one that is about to run."""
    turn_id = session.state.current_turn_id
    if turn_id is None:
        raise TurnkeeperError.of("no_running_turn", "There is nothing to interrupt.")
    return await cancel(rt, session, turn_id, even_if_running=True)


async def cancel(rt: Runtime, session: StoredSession, turn_id: str, *, even_if_running: bool = False) -> Turn:
    await rt.queries.turn(session.id, turn_id)

    def decide(state: State) -> list[Record]:
        if any(turn.id == turn_id for turn in state.queue):
            error = problem("turn_cancelled", "The turn was cancelled before it started.")
            return [to_record(d.TurnEnded(turn_id, "interrupted", error))]
        if not even_if_running:
            raise TurnkeeperError.of("turn_not_queued", f"Turn {turn_id} has started or ended.")
        return [
            to_record(d.StopRequested(turn_id, "interrupted", problem("turn_interrupted", "On request.")))
        ]

    await rt.secret_store.append(session.id, decide)
    return await rt.queries.turn(session.id, turn_id)


async def release(rt: Runtime, session: StoredSession, turn_id: str | None = None) -> list[Turn]:
    """Let one held turn run, or all of them."""

    def decide(state: State) -> list[Record]:
        require_open(state)
        held = [turn.id for turn in state.queue if turn.held and turn_id in (None, turn.id)]
        if turn_id and not held:
            raise TurnkeeperError.of("turn_not_queued", f"Turn {turn_id} is not held.")
        return [to_record(d.TurnsReleased(held))] if held else []

    events = (await rt.journal.append(session.id, decide)).events
    await rt.placement.ensure_hosted(session.id)
    return [await rt.queries.turn(session.id, event.turn_id or "") for event in events]


async def answer(rt: Runtime, session: StoredSession, approval_id: str, verdict: Verdict) -> Approval:
    approval = find_pending_approval(session.state, approval_id)
    if verdict.decision == "approve":
        await _check_answers(approval, verdict)
    public = rt.secret_store.redactor(await rt.secret_store.options(session)).value(verdict)
    private = {question.get("id") for question in approval.questions if question.get("isSecret")}
    public = replace(
        public, answers={key: text for key, text in public.answers.items() if key not in private}
    )
    if approval.id in session.state.questions and verdict.decision == "approve":
        # Codex does not wait on this question, so the answer steers the running turn, or starts one.
        request = NewTurn(
            input=format_answer(approval, verdict.answers), if_busy="steer", runner=session.options.agent
        )
        await submit(rt, session, request, answered=d.Answered(approval.id, public))
        return approval
    sealed = Sealed()
    sealed_as = sealed.add(verdict, public)

    def decide(state: State) -> list[Record]:
        return [
            to_record(d.Answered(find_pending_approval(state, approval_id).id, public, sealed_as=sealed_as))
        ]

    await rt.secret_store.append(session.id, decide, sealed)
    return approval


async def _check_answers(approval: Approval, verdict: Verdict) -> None:
    missing = [
        str(question.get("id"))
        for question in approval.questions
        if question.get("id") not in verdict.answers
    ]
    if missing:
        raise invalid(f"`answers` lacks an answer to {', '.join(missing)}; `turnkeeper answer` gives one.")
    if approval.schema and (reason := await find_mismatch(verdict.answers, approval.schema)):
        raise invalid(f"`answers` does not fit what was asked for: {reason}")
    if verdict.scope == "session" and (approval.questions or verdict.answers):
        raise invalid("An answer cannot be given for the rest of the session.")


def find_pending_approval(state: State, approval_id: str) -> Approval:
    for approval in state.pending_approvals:
        if approval.id == approval_id:
            return approval
    raise TurnkeeperError.of("approval_not_found", f"{approval_id!r} is unknown or has been answered.")


def _takes_steers(state: State) -> bool:
    turn = state.turn
    if turn is None or turn.outcome or turn.stop:
        return False
    return traits_of(turn.runner).takes_steers and turn.queued.kind == "prompt"


def _require_running(state: State) -> None:
    if state.turn is None or not traits_of(state.turn.runner).takes_steers:
        raise TurnkeeperError.of("no_running_turn", "There is nothing to steer.")
