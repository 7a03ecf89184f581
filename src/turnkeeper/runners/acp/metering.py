"""Journals what the gateway has counted of an agent's model calls, and gives it the budget."""

from turnkeeper.api.errors import Problem, problem
from turnkeeper.journal import decisions as d
from turnkeeper.journal.provider_faults import classify_response
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.acp.connection import AcpConnection
from turnkeeper.sandbox.gateway.meter import ModelFailure


async def count_usage(connection: AcpConnection) -> ModelFailure | None:
    """Journal the new model calls. Return how the latest since the prompt failed, if it did."""
    if not connection.state.is_metered:
        return None
    reading = connection.home.sandbox.meter.read()
    state = connection.state
    # A call that has only begun is not worth a commit, which would hold up its first token.
    has_changed = reading.usage != state.metered or (reading.failure and reading.calls != state.calls)
    if has_changed and reading.calls >= state.calls:
        await connection.record(d.Metered(reading.usage, reading.calls, reading.estimated))
    failure = reading.failure
    return failure if failure and failure.call > state.calls_before else None


def allow_tokens(connection: AcpConnection, tokens: int | None) -> None:
    """Have the gateway refuse model calls once so many more are spent, even while no server runs."""
    state = connection.state
    if state.is_metered:
        connection.home.sandbox.meter.set_ceiling(
            None if tokens is None else state.metered.total_tokens + tokens
        )


def describe_failure(failure: ModelFailure) -> Problem:
    if failure.broke_off:
        return problem("provider_stream_failed", failure.message)
    code = classify_response(failure.status, failure.message)
    detail = error_excerpt(f"The provider answered {failure.status}: {failure.message}")
    if code == "provider_unauthorized":
        return problem(code, detail, hint="Renew the key, and export it.")
    return problem(code, detail)
