"""Events as a Markdown page. Whatever a person, a model or a command wrote is fenced, so it stays text."""

import re
from typing import IO

from turnkeeper.api import payloads as p
from turnkeeper.api.replay import RebuiltEvent
from turnkeeper.cli.render.transcript import describe_approval
from turnkeeper.formatting import escape_controls, fence, strip_colour, unwrap_shell

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#!@:]")


def escape(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


class Markdown:
    def __init__(self, file: IO[str], source: str) -> None:
        self._file = file
        self._source = source
        self._titled = False
        self._agent = "Codex"

    def section(self, identity: str) -> None:
        self._write(f"## {escape(identity)}")

    def show(self, event: RebuiltEvent) -> None:
        who = f"Agent {escape(event.agent[-4:])}" if event.agent else escape(self._agent)
        match payload := event.payload:
            case p.TurnQueued():
                if payload.runner.abilities:
                    self._agent = payload.runner.name
                when = f" ({event.time})" if event.time else ""
                self._write(f"### Turn {event.provenance.turn}{when}", "**User**", fence(payload.input or ""))
            case p.SteerAccepted():
                self._write("**User, steering**", fence(payload.input))
            case p.MessageCompleted():
                self._write(f"**{who}**", fence(payload.text, "markdown"))
            case p.ReasoningCompleted():
                self._write(f"*{escape(payload.text)}*")
            case p.ToolCompleted():
                self._write_tool(payload)
            case p.PlanUpdated():
                marks = [("x" if step.get("status") == "completed" else " ", step) for step in payload.plan]
                self._write("\n".join(f"- [{mark}] {escape(step.get('step'))}" for mark, step in marks))
            case p.ApprovalRequested():
                self._write("**Approval asked**", fence("\n".join(describe_approval(payload))))
            case p.ApprovalResolved():
                self._write(f"**Decision:** {escape(payload.decision)}")
            case p.TurnEnded():
                self._write_ending(payload, incomplete=event.provenance.complete is False)
            case p.Announcement():
                self._write(f"> Note: {escape(payload.message)}")

    def close(self, summary: list[str]) -> None:
        self._write("---", "\n".join(f"- {escape(line)}" for line in summary))

    def _write_tool(self, tool: p.ToolCompleted) -> None:
        facts = [tool.kind.replace("_", " ").capitalize(), tool.status]
        if tool.exit_code:
            facts.append(f"exit {tool.exit_code}")
        self._write(f"**{escape(', '.join(map(str, filter(None, facts))))}**")
        for change in tool.changes:
            self._write(escape(f"{change['kind']} {change['path']}"))
            if change["diff"]:
                self._write(fence(change["diff"], "diff" if change["kind"] == "update" else "text"))
        if not tool.changes:
            title = f"$ {unwrap_shell(tool.command)}" if tool.command else tool.title
            self._write(fence(f"{title}\n{strip_colour(tool.output or '')}", "console"))

    def _write_ending(self, ending: p.TurnEnded, *, incomplete: bool) -> None:
        if ending.reply and not ending.final_message:
            self._write("**Reply**", fence(ending.reply, "markdown"))
        if ending.partial:
            self._write("**It had said**", fence(ending.partial, "markdown"))
        facts = [ending.status.replace("_", " ")]
        if ending.usage:
            facts.append(f"{ending.usage.total_tokens:,} tokens")
        if incomplete:
            facts.append("the record is incomplete")
        self._write(f"**Ended:** {escape(' · '.join(facts))}")
        if error := ending.error:
            self._write("> " + escape(f"{error.title} ({error.code}): {error.detail}"))

    def _write(self, *blocks: str) -> None:
        if not self._titled:
            self._titled = True
            blocks = (f"# Replay of {escape(self._source)}", *blocks)
        self._file.writelines(f"{escape_controls(block)}\n\n" for block in blocks)
