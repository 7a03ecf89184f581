"""Turns a real session into a scenario, whose script is what the model answered then."""

import itertools
import json
import os
import re
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import msgspec
import tomli_w
from msgspec import Struct

from turnkeeper.api import payloads as p
from turnkeeper.api import replay as layout
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event, select_payloads
from turnkeeper.api.replay import Recording
from turnkeeper.client import Client
from turnkeeper.codex.skills import to_folder_name
from turnkeeper.evals.departures import list_commands
from turnkeeper.evals.history import History, extract_text, read_histories
from turnkeeper.evals.model.scripted import find_handles
from turnkeeper.evals.model.toolbox import CALLS, Json
from turnkeeper.evals.scenario import ApprovalRule, Budget, Expect, Recorded, Scenario, Script, Steer, Step
from turnkeeper.evals.scoring.build_ledger import build_ledger
from turnkeeper.evals.sources import snapshot
from turnkeeper.evals.trial_dirs import clear_path
from turnkeeper.handoff.scratch import open_scratch
from turnkeeper.settings import load_settings

_ANSWERS = (*CALLS, "tool_search_call")
_KEPT_FIELDS = (
    "type",
    "role",
    "content",
    "phase",
    "name",
    "namespace",
    "arguments",
    "input",
    "call_id",
    "execution",
)


class Written(Struct, frozen=True):
    scenario: str
    turns: int
    steps: int
    commands: int
    files: int
    # What a replay cannot do as the session did.
    notes: list[str]


def write_regression(client: Client, session: str, folder: Path) -> Written:
    with open_scratch(load_settings()) as scratch:
        client.recording(session, scratch / "tar")
        _unpack(scratch / "tar", unpacked := scratch / "unpacked")
        recording = msgspec.json.decode((unpacked / layout.MANIFEST).read_bytes(), type=Recording)
        name = to_folder_name(recording.name or recording.session_id)
        file = folder / f"{name}.toml"
        repository = folder / name
        if file.exists() or repository.exists():
            detail = f"{file if file.exists() else repository} exists already."
            raise TurnkeeperError.of("output_taken", detail, hint="Remove it, or name another folder.")
        ids = {turn.id for turn in recording.turns}
        events = [
            event for event in client.events(recording.session_id, follow=False) if event.turn_id in ids
        ]
        scenario = _build_scenario(recording, events, unpacked, name)
        try:
            shutil.copytree(unpacked / layout.START, repository, symlinks=True)
            file.write_text(tomli_w.dumps(msgspec.to_builtins(scenario) | {"version": 1}), encoding="utf-8")
        except OSError as error:
            raise TurnkeeperError.of("output_taken", str(error), hint="Name another folder.") from error
    script = scenario.scripts["good"]
    recorded = scenario.expect.recorded
    assert recorded
    steps = len(script.steps) + sum(map(len, script.agents.values()))
    notes = list(_list_notes(recording, events))
    return Written(str(file), len(ids), steps, len(recorded.commands), len(recorded.files), notes)


def _unpack(archive: Path, root: Path) -> None:
    """Unpack a recording.

    Links are kept, as the session's files had them, and nothing is written through one.
    """
    for part in (layout.START, layout.END):
        (root / part).mkdir(parents=True)
    with tarfile.open(archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            if member.isdir() or name.is_absolute() or ".." in name.parts:
                continue
            path = clear_path(root, Path(name))
            if member.issym():
                os.symlink(member.linkname, path)
            elif content := tar.extractfile(member):
                with path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)


def _build_scenario(recording: Recording, events: list[Event], unpacked: Path, repository: str) -> Scenario:
    histories = read_histories(unpacked / layout.ROLLOUTS)
    main = next((history for history in histories if history.thread_id == recording.thread_id), None)
    turns = _find_recorded_turns(recording, main)
    assert main
    at_work = {event.agent for event in events if event.type == "agent.started"}
    children = [history for history in histories if history.thread_id in at_work]
    steps = [step for turn in turns for step in _build_steps(turn, turns, recording.workspace)]
    agents = {
        _find_task(child).replace(recording.workspace, "{{workspace}}"): [
            step for turn in child.turns for step in _build_steps(turn, child.turns, recording.workspace)
        ]
        for child in children
    }
    ledger = build_ledger(events, [], [History(main.thread_id, None, turns), *children])
    after = snapshot(unpacked / layout.END)
    recorded = Recorded(
        outcomes=["completed"] * len(turns),
        commands=list_commands(ledger, recording.workspace),
        files={path: after.get(path, "") for path in recording.changed},
    )
    models = (woke.model for woke in select_payloads(events, p.SessionWoke))
    return Scenario(
        task=recording.turns[0].input,
        followups=[turn.input for turn in recording.turns[1:]],
        claim=False,
        repository=repository,
        tools=["shell", "patch", "agents", "images", "questions"],
        env=recording.env,
        script_model=next(models, None),
        steers=list(_build_steers(turns, events)),
        approvals=list(_build_approval_rules(events, recording.workspace)),
        budget=Budget(model_calls=2 * (len(steps) + sum(map(len, agents.values()))) + 10, seconds=3600),
        expect=Expect(recorded=recorded),
        scripts={"good": Script(steps, agents)},
    )


