"""A support report as Markdown, to paste into a ticket."""

from turnkeeper.api.admin import Report


def _format_section(title: str, facts: dict[str, object]) -> str:
    lines = (f"- {label}: {'not collected' if value is None else value}" for label, value in facts.items())
    return "\n".join((f"## {title}\n", *lines))


def _format_incident(report: Report) -> str:
    turn = report.turn
    action = report.last_action
    if turn is None:
        return "## What happened\n\nThe session has had no turn."
    facts: dict[str, object] = {
        "Turn": f"{turn.number} of {report.turns}"
        + (", recorded elsewhere and brought here" if report.inherited else ""),
        "Status": turn.status,
        "Queued": turn.queued_at,
        "Started": turn.started_at or "no",
        "Ended": turn.ended_at or "no",
        "Error": turn.error_code or "none recorded",
    }
    if turn.error_excerpt:
        facts["Excerpt"] = f"`{turn.error_excerpt}`"
    facts["Last completed action"] = "none recorded"
    if action:
        exited = "" if action.exit_code is None else f", exit code {action.exit_code}"
        facts["Last completed action"] = f"{action.kind.replace('_', ' ')} at {action.time}{exited}"
    return _format_section("What happened", facts)


def format_report(report: Report) -> str:
    retries = report.retries
    now = report.now
    environment: dict[str, object] = {
        "Codex": report.codex_version,
        "Platform": report.platform,
        "Model": report.model,
        "Report written by": f"Turnkeeper {report.turnkeeper_version}",
    }
    attempts: dict[str, object] = {
        "Automatic, by Codex": retries.automatic,
        "Manual (turns sent after one went wrong)": (
            f"{retries.manual}, of which {retries.manual_with_same_prompt} with the same prompt"
        ),
    }
    activity: dict[str, object] = {
        "Session": now.state,
        "Running turn": now.running_turn or "none",
        "Queued turns": now.queued_turns,
        "Tools in progress": now.tools,
        "Sub-agents at work": now.agents,
        "Processes, Codex included": now.processes,
    }
    sections = [
        "# Support report\n\nA draft from the session's journal. It names no cause, and was sent nowhere.",
        _format_incident(report),
        _format_section("What ran it", environment),
        _format_section("Retries in this session", attempts),
        _format_section(f"What still runs, at {report.written_at}", activity),
        *([_format_section("Ids (private)", dict(report.ids))] if report.ids else []),
        "\n".join(("## Not collected\n", *(f"- {name}" for name in report.not_collected))),
    ]
    return "\n\n".join(sections)
