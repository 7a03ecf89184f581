import click
import msgspec

from turnkeeper.api.changes import WorktreeInfo
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import Session, Turn
from turnkeeper.cli.changes import find_worktree
from turnkeeper.cli.output import (
    format_table,
    json_option,
    print_json,
    quote_for_shell,
    report,
    shorten_to_line,
)
from turnkeeper.cli.render.plans import describe_plan, format_time_left
from turnkeeper.cli.render.transcript import describe_approval
from turnkeeper.client import Client


@click.command("show")
@click.argument("session")
@click.argument("turn", required=False)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="Turns to list."
)
@json_option
def command(session: str, turn: str | None, limit: int, as_json: bool) -> None:
    """Show a session with its latest turns, or one turn."""
    client = Client()
    if turn:
        found = client.turn(session, turn)
        report(found, _format_turn(found), as_json=as_json)
        return
    shown = client.session(session)
    turns = client.turns(session, limit=limit).items[::-1]
    worktree = find_worktree(client, shown)
    if as_json:
        print_json({**msgspec.structs.asdict(shown), "worktree": worktree, "latest_turns": turns})
    else:
        report(shown, _format_session(shown, worktree, turns), as_json=False)


def _format_facts(facts: dict[str, object]) -> list[str]:
    return [f"{label:<12} {value}" for label, value in facts.items() if value]


def _format_status(turn: Turn) -> str:
    return "held" if turn.held else turn.status


def _format_turn(turn: Turn) -> str:
    error = turn.error
    facts: dict[str, object] = {
        "turn": f"{turn.number} ({turn.id})",
        "status": _format_status(turn),
        "runner": turn.runner.name,
        "tokens": f"{turn.usage.total_tokens:,}",
        "trace": turn.trace_id,
        "error": error and f"{error.title} ({error.code}): {error.detail}",
        "hint": error and error.hint,
    }
    return "\n".join(
        [*_format_facts(facts), "", f"> {turn.input}", "", turn.reply or turn.partial or ""]
    ).rstrip()


def _format_session(session: Session, worktree: WorktreeInfo | None, turns: list[Turn]) -> str:
    name = quote_for_shell(session.name or session.id)
    lines = _format_facts(
        {
            "session": f"{session.name} ({session.id})" if session.name else session.id,
            "state": f"{session.state}, expired" if session.expired else session.state,
            "waits for": session.blocked_by and session.blocked_by.waits_for,
            "owner": session.owner,
            "workspace": session.workspace,
            "ref": session.source and f"{session.source.ref}, at {session.source.commit[:12]}",
            "worker": session.worker,
            "worktree": worktree and f"of {worktree.source}, on the branch {worktree.branch}",
            "permissions": session.permissions
            + (", confined" if session.confined else "")
            + (", with the network" if session.network else "")
            + (", with apps" if session.apps else ""),
            "agent": None if session.agent == CODEX else session.agent,
            "model": session.model,
            "actions": ", ".join(session.actions),
            "tokens": f"{session.usage.total_tokens:,}",
            "usage": session.plan_usage and describe_plan(session.plan_usage),
            "metadata": ", ".join(f"{key}={value}" for key, value in session.metadata.items()),
        }
    )
    rows = [
        [str(turn.number), turn.id, _format_status(turn), shorten_to_line(turn.input, 60)] for turn in turns
    ]
    lines += ["", format_table(["#", "TURN", "STATUS", "INPUT"], rows)] if rows else []
    if turns and turns[-1].error:
        lines += ["", f"{turns[-1].error.title}: {turns[-1].error.detail}", f"hint: {turns[-1].error.hint}"]
    if session.limit_resets_at:
        left = format_time_left(session.limit_resets_at)
        lines += ["", f"The turn waits for the usage limit, which resets in {left}."]
        lines.append(f"To give up on it, use `turnkeeper interrupt {name}`.")
    if session.held_turns:
        lines += ["", f"Held turns wait for `turnkeeper release {name}` or `turnkeeper cancel {name} TURN`."]
    for approval in session.pending_approvals:
        verb = "answer" if approval.questions else "approve"
        lines += ["", *describe_approval(approval)]
        lines.append(
            f"Use `turnkeeper {verb} {name} {approval.id}` or `turnkeeper deny {name} {approval.id}`."
        )
    return "\n".join(lines)
