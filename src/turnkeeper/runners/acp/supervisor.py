"""Starts a session's ACP agent and opens its conversation, or catches up with one that is adopted."""

import asyncio

from turnkeeper import __version__
from turnkeeper.agents.launch import AgentLaunch
from turnkeeper.agents.process import connect_agent, is_guarded, start_agent
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.codex.advice import describe_withheld
from turnkeeper.codex.home import Home
from turnkeeper.codex.spares import start_in_thread
from turnkeeper.journal import decisions as d
from turnkeeper.journal.acp import frames as f
from turnkeeper.journal.records import to_record
from turnkeeper.process.tracking import Process
from turnkeeper.runners.acp.connection import AcpConnection
from turnkeeper.runners.acp.metering import count_usage
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.agent.notices import say_once
from turnkeeper.runners.agent.supervisor import AgentSupervisor, describe_process
from turnkeeper.runners.agent.turn import replace_thread
from turnkeeper.store.commits import SpoolCursor

# With no `fs` or `terminal`, the agent reads files and runs commands itself, inside its sandbox.
# The extension only makes Claude Code report a command's output as it is, with the exit code.
_CAPABILITIES = {"_meta": {"terminal_output": True}}


class AcpSupervisor(AgentSupervisor[AcpConnection]):
    async def ensure_started(self, launch: AgentLaunch) -> AcpConnection:
        """Return an agent that was started as `launch` says, with the session's conversation open."""
        if self.connection and self.fits(launch.fingerprint) and is_guarded(self.connection.home, launch):
            return self.connection
        await self.stop("The session's settings changed.")
        try:
            connection = await self._start(launch)
            version = await self._initialize(connection)
            await asyncio.to_thread(connect_agent, connection.home)
            thread_id = await self._open_conversation(connection, launch)
            if mode := launch.agent.mode:
                # Otherwise a repository's settings could choose one that never asks.
                await connection.call("session/set_mode", sessionId=thread_id, modeId=mode)
            await connection.record(d.ThreadOpened(thread_id, launch.model, version))
            await _report_omissions(connection, launch)
        except StoreError:
            raise
        except TurnkeeperError as error:
            await self.stop(error.problem.detail)
            raise
        return connection

    async def _start(self, launch: AgentLaunch) -> AcpConnection:
        agent = launch.agent
        home, process = await start_in_thread(
            lambda: start_agent(self._settings.homes, launch), lambda started: started[0]
        )
        recorded = describe_process(home, process, launch.fingerprint)
        started = d.AcpStarted(recorded, agent.name, agent.title, agent.abilities.metered)
        connection = await self._take_charge(home, process, [to_record(started)])
        connection.limits = launch.limits
        connection.sandbox = launch.sandbox
        return connection

    async def _initialize(self, connection: AcpConnection) -> str | None:
        """Learn what the agent can do, and return its version."""
        result = await connection.call_for(
            f.InitializeResult,
            "initialize",
            protocolVersion=f.VERSION,
            clientCapabilities=_CAPABILITIES,
            clientInfo={"name": "turnkeeper", "version": __version__},
        )
        if result.protocol_version != f.VERSION:
            detail = f"{connection.title} speaks ACP {result.protocol_version}, not {f.VERSION}."
            raise TurnkeeperError.of("agent_unsupported", detail, hint="Use another version of it.")
        connection.capabilities = result.agent_capabilities
        return result.agent_info.version if result.agent_info else None

    async def _open_conversation(self, connection: AcpConnection, launch: AgentLaunch) -> str:
        """Return the id of the session's conversation, resumed or else new.

        A fork resumes too, since it has its own copy of the agent's files.
        """
        if thread_id := self.writer.state.thread_id:
            obstacle = await _resume(connection, launch, thread_id)
            if obstacle is None:
                return thread_id
            await connection.flush()
            await replace_thread(self.writer, obstacle)
        created = await connection.call_for(f.NewSessionResult, "session/new", **launch.session_params)
        return created.session_id

    def _connect(self, home: Home, process: Process | None, cursor: SpoolCursor) -> AcpConnection:
        return AcpConnection(self.writer, home, process, cursor, self._settings.request_timeout)

    async def _catch_up(self, connection: AcpConnection) -> None:
        try:
            await connection.discard_torn_frame()
            # The reducer reads the reply. An agent may give none before its turn is done.
            await connection.send(connection.build_request(f.BARRIER, {}), d.Adopted())
        except StoreError:
            raise
        except TurnkeeperError as error:
            await self.stop(error.problem.detail)

    async def _salvage(self, connection: AcpConnection) -> None:
        await count_usage(connection)


async def _resume(connection: AcpConnection, launch: AgentLaunch, thread_id: str) -> str | None:
    """Open an earlier conversation, or return why that cannot be done."""
    capabilities = connection.capabilities or f.Capabilities()
    can_resume = capabilities.session_capabilities.resume is not None
    if not (launch.agent.abilities.keeps_conversation and (can_resume or capabilities.load_session)):
        return f"{connection.title} cannot resume a conversation."
    try:
        method = "session/resume" if can_resume else "session/load"
        await connection.call(method, sessionId=thread_id, **launch.session_params)
    except Refused as refusal:
        return f"{connection.title} could not resume the conversation ({refusal.problem.detail})."
    return None


async def _report_omissions(connection: AcpConnection, launch: AgentLaunch) -> None:
    options = connection.writer.options
    ignored = list(launch.ignored)
    if options.actions:
        ignored.append(f"{connection.title} cannot call actions itself. Messages and the API still can.")
    if options.text_fallback:
        ignored.append(f"`text_fallback` stands in only for Codex, and not for {connection.title}.")
    await say_once(connection, "config_not_obeyed", ignored)
    if launch.withheld:
        message = f"{describe_withheld(launch.withheld)} Pass one with `--secret NAME`."
        await say_once(connection, "variables_withheld", [message])
