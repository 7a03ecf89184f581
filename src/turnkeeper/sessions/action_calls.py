"""A program's way to declared actions. Its call does not queue behind the session's turns."""

from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from turnkeeper.actions.environment import find_missing_variables, read_variables
from turnkeeper.actions.library import find, load_granted_actions
from turnkeeper.actions.parameters import build_json_schema, check_size
from turnkeeper.api import payloads as p
from turnkeeper.api.actions import ActionCall, ActionInfo, ActionRecord
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event
from turnkeeper.api.options import Options
from turnkeeper.ids import new_id
from turnkeeper.journal.decisions import ActionRequested
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.idempotency import make_key
from turnkeeper.runtime.leases import require_open
from turnkeeper.runtime.reading import follow
from turnkeeper.settings import Settings
from turnkeeper.store.idempotency import Repeated
from turnkeeper.store.queries import StoredSession

MAX_PENDING = 64


def list_actions(settings: Settings, options: Options) -> list[ActionInfo]:
    return [
        ActionInfo(
            name=action.name,
            description=action.declared.description,
            parameters=build_json_schema(action.declared.parameters),
            method=action.declared.method,
            route=action.declared.route,
            changes=action.declared.changes,
            needs_approval=action.declared.needs_approval,
            patterns=action.declared.patterns,
            missing_variables=find_missing_variables(
                action.service, read_variables(settings, action.service, options.shell)
            ),
        )
        for action in load_granted_actions(settings, options.actions)
    ]


async def call_action(
    rt: Runtime, session: StoredSession, name: str, parameters: dict[str, Any], key: str | None, trace_id: str
) -> ActionRecord:
    """Call an action, and wait for its outcome.

    Raises unless it succeeded. With the same key, the first call's outcome is given again.
    """
    check_size(parameters)
    repeat = make_key(f"{session.id}/actions", key, (name, parameters))
    call_id = f"act_{repeat.fingerprint}" if repeat else new_id("act")
    options = await rt.secret_store.options(session)
    # A call that is not granted is journaled too, and the host refuses it.
    with suppress(TurnkeeperError):
        name = find(load_granted_actions(rt.settings, options.actions), name).name
    call = ActionCall(id=call_id, action=name, parameters=parameters, via="api", trace_id=trace_id)
    requested = rt.secret_store.redactor(options).value(ActionRequested(call))

    def decide(state: State) -> list[Record]:
        require_open(state)
        if len(state.actions) >= MAX_PENDING:
            raise TurnkeeperError.of("queue_full", f"{MAX_PENDING} action calls are under way already.")
        return [to_record(requested)]

    try:
        after = (await rt.journal.append(session.id, decide, once=repeat)).state.seq
    except Repeated:
        after = session.state.inherited
    await rt.placement.ensure_hosted(session.id)
    record = await _wait_for_outcome(rt, session.id, call_id, after)
    if error := record.error:
        shown = msgspec.to_builtins(replace(record, error=None))
        raise TurnkeeperError(replace(error, context={**error.context, "call": shown}))
    return record


async def _wait_for_outcome(rt: Runtime, session_id: str, call_id: str, after: int) -> ActionRecord:
    mark = call_id.encode()
    async with aclosing(follow(rt, session_id, after)) as batches:
        async for batch in batches:
            for event in (msgspec.json.decode(line, type=Event) for _, line in batch if mark in line):
                if isinstance(ended := event.payload, p.ActionCompleted) and ended.id == call_id:
                    return msgspec.convert(event.data, ActionRecord)
    hint = "Repeat the request with the same Idempotency-Key, or look for its `action.completed` event."
    detail = f"The server is leaving, and the call {call_id} may have been sent."
    raise TurnkeeperError.of("server_unreachable", detail, hint=hint, call_id=call_id)
