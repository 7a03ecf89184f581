"""Drafts a support report from a session's journal. It states what was recorded, and no cause."""

import asyncio
import os
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper import __version__
from turnkeeper.api.admin import Activity, Report
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.options import Options
from turnkeeper.doctor.excerpt import Excerpt
from turnkeeper.doctor.incident import Incident, Ran
from turnkeeper.doctor.report_text import format_report
from turnkeeper.journal.state import State
from turnkeeper.process.tracking import find_marked_processes
from turnkeeper.settings import Settings
from turnkeeper.store.journal import Batch, Journal
from turnkeeper.store.queries import StoredSession

_VERSION = re.compile(r"\d[\w.+-]{0,39}")
_PLATFORM = re.compile(r"[\w .-]{1,60}; \w{1,20}")
# Not a path to a model's file, nor a fine-tuned model's name, which has the account's in it.
_MODEL = re.compile(r"(?!ft:)\w[\w.:-]{0,63}")

_CONTENT_EVENTS = ("turn.queued", "steer.accepted", "tool.completed", "message.completed")
_CONTENT_FIELDS = ("input", "text", "command", "output", "changes", "arguments", "result")
_NEVER_COLLECTED = (
    "prompts, replies, commands, source and paths",
    "the account, its plan and the provider's address",
    "retries that Codex makes without announcing them",
)


async def draft_report(
    settings: Settings, journal: Journal, session: StoredSession, options: Options, *, private: bool
) -> Report:
    incident = Incident()
    state = session.state
    async for batch in journal.batches(session.id):
        await asyncio.to_thread(incident.read, batch)
    turn = incident.turn
    ran = turn.ran if turn else Ran()
    inherited = bool(turn and turn.seq <= state.inherited)
    if turn and turn.error_detail:
        turn.reported.error_excerpt = await _excerpt(journal, session, options, turn.error_detail)
    if inherited and not ran.platform and not incident.retries.automatic:
        # It came from a rollout, which records no retries.
        incident.retries.automatic = None
    ids = {"session": session.id, "turn": turn and turn.id, "thread": ran.thread_id or state.thread_id}
    ids["trace"] = turn and turn.trace_id
    report = Report(
        written_at=format_timestamp(time.time()),
        turnkeeper_version=__version__,
        turns=state.turns,
        turn=turn.reported if turn else None,
        inherited=inherited,
        codex_version=_if_like(_VERSION, ran.version),
        platform=_if_like(_PLATFORM, ran.platform),
        model=_if_like(_MODEL, ran.model),
        last_action=turn.last_action if turn else None,
        retries=incident.retries,
        now=await asyncio.to_thread(_activity, settings, state),
        not_collected=list(_NEVER_COLLECTED),
        ids={name: value for name, value in ids.items() if value} if private else None,
    )
    report.not_collected.extend(_gaps(report))
    return msgspec.structs.replace(report, text=format_report(report))


def _if_like(pattern: re.Pattern[str], text: str | None) -> str | None:
    return text if text and pattern.fullmatch(text) else None


def _gaps(report: Report) -> Iterator[str]:
    facts = {
        "Codex's version": report.codex_version,
        "the platform": report.platform,
        "the model": report.model,
        "automatic retries": report.retries.automatic,
        "processes, which are on another machine": report.now.processes,
        "ids, which only a private report has": report.ids,
    }
    return (name for name, value in facts.items() if value is None)


def _activity(settings: Settings, state: State) -> Activity:
    process = state.agent.process
    turn = state.turn
    processes: int | None = 0
    if process:
        here = not settings.database_url or (settings.homes / process.home).exists()
        processes = len(find_marked_processes({process.home})) if here else None
    return Activity(
        state=state.name,
        running_turn=turn.queued.number if turn else None,
        queued_turns=len(state.queue),
        tools=len(turn.tools) if turn else 0,
        agents=len(state.agent.subagents),
        processes=processes,
    )


async def _excerpt(journal: Journal, session: StoredSession, options: Options, detail: str) -> str:
    shell = options.shell or os.environ
    account = (shell.get("USER", ""), shell.get("LOGNAME", ""), Path(shell.get("HOME", "")).name)
    places = (platform.node(), Path(session.workspace).name, session.name or "", session.owner or "")
    excerpt = Excerpt(detail, (*account, *places, *options.secrets.values()))
    excerpt.hide_echoes_of(options.instructions or "")

    def hide_echoes(batch: Batch) -> None:
        for event in batch.events():
            if event.type in _CONTENT_EVENTS:
                excerpt.hide_echoes_of(" ".join(_strings([event.data.get(name) for name in _CONTENT_FIELDS])))

    async for batch in journal.event_batches(session.id):
        await asyncio.to_thread(hide_echoes, batch)
    return str(excerpt)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
