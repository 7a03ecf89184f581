"""What `codex exec --json` printed before it had threads and items: the events that rollouts keep."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeeper.journal.codex.frames import DiffUpdated
from turnkeeper.replay.collector import EventCollector
from turnkeeper.replay.formats.content import Tokens, extract_text
from turnkeeper.replay.formats.rollout_tools import TOOL_EVENTS, ToolEvent, convert_event
from turnkeeper.replay.formats.thread_log import ThreadLog
from turnkeeper.replay.turn_builder import TurnBuilder


class _Line(Struct):
    msg: dict[str, Any] | None = None
    prompt: str | None = None
    workdir: str | None = None


class _Patch(Struct):
    # By path, then by kind of change.
    changes: dict[str, dict[str, Any]] = {}


_decode = msgspec.json.Decoder(_Line).decode


class EarlyExec:
    name = "exec"

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._log = ThreadLog(TurnBuilder(collector, None))
        self._begun: dict[str, dict[str, Any]] = {}

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        event = line.get("msg")
        is_event = "id" in line and isinstance(event, dict) and "type" in event
        return is_event or line.keys() >= {"workdir", "sandbox", "provider"}

    def take(self, line: bytes) -> None:
        said = _decode(line)
        if said.prompt is not None:
            self._log.prompt(said.prompt)
        elif said.workdir is None and not (said.msg and self._event(str(said.msg.get("type")), said.msg)):
            self._collector.pass_over("unknown_record")

    def finish(self) -> None:
        self._log.finish()

    def _event(self, kind: str, event: dict[str, Any]) -> bool:
        builder = self._log.builder
        call_id = str(event.get("call_id"))
        if kind.endswith("_begin") and (ending := kind.replace("_begin", "_end")) in TOOL_EVENTS:
            self._log.work()
            changes = {
                path: {"type": verb, **change}
                for path, verbs in msgspec.convert(event, _Patch).changes.items()
                for verb, change in verbs.items()
                if isinstance(change, dict)
            }
            begun = self._begun[call_id] = {**event, "type": ending, "changes": changes}
            item = convert_event(msgspec.convert(begun, ToolEvent), call_id)
            builder.item(msgspec.structs.replace(item, status="inProgress"), done=False)
        elif kind == "turn_diff":
            builder.notify("turn/diff/updated", DiffUpdated(diff=extract_text(event.get("unified_diff"))))
        elif kind == "token_count" and "total_tokens" in event:
            builder.spend(msgspec.convert(event, Tokens).counts())
        # A turn's end was not printed, so its start must not lead us to wait for one.
        elif kind != "task_started" and not kind.endswith("_delta"):
            whole = {**self._begun.pop(call_id, {}), **event}
            return self._log.take("event_msg", Raw(msgspec.json.encode(whole)))
        return True
