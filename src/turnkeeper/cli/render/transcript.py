"""Events as a transcript that a person can read."""

from datetime import datetime

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Approval
from turnkeeper.cli.render.runners import describe_action, describe_runner
from turnkeeper.cli.render.screens import Screen
from turnkeeper.formatting import describe_grants, format_duration, strip_colour, to_diff_lines, unwrap_shell

OUTPUT_LINES = 8
DIFF_LINES = 40
LINE_WIDTH = 300
_STREAMED = frozenset(kind.event_type for kind in (p.MessageDelta, p.ReasoningDelta, p.ToolOutput))
# The journal gives a request that nobody answered in time as a denial by one of these.
_WITHDRAWN_BY = ("codex", "agent")
_PLAN_MARKS = {"completed": "[x]", "inProgress": "[>]"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def describe_approval(approval: Approval) -> list[str]:
    """Return all that a person needs to decide, with nothing left out."""
    lines = [f"Run: {unwrap_shell(approval.command)}" if approval.command else approval.summary]
    details = {
        "in": approval.cwd,
        "with": ", ".join(describe_grants(approval.grants)),
        "because": approval.reason,
    }
    lines += [f"  {label}: {text}" for label, text in details.items() if text]
    for change in approval.changes:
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
        agent = event.agent
        if event.type in _STREAMED:
            if not agent:
                self._flush()
                self.screen.stream(event.text)
            return
        match payload := event.payload:
            case p.TokensUsed():
                self._tokens += payload.total_tokens
                self.screen.status(since=self._started, tokens=self._tokens)
            case p.MessageAbandoned():
                self.screen.stream("", fresh=True)
            case p.TurnStarted():
                self._started = _parse_time(event)
                self._tokens = 0
                self._warnings = set()
                self.screen.status(since=self._started)
                self._describe(payload)
            case p.TurnEnded():
                self._show_ending(payload, _parse_time(event))
            case _:
                self._indent = f"  [agent {agent[-4:]}] " if agent else ""
                self._describe(payload)
                self._indent = ""

    def _describe(self, payload: p.Payload) -> None:
        match payload:
            case p.TurnQueued() if self._prompts:
                self._line(f"> {payload.input}", "bold")
            case p.TurnHeld():
                self._line(
                    "held: a turn ahead of it did not complete. Use `turnkeeper release` or `cancel`.",
                    "yellow",
                )
            case p.MessageCompleted():
                self._flush()
                self._clear_footer()
                if self._final_message or self._indent:
                    self._line(payload.text)
                else:
                    self._unshown = payload.text
            case p.ReasoningCompleted():
                self._clear_footer()
                self._line(payload.text, "dim italic")
            case p.ToolStarted() if payload.kind != "file_change":
                self._show_tool_title(payload)
            case p.ToolCompleted():
                self._show_tool_result(payload)
            case p.TurnStarted() | p.TurnFellBack() if payload.runner.name != "codex":
                self._line(*describe_runner(payload.runner))
            case p.ActionStarted() | p.ActionCompleted():
                for line in describe_action(payload):
                    self._line(*line)
            case p.PlanUpdated():
                for step in payload.plan:
                    mark = _PLAN_MARKS.get(str(step.get("status")), "[ ]")
                    self._line(f"{mark} {step.get('step')}", "cyan")
            case p.ApprovalRequested(needs_person=True):
                lines = [f"needs a person ({payload.id}):", *describe_approval(payload)]
                self._line("\n".join(lines), "yellow")
            case p.ApprovalResolved() if payload.decision == "deny" and payload.by in _WITHDRAWN_BY:
                self._line(f"never answered: {payload.reason}", "yellow")
            case p.ApprovalResolved():
                word = "approved" if payload.decision == "approve" else "denied"
                self._line(" ".join(filter(None, (f"{word} by {payload.by}.", payload.reason))), "yellow")
            case p.SteerAccepted():
                self._line(f">> {payload.input}", "bold")
            case p.SteerApplied():
                self._line("The agent took the steer in.", "dim")
            case p.SteerDropped():
                fate = "is queued as a turn of its own" if payload.queued else "was dropped"
                self._line(f"The steer {fate}. {payload.reason}", "yellow")
            case p.LimitReached():
                self._line(payload.message, "yellow")
            case p.Retrying():
                self._line(f"retrying: {payload.message}", "yellow")
            # Codex gives some warnings two or three times as it starts.
            case p.Announcement() if payload.message not in self._warnings:
                if isinstance(payload, p.Notice) and payload.code in ("codex_warning", "mcp_failed"):
                    self._warnings.add(payload.message)
                self._line(f"note: {payload.message}", "dim")

    def _show_tool_title(self, tool: p.ToolCall) -> None:
        title = f"$ {unwrap_shell(tool.command)}" if tool.command else f"{tool.kind}: {tool.title}"
        self._line(title, "bold cyan")
        self._last_tool = tool.item_id

    def _show_tool_result(self, tool: p.ToolCompleted) -> None:
        self._clear_footer()
        for change in tool.changes:
            self._line(f"{change['kind']} {change['path']}", "bold cyan")
            lines = to_diff_lines(change)
            for line in lines[:DIFF_LINES]:
                self._line(f"  {line[:LINE_WIDTH]}", _DIFF_STYLES.get(line[:1], "dim"))
            if len(lines) > DIFF_LINES:
                self._line(f"  … {len(lines) - DIFF_LINES} more lines", "dim")
        if not tool.changes and self._last_tool != tool.item_id:
            self._show_tool_title(tool)
        output = strip_colour(tool.output or "").splitlines()
        if len(output) > OUTPUT_LINES:
            self._line(f"  … {len(output) - OUTPUT_LINES} earlier lines", "dim")
        for line in output[-OUTPUT_LINES:]:
            self._line(f"  {line[:LINE_WIDTH]}", "dim")
        if tool.exit_code or tool.status in ("failed", "declined"):
            self._line(f"  exit {tool.exit_code}" if tool.exit_code else f"  {tool.status}", "red")

    def _show_ending(self, ending: p.TurnEnded, ended_at: float | None) -> None:
        self._clear_footer()
        self.screen.status(since=None)
        if ending.status == "completed":
            self._unshown = None
            if self._final_message and ending.reply and not ending.final_message:
                self._line(ending.reply)
        elif ending.partial:
            self._line(f"It had said: {ending.partial.rpartition(chr(10) * 2)[2]}", "dim")
        facts = [ending.status.replace("_", " ")]
        if self._started and ended_at:
            facts.append(format_duration(ended_at - self._started))
        if ending.usage:
            facts.append(f"{ending.usage.total_tokens:,} tokens")
        self._line(" · ".join(facts), "green" if ending.status == "completed" else "red")
        if error := ending.error:
            self._line(f"{error.title} ({error.code}): {error.detail}\nhint: {error.hint}", "red")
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
