"""The connection to Temporal, and the one request that we make of it."""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cluster.workflow import SHARED_QUEUE, Plan, SessionWorkflow, grace_period
from turnkeeper.settings import Settings

RPC_SECONDS = 3
# The SDK reports a failed connection as a plain RuntimeError.
FAULTS = (RPCError, RuntimeError)


async def connect(settings: Settings, *, lazy: bool = False) -> Client:
    """Connect to Temporal.

    The namespace, TLS and an API key come from Temporal's own `TEMPORAL_*` variables.
    """
    config = ClientConfig.load_client_connect_config(disable_file=True)
    config["target_host"] = settings.temporal or ""
    return await Client.connect(**config, lazy=lazy)


async def wake(client: Client, plan: Plan) -> None:
    """Start the session's workflow if none runs. A sleeping session's is also told not to end yet."""
    try:
        # A lazy client's first connection has no time limit of its own.
        async with asyncio.timeout(RPC_SECONDS):
            await client.start_workflow(
                SessionWorkflow.run,
                plan,
                id=plan.session_id,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_queue=SHARED_QUEUE,
                # A frozen worker's open poll can take a step of the workflow too.
                task_timeout=grace_period(plan.failover_after),
                start_signal=SessionWorkflow.wake.__name__ if plan.asleep else None,
                rpc_timeout=timedelta(seconds=RPC_SECONDS),
            )
    except (*FAULTS, TimeoutError) as error:
        raise TurnkeeperError.of("server_unreachable", f"Temporal: {error!r}") from error
