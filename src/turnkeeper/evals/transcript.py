"""A trial's conversation, for a person to read beside the ledger."""

from collections.abc import Iterator

from turnkeeper.api import payloads as p
from turnkeeper.evals.reporting.report import Line
from turnkeeper.evals.scoring.build_ledger import name_agents, unwrap_command
from turnkeeper.evals.scoring.ledger import MAIN
from turnkeeper.evals.trial_output import TrialOutput


def build_transcript(task: str, output: TrialOutput) -> Iterator[Line]:
    names = name_agents(output.events, output.histories)
    # `codex exec` does not print its input.
    yield Line("user", "task", task)
    for event in output.events:
        speaker = names.get(event.agent or "", MAIN)
        match payload := event.payload:
            case p.TurnQueued() if payload.number > 1:
                yield Line("user", "task", payload.input or "")
            case p.SteerAccepted():
                yield Line("user", "steer", payload.input)
            case p.MessageCompleted():
                yield Line(speaker, "message", payload.text)
            case p.ReasoningCompleted():
                yield Line(speaker, "reasoning", payload.text)
            case p.ToolStarted():
                yield Line(speaker, "tool", unwrap_command(payload.title))
            case p.Notice() | p.Retrying() if payload.code != "no_checkpoints":
                yield Line("codex", "notice", payload.message)
            case p.TurnEnded() if payload.error:
                yield Line("codex", "notice", payload.error.detail)
