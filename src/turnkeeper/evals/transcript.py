"""A trial's conversation, for a person to read beside the ledger."""

from collections.abc import Iterator

from turnkeeper.evals.reporting.report import Line
from turnkeeper.evals.scoring.build_ledger import agent_names, typed_command
from turnkeeper.evals.scoring.ledger import MAIN
from turnkeeper.evals.trial_output import TrialOutput


def build_transcript(task: str, output: TrialOutput) -> Iterator[Line]:
    names = agent_names(output.events, output.histories)
    # `codex exec` does not print its input.
    yield Line("user", "task", task)
    for event in output.events:
        data = event.data
        speaker = names.get(event.data.get("agent") or "", MAIN)
        match event.type:
            case "turn.queued" if (data.get("number") or 1) > 1:
                yield Line("user", "task", data["input"])
            case "steer.accepted":
                yield Line("user", "steer", data["input"])
            case "message.completed":
                yield Line(speaker, "message", data["text"])
            case "reasoning.completed":
                yield Line(speaker, "reasoning", data["text"])
            case "tool.started":
                yield Line(speaker, "tool", typed_command(data["title"]))
            case "notice" | "retrying" if data["code"] != "no_checkpoints":
                yield Line("codex", "notice", data["message"])
            case "turn.ended" if data["error"]:
                yield Line("codex", "notice", data["error"]["detail"])
