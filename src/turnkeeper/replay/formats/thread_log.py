"""One thread's events and model items, which overlap, as one sequence."""

import re
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeeper.journal.codex import frames as f
from turnkeeper.replay.formats.content import Tokens, extract_text, to_camel_case
from turnkeeper.replay.formats.rollout_tools import (
    TOOL_EVENTS,
    Call,
    ToolEvent,
    add_output,
    convert_call,
    convert_event,
    parse_if_json,
)
from turnkeeper.replay.turn_builder import TurnBuilder

_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
# Codex's own bookkeeping, and what another line says as well.
QUIET = frozenset(
    {"world_state", "token_usage_record", "compacted", "compaction", "ghost_snapshot", "item_started"}
    | {"thread_settings_applied", "thread_name_updated", "agent_reasoning_raw_content", "state"}
    | {"exited_review_mode", "ExitedReviewMode", "dynamic_tool_call_request", "image_generation_call"}
    | {"inter_agent_communication_metadata", "additional_tools"}
)
# What Codex tells the model in the user's name.
_CONTEXT = re.compile(
    r"\s*(<(environment_context|user_instructions|user_action|user_shell_command|turn_aborted|skill"
    r"|subagent_notification)>|# AGENTS\.md instructions)"
)


class _Tagged(Struct):
    type: str = ""
    turn_id: str | None = None
    item: Raw = Raw()
    model: Any = None


class _Said(Struct):
    id: str | None = None
    role: str = ""
    phase: str | None = None
    content: Any = None
    message: str = ""
    text: str = ""
    summary: list[Any] | None = None
    summary_text: list[str] = []
    user_facing_hint: str | None = None


class _Fault(Struct):
    message: str = ""
    codex_error_info: Any = None

    def told(self) -> f.TurnError:
        kind = self.codex_error_info
        if isinstance(kind, dict):
            kind = {
                to_camel_case(name): {"httpStatusCode": fields.get("http_status_code")}
                for name, fields in kind.items()
                if isinstance(fields, dict)
            }
        return f.TurnError(self.message, to_camel_case(kind) if isinstance(kind, str) else kind)


class _Ending(Struct):
    error: _Fault | None = None
    last_agent_message: str | None = None
    num_turns: int = 0


class _Abort(Struct):
    """An abort that has been read, and is not yet reported."""

    ending: _Ending
    turn_id: str | None
    position: int
    time: float | None


class _Counts(Struct):
    total_token_usage: Tokens
    last_token_usage: Tokens
    model_context_window: int | None = None


class _TokenCount(Struct):
    info: _Counts | None = None


_decode_tagged = msgspec.json.Decoder(_Tagged).decode
_decode_said = msgspec.json.Decoder(_Said).decode
_decode_count = msgspec.json.Decoder(_TokenCount).decode
_decode_call = msgspec.json.Decoder(Call).decode
_decode_tool = msgspec.json.Decoder(ToolEvent).decode


