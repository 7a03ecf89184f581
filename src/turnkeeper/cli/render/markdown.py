"""Events as a Markdown page. Whatever a person, a model or a command wrote is fenced, so it stays text."""

import re
from typing import IO, Any

from turnkeeper.api.replay import RebuiltEvent
from turnkeeper.cli.render.transcript import describe_approval
from turnkeeper.formatting import escape_controls, strip_colour, unwrap_shell

_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#!@:]")


def _escape(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def _fence(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


class Markdown:
    def __init__(self, file: IO[str], source: str) -> None:
        self._file = file
        self._source = source
        self._titled = False

    def section(self, identity: str) -> None:
        self._write(f"## {_escape(identity)}")

    def show(self, event: RebuiltEvent) -> None:
        data = event.data
        who = f"Agent {_escape(data['agent'][-4:])}" if "agent" in data else "Codex"
        match event.type:
            case "turn.queued":
                when = f" ({event.time})" if event.time else ""
                self._write(f"### Turn {event.provenance.turn}{when}", "**User**", _fence(data["input"]))
            case "steer.accepted":
                self._write("**User, steering**", _fence(data["input"]))
            case "message.completed":
                self._write(f"**{who}**", _fence(data["text"], "markdown"))
            case "reasoning.completed":
                self._write(f"*{_escape(data['text'])}*")
            case "tool.completed":
                self._tool(data)
            case "plan.updated":
                marks = [("x" if step.get("status") == "completed" else " ", step) for step in data["plan"]]
                self._write("\n".join(f"- [{mark}] {_escape(step.get('step'))}" for mark, step in marks))
            case "approval.requested":
                self._write("**Approval asked**", _fence("\n".join(describe_approval(data))))
            case "approval.resolved":
                self._write(f"**Decision:** {_escape(data['decision'])}")
            case "turn.ended":
                self._ended(event)
            case _ if "message" in data:
                self._write(f"> Note: {_escape(data['message'])}")

    def close(self, summary: list[str]) -> None:
        self._write("---", "\n".join(f"- {_escape(line)}" for line in summary))

    def _tool(self, data: dict[str, Any]) -> None:
        facts = [data["kind"].replace("_", " ").capitalize(), data.get("status")]
        if data.get("exit_code"):
            facts.append(f"exit {data['exit_code']}")
        self._write(f"**{_escape(', '.join(map(str, filter(None, facts))))}**")
        for change in data.get("changes", ()):
            self._write(_escape(f"{change['kind']} {change['path']}"))
            if change["diff"]:
                self._write(_fence(str(change["diff"]), "diff" if change["kind"] == "update" else "text"))
        if "changes" not in data:
            title = f"$ {unwrap_shell(data['command'])}" if "command" in data else data["title"]
            self._write(_fence(f"{title}\n{strip_colour(data.get('output', ''))}", "console"))

    def _ended(self, event: RebuiltEvent) -> None:
        data = event.data
        if data["reply"] and not data["final_message"]:
            self._write("**Reply**", _fence(data["reply"], "markdown"))
        if data["partial"]:
            self._write("**It had said**", _fence(data["partial"], "markdown"))
        facts = [data["status"].replace("_", " ")]
        facts += [f"{data['usage']['total_tokens']:,} tokens"] if data["usage"] else []
        facts += ["the record is incomplete"] if event.provenance.complete is False else []
        self._write(f"**Ended:** {_escape(' · '.join(facts))}")
        if error := data["error"]:
            self._write("> " + _escape(f"{error['title']} ({error['code']}): {error['detail']}"))

    def _write(self, *blocks: str) -> None:
        if not self._titled:
            self._titled = True
            blocks = (f"# Replay of {_escape(self._source)}", *blocks)
        self._file.writelines(f"{escape_controls(block)}\n\n" for block in blocks)