def _get_user_text(item: Json | None) -> str | None:
    return extract_text(item["content"]) if item and item.get("role") == "user" else None


def _find_recorded_turns(recording: Recording, main: History | None) -> list[list[Json | None]]:
    """Return the thread's items for each recorded turn.

    The thread may have begun before the session did, so its turns are found by their prompts.
    """
    remaining = iter(main.turns if main else ())
    turns = []
    for number, wanted in enumerate(recording.turns, 1):
        turn = next(
            (t for t in remaining if any(wanted.input in (_get_user_text(item) or "") for item in t)), None
        )
        if turn is None:
            raise TurnkeeperError.of("session_not_replayable", f"Codex's rollout lacks turn {number}.")
        turns.append(turn)
    return turns


def _find_task(child: History) -> str:
    first = (item for turn in child.turns for item in turn)
    before_answer = itertools.takewhile(lambda item: item is not None and not _is_answer(item), first)
    given = [
        item for item in before_answer if item and (_get_user_text(item) or item["type"] == "agent_message")
    ]
    return extract_text(given[-1]["content"]) if given else child.thread_id


def _is_answer(item: Json) -> bool:
    return item["type"] in _ANSWERS or item.get("role") == "assistant"


def _build_steps(turn: list[Json | None], whole: list[list[Json | None]], workspace: str) -> Iterator[Step]:
    known = find_handles(History("", None, whole).outputs().values())
    for response in _split_responses(turn):
        items = [
            {name: item[name] for name in _KEPT_FIELDS if item.get(name) is not None} for item in response
        ]
        text = json.dumps(items, ensure_ascii=False).replace(workspace, "{{workspace}}")
        for placeholder, value in known.items():
            text = re.sub(rf"(?<![\w-]){re.escape(value)}(?![\w-])", f"{{{{{placeholder}}}}}", text)
        yield Step(items=text)


def _split_responses(turn: list[Json | None]) -> Iterator[list[Json]]:
    """Split a turn into the model's responses.

    One that calls no tool would end a replayed turn, so it is joined to any that a steer led to.
    """
    response: list[Json] = []
    for item in turn:
        if item and _is_answer(item):
            response.append(item)
        elif item is None and any(answer["type"] in _ANSWERS for answer in response):
            yield response
            response = []
    yield response


def _build_steers(turns: list[list[Json | None]], events: Iterable[Event]) -> Iterator[Steer]:
    texts = {steer.input for steer in select_payloads(events, p.SteerAccepted)}
    calls = 0
    for number, turn in enumerate(turns, 1):
        for item in filter(None, turn):
            calls += item["type"] in CALLS
            if (text := _get_user_text(item)) and text in texts:
                yield Steer(calls, text, turn=number)


def _build_approval_rules(events: list[Event], workspace: str) -> Iterator[ApprovalRule]:
    asked = {request.id: request.summary for request in select_payloads(events, p.ApprovalRequested)}
    for answer in select_payloads(events, p.ApprovalResolved):
        pattern = ".+".join(map(re.escape, asked[answer.id].split(workspace)))
        yield ApprovalRule(f"^{pattern}$", answer.decision or "deny", answer.answers)


def _list_notes(recording: Recording, events: list[Event]) -> Iterator[str]:
    if recording.stopped_by:
        yield f"Later turns are left out. {recording.stopped_by}"
    calls = [*select_payloads(events, p.ToolStarted), *select_payloads(events, p.ToolCompleted)]
    if servers := sorted({call.server for call in calls if call.server}):
        yield f"Calls to the MCP servers {', '.join(servers)} fail in a replay, unless `codex` sets them up."
    if any(request.grants.get("escalated") for request in select_payloads(events, p.ApprovalRequested)):
        yield "The session asked to run a command outside the sandbox, which a trial always declines."
    if any(queued.images for queued in select_payloads(events, p.TurnQueued)):
        yield "The prompts' images are left out."