class ThreadLog:
    def __init__(self, builder: TurnBuilder) -> None:
        self.builder = builder
        # Whether every message has its event. A model's item with none is then Codex's own business.
        self.events_suffice = False
        self._prompts_have_events = False
        self._possible_prompt: str | None = None
        # By kind: how many more texts events have told than the model's items have.
        self._lead: Counter[str] = Counter()
        self._calls: dict[str, f.Item] = {}
        self._scripts: dict[str, f.Item] = {}
        self._settled: set[str] = set()
        self._answered = False
        self._searches_have_events = False
        # Codex writes an aborted turn's last items after the abort, so the turn stays open for them.
        self._abort: _Abort | None = None

    def take(self, envelope: str, payload: Raw) -> bool:
        """Handle one record. Return False for one that we do not know."""
        if envelope in QUIET:
            return True
        if self._abort and self.builder.collector.damaged_at > self._abort.position:
            # The damaged line may have begun another turn.
            self._report_abort()
        tagged = _decode_tagged(payload)
        if envelope == "turn_context":
            self.builder.model = self.builder.model or extract_text(tagged.model) or None
            return True
        if envelope == "response_item":
            return self._model_item(tagged.type, payload)
        if envelope != "event_msg":
            return False
        if tagged.type == "item_completed" and tagged.item:
            return self._event(_decode_tagged(tagged.item).type, tagged.item, tagged.turn_id)
        return self._event(tagged.type, payload, tagged.turn_id)

    def finish(self) -> None:
        self._take_possible_prompt()
        self._report_abort()
        self._wrap_up()
        self.builder.finish()

    def _event(self, kind: str, payload: Raw, turn_id: str | None) -> bool:
        builder = self.builder
        match kind:
            case "task_started" | "turn_started":
                self._possible_prompt = None
                self._report_abort()
                self._wrap_up()
                builder.start(turn_id)
            case "user_message" | "UserMessage":
                said = _decode_said(payload)
                self._prompts_have_events = True
                self._possible_prompt = None
                if not _CONTEXT.match(text := said.message or extract_text(said.content)):
                    self.prompt(text, turn_id)
            case "agent_message" | "AgentMessage" | "Plan":
                said = _decode_said(payload)
                self._say(
                    "agentMessage",
                    [said.message or said.text or extract_text(said.content)],
                    said.id,
                    1,
                    said.phase,
                )
            case "agent_reasoning" | "Reasoning":
                said = _decode_said(payload)
                self._say("reasoning", said.summary_text or [said.text], said.id, 1)
            case "token_count":
                if info := _decode_count(payload).info:
                    total = info.total_token_usage.counts()
                    last = info.last_token_usage.counts()
                    builder.count(f.TokenUsage(total, last, info.model_context_window))
            case "task_complete" | "turn_complete" | "turn_aborted":
                self._take_end(kind == "turn_aborted", msgspec.json.decode(payload, type=_Ending), turn_id)
            case "error":
                self._take_possible_prompt()
                if builder.coming:
                    builder.open()
                builder.notify(
                    "error", f.ErrorReported(error=msgspec.json.decode(payload, type=_Fault).told())
                )
            case "context_compacted" | "ContextCompaction":
                builder.aside("item/completed", f.ItemChanged(item=f.Item("contextCompaction")))
            case "entered_review_mode" | "EnteredReviewMode":
                self._report_abort()
                self._wrap_up()
                builder.review(_decode_said(payload).user_facing_hint or "", turn_id)
            case "thread_rolled_back":
                self._report_abort()
                count = msgspec.json.decode(payload, type=_Ending).num_turns
                builder.notice("rolled_back", f"The model's history was taken back by {count} turn(s).")
            case _ if kind in TOOL_EVENTS:
                self._tool_event(_decode_tool(payload))
            case _:
                return kind in QUIET
        return True

    def _model_item(self, kind: str, payload: Raw) -> bool:
        if kind in _CALLS:
            self._call(_decode_call(payload))
        elif kind in _OUTPUTS:
            self._output(_decode_call(payload))
        elif kind == "web_search_call":
            self._search(_decode_call(payload))
        elif kind not in ("message", "reasoning"):
            return kind in QUIET
        elif not self.events_suffice:
            said = _decode_said(payload)
            if kind == "reasoning":
                self._say("reasoning", list(map(extract_text, said.summary or ())), said.id, -1)
            elif said.role == "assistant":
                self._say("agentMessage", [extract_text(said.content)], said.id, -1, said.phase)
            elif said.role == "user" and (self.builder.coming or not self._prompts_have_events):
                text = extract_text(said.content)
                self._possible_prompt = self._possible_prompt if _CONTEXT.match(text) else text
        return True

    def prompt(self, text: str, turn_id: str | None = None) -> None:
        self._report_abort()
        if not self.builder.announces_turns:
            self._wrap_up()
        self.builder.prompt(text, turn_id)

    def _take_possible_prompt(self) -> None:
        """Use a waiting message as the prompt.

        A message in the user's name is the prompt only if no event has said what the prompt was.
        """
        text, self._possible_prompt = self._possible_prompt, None
        if text is not None:
            self.prompt(text)

    def work(self) -> None:
        self._take_possible_prompt()
        self.builder.open()
        self._answered = False

    def _say(
        self, kind: str, texts: list[str], item_id: str | None, side: int, phase: str | None = None
    ) -> None:
        """Emit texts, each once.

        Most texts come twice, in either order: as an event (1) and as the model's item (-1).
        """
        texts = [text for text in texts if text]
        if not texts:
            return
        self._take_possible_prompt()
        news = texts[max(-side * self._lead[kind], 0) :]
        self._lead[kind] += side * len(texts)
        if news:
            self.work()
            self._answered = kind == "agentMessage"
            self.builder.item(f.Item(kind, self._id(item_id), text=news[0], phase=phase, summary=news))

    def _call(self, call: Call) -> None:
        self.work()
        call_id = self._id(call.call_id or call.id)
        plan = parse_if_json(call.arguments) if call.name == "update_plan" else None
        if isinstance(plan, dict) and isinstance(plan.get("plan"), list):
            steps = [step for step in plan["plan"] if isinstance(step, dict)]
            told = [{**step, "status": to_camel_case(str(step.get("status")))} for step in steps]
            why = extract_text(plan.get("explanation")) or None
            self.builder.notify("turn/plan/updated", f.PlanUpdated(explanation=why, plan=told))
            self._settled.add(call_id)
        elif call.type == "custom_tool_call" and call.name == "exec":
            # Code mode. The script is shown only if the rollout does not have the tools that it ran.
            self._scripts[call_id] = convert_call(call, call_id)
        else:
            self._calls[call_id] = convert_call(call, call_id)
            self.builder.item(self._calls[call_id], done=False)

    def _output(self, output: Call) -> None:
        call_id = self._id(output.call_id)
        if script := self._scripts.pop(call_id, None):
            self.builder.item(script, done=False)
        if called := script or self._calls.pop(call_id, None):
            item = add_output(called, output.output)
            # Where the rollout has events for commands, one that runs on will get its own.
            if not (self.events_suffice and item.status == "inProgress"):
                self._settled.add(call_id)
                self.builder.item(item)

    def _search(self, call: Call) -> None:
        self.work()
        if not (self.events_suffice or self._searches_have_events):
            self._lead["search"] = -1
            self.builder.item(msgspec.structs.replace(convert_call(call, self._id(call.id)), status=None))

    def _tool_event(self, event: ToolEvent) -> None:
        item_id = self._id(event.call_id or event.id)
        if event.type == "web_search_end":
            self._searches_have_events = True
            if self._lead.pop("search", 0):
                return
        # A command can end after its turn.
        if self.builder.coming or not self.builder.turn_id:
            self.work()
        self._calls.pop(item_id, None)
        self._scripts.clear()
        if item_id not in self._settled:
            self.builder.item(convert_event(event, item_id))

    def _take_end(self, aborted: bool, ending: _Ending, turn_id: str | None) -> None:
        builder = self.builder
        self._take_possible_prompt()
        if self._abort and turn_id in (None, builder.turn_id):
            return
        self._report_abort()
        running = builder.state.turn or builder.coming
        if running and aborted:
            builder.open(turn_id)
            self._abort = _Abort(ending, turn_id, builder.collector.position, builder.collector.time)
        # With no id and no turn running, it repeats the last turn's end.
        elif running or turn_id or not builder.turn_id:
            self._end(aborted, ending, turn_id)

    def _report_abort(self) -> None:
        abort, self._abort = self._abort, None
        if abort:
            with self.builder.collector.rewound_to(abort.position, abort.time):
                self._end(True, abort.ending, abort.turn_id)

    def _end(self, aborted: bool, ending: _Ending, turn_id: str | None) -> None:
        turn = self.builder.state.turn
        if ending.last_agent_message and (self.builder.coming or (turn and not turn.message)):
            self._lead.clear()
            self._say("agentMessage", [ending.last_agent_message], None, 1)
        self._answered = False
        self._wrap_up()
        status = "interrupted" if aborted else "failed" if ending.error else "completed"
        self.builder.end(status, ending.error.told() if ending.error else None, turn_id)

    def _wrap_up(self) -> None:
        """Complete what is still open, as the turn is about to end."""
        builder = self.builder
        for script in self._scripts.values():
            builder.item(script, done=False)
        if self._answered and not builder.announces_turns and builder.state.turn:
            builder.infer_end()
        self._answered = False
        for kept in (self._scripts, self._lead, self._settled):
            kept.clear()

    def _id(self, given: str | None) -> str:
        return given or f"line-{self.builder.collector.position}"
