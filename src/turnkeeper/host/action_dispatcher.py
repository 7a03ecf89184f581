"""Makes a session's calls to declared actions, whichever way they came in.

Each call is a task beside the host, which goes on reading Codex and honouring interrupts. `ActionSent`
is journaled first, under the host's epoch. So a change that is marked as sent, and that this host did
not send, was in flight when its own host died: it is `unknown`, and is never sent again.
"""

import asyncio
import contextlib
import logging
import time

from turnkeeper.actions.environment import read_variables
from turnkeeper.actions.library import find, load_granted_actions
from turnkeeper.actions.outcomes import describe_uncertain_outcome, judge, make_record
from turnkeeper.actions.request import Request, prepare, send
from turnkeeper.api.actions import ActionCall, ActionRecord, format_call
from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import Problem, TurnkeeperError, problem
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import PendingAction, State
from turnkeeper.runtime.context import Storage
from turnkeeper.store import tokens
from turnkeeper.store.commits import Commit, Decide, Fenced
from turnkeeper.store.queries import StoredSession

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5


def _require_right(owner: Caller | None, action: str) -> None:
    if not (owner and owner.may_use(action)):
        fault = f"does not list {action}" if owner else "has been revoked"
        hint = "An admin can see to that with `turnkeeper token`."
        raise TurnkeeperError.of("action_not_granted", f"The token that owns the session {fault}.", hint=hint)


def _awaits_verdict(state: State, pending: PendingAction) -> bool:
    waiting = state.tool_call_for(pending)
    return bool(waiting and waiting.approval and not waiting.verdict)


def _objection(state: State, pending: PendingAction) -> Problem | None:
    """Return why a call must not be sent after all, or None."""
    call = pending.call
    turn = state.turn
    waiting = state.tool_call_for(pending)
    if waiting and waiting.verdict and waiting.verdict.decision == "deny":
        detail = f"{call.action} was denied by {waiting.verdict.by}. {waiting.verdict.reason or ''}"
        return problem("action_denied", detail.strip())
    in_turn = turn if turn and turn.id == call.turn_id else None
    caller_left = {"api": False, "codex": waiting is None, "message": in_turn is None}[call.via]
    if state.closed or caller_left or (in_turn and in_turn.stop):
        return problem("action_cancelled", f"{call.action} was not sent: its turn or session had ended.")
    return None


class ActionDispatcher:
    """Sends one session's pending action calls, under its host's epoch."""

    def __init__(self, storage: Storage, session: StoredSession, epoch: int) -> None:
        self._storage = storage
        self._session = session
        self._epoch = epoch
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def dispatch(self, state: State) -> None:
        """Start the calls that are due. A fault of the store, or a lost epoch, is raised to the host."""
        for call_id in [call_id for call_id, task in self._tasks.items() if task.done()]:
            self._tasks.pop(call_id).result()
        for call_id, pending in state.actions.items():
            if call_id not in self._tasks and not _awaits_verdict(state, pending):
                task = self._tasks[call_id] = asyncio.create_task(self._attempt(pending))
                task.add_done_callback(lambda _: self._storage.journal.changes.poke(self._session.id))

    async def close(self) -> None:
        """Cancel the calls, after a short wait for answers that would otherwise become unknown."""
        deadline = time.monotonic() + self._storage.settings.interrupt_timeout
        tasks = self._tasks.values()
        while not all(task.done() for task in tasks) and (left := deadline - time.monotonic()) > 0:
            # A server that is leaving cancels its hosts again and again.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait(tasks, timeout=left)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _attempt(self, pending: PendingAction) -> None:
        try:
            await self._advance(pending)
        except (Fenced, TurnkeeperError):
            raise
        except Exception as error:
            # Left pending, a call that fails so would fail every later host too.
            log.exception("an action call failed", extra={"session_id": self._session.id})
            call = pending.call
            reason = f"Turnkeeper failed on the call ({type(error).__name__})"
            sent = (await self._storage.journal.state(self._session.id)).actions.get(call.id, pending).sent
            fault = (
                describe_uncertain_outcome(call, sent, reason)
                if sent
                else problem("internal_error", f"{reason}.")
            )
            await self._end(make_record(call, fault, sent))

    async def _advance(self, pending: PendingAction) -> None:
        storage = self._storage
        call = pending.call
        if pending.sent and pending.sent.changes:
            error = describe_uncertain_outcome(
                call, pending.sent, "Turnkeeper stopped before the answer was recorded"
            )
            await self._end(make_record(call, error, pending.sent))
            return
        # Not the turn's options: a grant that is taken back counts at once.
        options = await storage.secret_store.options(await storage.queries.session(self._session.id))
        owner = await tokens.find_by_name(storage.database, self._session.owner)
        redactor = storage.secret_store.redactor(options)
        try:
            action = find(load_granted_actions(storage.settings, options.actions), call.action)
            _require_right(owner, action.name)
            request = prepare(action, call, read_variables(storage.settings, action.service, options.shell))
        except TurnkeeperError as refusal:
            await self._end(make_record(call, refusal.problem))
            return
        if await self._try_mark_sent(call, request):
            record = judge(call, request, await send(request))
            await self._end(redactor.value(record))

    async def _try_mark_sent(self, call: ActionCall, request: Request) -> bool:
        """Journal whether the call is sent. Under the session's lock, so that no interrupt races it."""
        declared = request.action.declared

        def decide(state: State) -> list[Record]:
            pending = state.actions.get(call.id)
            if pending is None or (pending.sent and pending.sent.changes):
                return []
            if objection := _objection(state, pending):
                return [to_record(d.ActionEnded(make_record(call, objection, request.dispatch)))]
            waiting = state.tool_call_for(pending)
            if waiting and declared.needs_approval and not waiting.verdict:
                summary = f"Call {format_call(call.action, request.dispatch.parameters)}"
                return [to_record(d.ActionHeld(call.id, summary, declared.description))]
            return [to_record(d.ActionSent(call.id, request.dispatch))]

        commit = await self._append(decide)
        return any(event.type == "action.started" for event in commit.events)

    async def _end(self, record: ActionRecord) -> None:
        """Journal a call's end. Only this task knows the answer, so it outwaits a fault of the store."""
        ended = [to_record(d.ActionEnded(record))]
        while True:
            try:
                await self._append(lambda _: ended)
                return
            except TurnkeeperError as error:
                if not error.problem.retryable:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def _append(self, decide: Decide) -> Commit:
        return await self._storage.journal.append(self._session.id, decide, epoch=self._epoch)
