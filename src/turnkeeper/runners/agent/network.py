"""Turns the hosts that the gateway asks about into approvals, and gives it the answers.

Each step can be repeated after a crash: a request keeps its id, and stays journaled until it is answered.
"""

import time

from msgspec.structs import replace

from turnkeeper.api.sessions import Approval
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import HOST_REQUEST, AgentCall, State
from turnkeeper.runners.agent.approval_policy import automatic_answer, deny_if_overdue, standing_answer
from turnkeeper.runners.agent.connection import AgentConnection
from turnkeeper.sandbox.gateway.channel import HostRequest, NetworkRules
from turnkeeper.sandbox.gateway.control import revive_gateway
from turnkeeper.settings import Settings

_POLL_SECONDS = 0.1


async def answer_hosts(connection: AgentConnection, settings: Settings) -> None:
    """Serve the gateway's requests. It is cheap enough to call at every poll."""
    if time.monotonic() - connection.hosts_polled_at < _POLL_SECONDS:
        return
    connection.hosts_polled_at = time.monotonic()
    revive_gateway(connection.home.sandbox)
    state = connection.writer.state
    await _serve(connection, settings, None if state.turn or state.agent.subagents else "No turn is running.")


async def settle_hosts(connection: AgentConnection, settings: Settings) -> None:
    """Report and deny the hosts that still wait as a turn ends. Its answers end with it."""
    await _serve(connection, settings, "The turn ended.")
    connection.home.sandbox.channel.forget_answers()


def renew_rules(connection: AgentConnection, rules: NetworkRules | None) -> None:
    """Apply the session's options and grants to the gateway, before a turn."""
    channel = connection.home.sandbox.channel
    if rules:
        channel.write_rules(rules.allowing(connection.writer.state.granted_hosts))
        channel.forget_answers()


async def _serve(connection: AgentConnection, settings: Settings, refusal: str | None) -> None:
    """With a `refusal`, nobody is asked, and it is the reason for denying."""
    writer = connection.writer
    channel = connection.home.sandbox.channel
    requests = channel.list_open_requests()
    known = {call.rpc_id for call in _list_calls(writer.state)}
    if new := [request for request in requests if request.id not in known]:
        await connection.record(*(d.HostRequested(item.id, _describe(item, writer.state)) for item in new))
    calls = _list_calls(writer.state)
    if decisions := [found for call in calls if (found := _decide(connection, settings, call, refusal))]:
        await connection.record(*decisions)
    answered = [(call.rpc_id, call.verdict) for call in _list_calls(writer.state) if call.verdict]
    if not answered:
        return
    # In the rules, a grant also holds while no server runs.
    if rules := channel.read_rules():
        channel.write_rules(rules.allowing(writer.state.granted_hosts))
    for request_id, verdict in answered:
        channel.answer(str(request_id), allowed=verdict.decision == "approve")
    await connection.record(d.HostsAnswered([str(request_id) for request_id, _ in answered]))


def _list_calls(state: State) -> list[AgentCall]:
    return [call for call in state.agent.their_calls.values() if call.method == HOST_REQUEST]


def _decide(
    connection: AgentConnection, settings: Settings, call: AgentCall, refusal: str | None
) -> d.Decision | None:
    writer = connection.writer
    approval = call.approval
    if approval is None or call.verdict:
        return None
    if not call.asked and (standing := standing_answer(approval, writer.options, writer.state.granted)):
        return standing
    if refusal:
        return automatic_answer(approval, "deny", "policy", refusal)
    if call.asked:
        return deny_if_overdue(writer, settings, approval, call.received_at)
    return d.PersonAsked(approval.id)


def _describe(request: HostRequest, state: State) -> Approval:
    approval = Approval(
        id=f"ap_{request.id}",
        session_id=state.session_id,
        turn_id=state.turn.id if state.turn else None,
        kind="network",
        summary=f"Connect to {request.authority}",
        host=request.authority,
    )
    if request.resolved_from:
        return replace(approval, reason=f"{request.resolved_from} leads to this private address.")
    return approval
