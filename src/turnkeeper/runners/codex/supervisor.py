"""Starts a session's Codex, adopts it after a crash, and stops it."""

import asyncio
import contextlib
import re
from typing import Any

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.codex.advice import describe_withheld
from turnkeeper.codex.config_check import explain_refusal
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.renewal import renew_login_if_due
from turnkeeper.codex.rollouts import set_thread_tools
from turnkeeper.codex.rpc import INITIALIZE, INITIALIZE_ID, INITIALIZED
from turnkeeper.codex.skill_watch import read_skills_stamp
from turnkeeper.codex.spares import Spares
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import sent_record, to_record
from turnkeeper.process.tracking import Process
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.agent.supervisor import AgentSupervisor, describe_process
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runners.codex.omissions import report_setup, report_skills
from turnkeeper.runners.codex.rollout_recovery import recover_from_rollout
from turnkeeper.runners.codex.sandbox_check import start_sandbox
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sandbox.commands import plan_start_attempts
from turnkeeper.sandbox.gateway.control import connect_gateway
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor
from turnkeeper.workspace.executor import finish_in_thread

_NEEDS_SANDBOX = "it must run inside the sandbox, which the `codex` back end cannot do."


class Supervisor(AgentSupervisor[CodexConnection]):
    """Owns a session's Codex process, and the connection to it."""

    def __init__(self, writer: SessionWriter, settings: Settings, spares: Spares) -> None:
        super().__init__(writer, settings)
        self._spares = spares

    async def _catch_up(self, connection: CodexConnection) -> None:
        writer = self.writer
        try:
            # Before its output, which would blame a sandbox that died.
            await self.check_limits()
            await connection.discard_torn_frame()
            # Codex answers in order: what has no reply by the time that this has one never arrived.
            with contextlib.suppress(Refused):
                await connection.call("thread/read", threadId=writer.state.agent.thread_id)
        except StoreError:
            raise
        except TurnkeeperError as error:
            # It is still at work, and its turn can be followed through the rollout.
            if not (connection.write_failure and writer.state.turn and writer.turn.sent):
                await self.stop(error.problem.detail)
        else:
            await connection.record(d.Adopted())

    async def ensure_started(self, launch: Launch) -> CodexConnection:
        """Return a Codex that was started as `launch` says, with the session's thread open."""
        await asyncio.to_thread(renew_login_if_due, self._settings.homes, launch.program)
        if self.connection and self.fits(launch.fingerprint):
            self.connection.home.show_instructions(launch)
            if (stamp := read_skills_stamp(launch)) != self.connection.skills_stamp:
                self.connection.skills_stamp = stamp
                await _reload_skills(self.connection)
                await report_skills(self.connection, launch)
            return self.connection
        await self.stop("The session's settings changed.")
        for attempt in plan_start_attempts():
            with attempt:
                connection = await self._start_and_open(launch)
                break
        return connection

    async def _start_and_open(self, launch: Launch) -> CodexConnection:
        try:
            connection = await self._start(launch)
            version = await self._finish_handshake(connection, launch)
            async with start_sandbox(connection, launch, self._settings):
                if connection.home.skills:
                    await _reload_skills(connection)
                opened = await self._open_thread(connection, launch)
                await report_setup(connection, launch)
            await self._configure_thread(connection, launch, opened, version)
            # Otherwise a first command could beat a gateway that is still starting.
            await asyncio.to_thread(connect_gateway, connection.home.sandbox)
        except StoreError:
            raise
        except TurnkeeperError as error:
            await self.stop(error.problem.detail)
            raise _explain(error, launch) from error
        return connection

    async def _start(self, launch: Launch) -> CodexConnection:
        started = await self._spares.take(launch.program)
        recorded = describe_process(started.home, started.process, launch.fingerprint)
        records = [to_record(d.CodexStarted(recorded)), sent_record(INITIALIZE)]
        return await self._take_charge(started.home, started.process, records)

    def _connect(self, home: Home, process: Process | None, cursor: SpoolCursor) -> CodexConnection:
        return CodexConnection(self.writer, home, process, cursor, self._settings.request_timeout)

    async def _salvage(self, connection: CodexConnection) -> None:
        await recover_from_rollout(connection, self._settings)

    async def _finish_handshake(self, connection: CodexConnection, launch: Launch) -> str:
        """Finish the handshake, and return Codex's version."""
        greeting = await connection.wait_for_reply(INITIALIZE_ID, "initialize")
        if launch.sandbox.worktree:
            # This runs git, which would hold up every other session.
            await finish_in_thread(connection.home.configure_for_session, launch)
        else:
            connection.home.configure_for_session(launch)
        connection.launch = launch
        connection.limits = launch.limits
        connection.skills_stamp = read_skills_stamp(launch)
        connection.send_with_next(INITIALIZED)
        if key := launch.program.api_key:
            # Unlike `codex exec`, an app-server does not read the variable.
            await connection.call("account/login/start", type="apiKey", apiKey=key)
        # "turnkeeper/0.173.0 (Debian ...)"
        return str(greeting.get("userAgent")).partition("/")[2].partition(" ")[0]

    async def _open_thread(self, connection: CodexConnection, launch: Launch) -> Any:
        """Start, resume or fork the session's thread, as yet with no tools, and return Codex's answer."""
        state = self.writer.state
        if state.thread_id is None:
            return await connection.call("thread/start", dynamicTools=launch.tools, **launch.thread)
        await asyncio.to_thread(set_thread_tools, launch.rollouts, state.thread_id, launch.tools)
        params = {"threadId": state.thread_id, "excludeTurns": True, **launch.thread}
        try:
            return await connection.call("thread/fork" if state.fork else "thread/resume", **params)
        except Refused as refusal:
            # Codex will not resume a thread with another provider, but it will fork it.
            if "model provider" not in refusal.problem.detail:
                raise
            return await connection.call("thread/fork", **params)

    async def _configure_thread(
        self, connection: CodexConnection, launch: Launch, opened: Any, version: str
    ) -> None:
        """Give the open thread its sandbox and its instructions, and record it."""
        state = self.writer.state
        thread = opened["thread"]
        await connection.call(
            "thread/settings/update",
            threadId=thread["id"],
            permissions=connection.home.profile_for(launch),
            environments=connection.home.environments_for(launch),
            effort=launch.effort,
        )
        # A resumed thread goes on with the instructions in its history, whatever it is given.
        if state.thread_id and state.instructions != launch.instructions_digest:
            instructions = launch.thread["developerInstructions"] or "There are none."
            await connection.tell(
                thread["id"], f"These replace the earlier standing instructions:\n\n{instructions}"
            )
        decisions: list[d.Decision] = [
            d.ThreadOpened(thread["id"], opened.get("model"), version, launch.instructions_digest)
        ]
        # The instructions name them too, so this is said again only when those change.
        if launch.withheld and state.instructions != launch.instructions_digest:
            message = f"{describe_withheld(launch.withheld)} Pass one with `--secret NAME`."
            decisions.append(d.notice("variables_withheld", message, turn_id=state.current_turn_id))
        if not launch.sandbox.bubblewrap:
            for name in launch.mcp_servers.inside:
                message = f"The MCP server {name} did not start: {_NEEDS_SANDBOX}"
                decisions.append(d.notice("mcp_failed", message, turn_id=state.current_turn_id))
        await connection.record(*decisions)


async def _reload_skills(connection: CodexConnection) -> None:
    """Point Codex at the session's skills. It also forgets those that it found before."""
    folder = connection.home.skills
    await connection.call("skills/extraRoots/set", extraRoots=[str(folder)] if folder else [])


def _explain(error: TurnkeeperError, launch: Launch) -> TurnkeeperError:
    detail = error.problem.detail
    if re.search("config|requirements", detail, re.I) and error.code != "sandbox_unavailable":
        return explain_refusal(detail, launch.program.user_home / "config.toml")
    resuming = isinstance(error, Refused) and detail.startswith(("thread/resume", "thread/fork"))
    if resuming and any(word in detail for word in ("rollout", "thread history", "not found")):
        return TurnkeeperError.of("thread_lost", detail)
    return error
