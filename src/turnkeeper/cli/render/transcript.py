"""Events as a transcript that a person can read."""

from datetime import datetime
from typing import Any

from turnkeeper.api.events import Event
from turnkeeper.cli.render.runners import describe_action, describe_runner
from turnkeeper.cli.render.screens import Screen
from turnkeeper.formatting import describe_grants, format_duration, strip_colour, to_diff_lines, unwrap_shell

Data = dict[str, Any]

OUTPUT_LINES = 8
DIFF_LINES = 40
LINE_WIDTH = 300
_PLAN_MARKS = {"completed": "[x]", "inProgress": "[>]"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def describe_approval(approval: Data) -> list[str]:
    """Return all that a person needs to decide, with nothing left out."""
    lines = [f"Run: {unwrap_shell(approval['command'])}" if approval["command"] else approval["summary"]]
    details = {
        "in": approval["cwd"],
        "with": ", ".join(describe_grants(approval["grants"])),
        "because": approval["reason"],
    }
    lines += [f"  {label}: {text}" for label, text in details.items() if text]
    for change in approval["changes"]:
        lines += [f"  {line}" for line in to_diff_lines(change)]
    return lines


class Transcript:
    def __init__(self, screen: Screen, *, prompts: bool = True, final_message: bool = True) -> None:
        """Without `final_message`, a turn's reply is left for the caller to print."""
        self.screen = screen
        self._prompts = prompts
        self._final_message = final_message
        self._unshown: str | None = None
        self._started: float | None = None
        self._tokens = 0
        self._indent = ""
        self._last_tool: str | None = None
        self._warnings: set[str] = set()

    def show(self, event: Event) -> None:
        data = event.data
        agent = event.data.get("agent")
        match event.type:
            case "message.delta" | "tool.output" | "reasoning.delta":
                if not agent:
                    self._flush()
                    self.screen.stream(data["text"])
            case "usage":
                self._tokens += data["total_tokens"]
                self.screen.status(since=self._started, tokens=self._tokens)
            case "message.abandoned":
                self.screen.stream("", fresh=True)
            case "turn.started":
                self._started = _parse_time(event)
                self._tokens = 0
                self._warnings = set()
                self.screen.status(since=self._started)
                self._describe(event.type, data)
            case "turn.ended":
                self._ended(event)
            case _:
                self._indent = f"  [agent {agent[-4:]}] " if agent else ""
                self._describe(event.type, data)
                self._indent = ""

    def _describe(self, type: str, data: Data) -> None:
        match type:
            case "turn.queued" if self._prompts:
                self._line(f"> {data['input']}", "bold")
            case "turn.held":
                self._line(
                    "held: a turn ahead of it did not complete. Use `turnkeeper release` or `cancel`.",
                    "yellow",
                )
            case "message.completed":
                self._flush()
                self._clear_footer()
                if self._final_message or self._indent:
                    self._line(data["text"])
                else:
                    self._unshown = data["text"]
            case "reasoning.completed":
                self._clear_footer()
                self._line(data["text"], "dim italic")
            case "tool.started" if data["kind"] != "file_change":
                self._tool_title(data)
            case "tool.completed":
                self._tool_completed(data)
            case "turn.started" | "turn.fell_back" if data["runner"]["name"] != "codex":
                self._line(*describe_runner(data["runner"]))
            case "action.started" | "action.completed":
                for line in describe_action(type, data):
                    self._line(*line)
            case "plan.updated":
                for step in data["plan"]:
                    self._line(f"{_PLAN_MARKS.get(step.get('status'), '[ ]')} {step.get('step')}", "cyan")
            case "approval.requested" if data["needs_person"]:
                self._line("\n".join([f"needs a person ({data['id']}):", *describe_approval(data)]), "yellow")
            case "approval.resolved":
                word = "approved" if data["decision"] == "approve" else "denied"
                self._line(" ".join(filter(None, (f"{word} by {data['by']}.", data["reason"]))), "yellow")
            case "steer.accepted":
                self._line(f">> {data['input']}", "bold")
            case "steer.applied":
                self._line("Codex took the steer in.", "dim")
            case "steer.dropped":
                self._line(f"The steer was dropped. {data['reason']}", "yellow")
                if data["queued"]:
                    self._line("The message is queued as a turn of its own.", "dim")
            case "retrying":
                self._line(f"retrying: {data['message']}", "yellow")
            # Codex gives some warnings two or three times as it starts.
            case _ if "message" in data and data["message"] not in self._warnings:
                if data.get("code") in ("codex_warning", "mcp_failed"):
                    self._warnings.add(data["message"])
                self._line(f"note: {data['message']}", "dim")

    def _tool_title(self, data: Data) -> None:
        command = data.get("command")
        self._line(
            f"$ {unwrap_shell(command)}" if command else f"{data['kind']}: {data['title']}", "bold cyan"
        )
        self._last_tool = data["item_id"]

    def _tool_completed(self, data: Data) -> None:
        self._clear_footer()
        for change in data.get("changes", ()):
            self._line(f"{change['kind']} {change['path']}", "bold cyan")
            lines = to_diff_lines(change)
            for line in lines[:DIFF_LINES]:
                self._line(f"  {line[:LINE_WIDTH]}", _DIFF_STYLES.get(line[:1], "dim"))
            if len(lines) > DIFF_LINES:
                self._line(f"  … {len(lines) - DIFF_LINES} more lines", "dim")
        if "changes" not in data and self._last_tool != data["item_id"]:
            self._tool_title(data)
        output = strip_colour(data.get("output", "")).splitlines()
        if len(output) > OUTPUT_LINES:
            self._line(f"  … {len(output) - OUTPUT_LINES} earlier lines", "dim")
        for line in output[-OUTPUT_LINES:]:
            self._line(f"  {line[:LINE_WIDTH]}", "dim")
        if data.get("exit_code") or data.get("status") in ("failed", "declined"):
            self._line(
                f"  exit {data['exit_code']}" if data.get("exit_code") else f"  {data['status']}", "red"
            )

    def _ended(self, event: Event) -> None:
        data = event.data
        self._clear_footer()
        self.screen.status(since=None)
        if data["status"] == "completed":
            self._unshown = None
            if self._final_message and data["reply"] and not data["final_message"]:
                self._line(data["reply"])
        elif data["partial"]:
            self._line(f"It had said: {data['partial'].rpartition(chr(10) * 2)[2]}", "dim")
        facts = [data["status"].replace("_", " ")]
        if self._started and (ended := _parse_time(event)):
            facts.append(format_duration(ended - self._started))
        if data["usage"]:
            facts.append(f"{data['usage']['total_tokens']:,} tokens")
        self._line(" · ".join(facts), "green" if data["status"] == "completed" else "red")
        if error := data["error"]:
            self._line(f"{error['title']} ({error['code']}): {error['detail']}\nhint: {error['hint']}", "red")
        self._started = None

    def _clear_footer(self) -> None:
        if not self._indent:
            self.screen.stream("", fresh=True)

    def _flush(self) -> None:
        """Print the message that was held back.

        A message turns out not to be the reply once something follows it.
        """
        if self._unshown is not None:
            self.screen.line(self._unshown)
            self._unshown = None

    def _line(self, text: str, style: str = "") -> None:
        self._flush()
        self.screen.line("\n".join(self._indent + line for line in text.split("\n")), style)


def _parse_time(event: Event) -> float | None:
    """Return an event's time. None for a replayed event whose source has no times."""
    return datetime.fromisoformat(event.time).timestamp() if event.time else None
