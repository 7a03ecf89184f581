"""Packs the part of a session that can be played again: its first turns, up to one that cannot."""

import io
import os
import tarfile
import tempfile
from pathlib import Path
from typing import IO

import msgspec

from turnkeeper.api import replay as layout
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import RecordedTurn, Recording
from turnkeeper.api.sessions import Turn
from turnkeeper.codex.rollouts import list_rollout_names, redact_lines
from turnkeeper.redaction import Redactor
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.choice import require_codex
from turnkeeper.runtime.context import Storage
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints.store import Checkpoints, Step
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable


async def pack(rt: Storage, session: StoredSession, file: IO[bytes]) -> None:
    require_codex(session.options, "Making a test of a session", "Write a scenario; see docs/scenarios.md.")
    store = Checkpoints(rt.settings.session_folder(session.id))
    if not store.exists:
        detail = (
            "The session has none to start from: it has run no turn that could write, in a git repository."
        )
        raise TurnkeeperError.of("no_checkpoints", detail)
    turns = [turn for turn in (await rt.queries.turns(session.id))[::-1] if turn.started_at]
    steps, obstacle = await in_thread(_find_playable_steps, store, turns)
    if not steps:
        raise TurnkeeperError.of("session_not_replayable", obstacle or "The session has run no turn.")
    recording = Recording(
        session_id=session.id,
        name=session.name,
        workspace=session.workspace,
        thread_id=session.state.thread_id,
        env=session.options.env,
        turns=[RecordedTurn(turn.id, turn.input) for turn in turns[: len(steps)]],
        stopped_by=obstacle,
        changed=[],
    )
    redactor = rt.secret_store.redactor(await rt.secret_store.options(session))
    span = (steps[0].before, steps[-1].spans[-1][1])
    await in_thread(_write, file, recording, store, span, rt.settings.rollouts(session.id), redactor)


def _find_playable_steps(store: Checkpoints, turns: list[Turn]) -> tuple[list[Step], str | None]:
    known = {step.id: step for step in store.steps()}
    steps: list[Step] = []
    for turn in turns:
        step = known.get(turn.id)
        if turn.kind != "prompt" or not traits_of(turn.runner.name).writes_workspace:
            return steps, f"Turn {turn.number} is no prompt that Codex answered."
        if turn.status != "completed":
            return steps, f"Turn {turn.number} is {turn.status}."
        if step is None or step.after is None:
            return steps, f"Turn {turn.number} has no checkpoint."
        if step.earlier:
            return steps, f"Turn {turn.number} waited for a usage limit."
        if steps and _list_changed(store, steps[-1].spans[-1][1], step.before):
            return steps, f"The files were changed from outside the session before turn {turn.number}."
        steps.append(step)
    return steps, None


def _list_changed(store: Checkpoints, before: str, after: str) -> list[str]:
    prefix = store.scope.prefix
    paths = store.git.paths("diff-tree", "-r", "-z", "--name-only", before, after)
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _write(
    file: IO[bytes],
    recording: Recording,
    store: Checkpoints,
    span: tuple[str, str],
    rollouts: Path,
    redactor: Redactor,
) -> None:
    changed = _list_changed(store, *span)
    recording = msgspec.structs.replace(recording, changed=list(map(printable, changed)))
    with (
        tarfile.open(fileobj=file, mode="w") as tar,
        tempfile.TemporaryDirectory(dir=rollouts.parent) as scratch,
    ):
        _add(tar, layout.MANIFEST, msgspec.json.encode(recording))
        for name in list_rollout_names(rollouts):
            with (rollouts / name).open("rb") as rollout:
                _add(tar, f"{layout.ROLLOUTS}/{name}", b"".join(redact_lines(rollout, redactor)))
        for name, commit, paths in ((layout.START, span[0], [""]), (layout.END, span[1], changed)):
            (top := Path(scratch, name).resolve()).mkdir()
            store.extract(commit, top)
            workspace = top / store.scope.prefix
            for path in paths:
                # A removed file's folder may have become a link, which leads anywhere.
                found = workspace / path
                if os.path.lexists(found) and found.parent == found.parent.resolve():
                    tar.add(found, Path(name, path).as_posix(), recursive=not path)


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
