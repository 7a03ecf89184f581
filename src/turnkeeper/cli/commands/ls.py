import time
from datetime import datetime
from typing import get_args

import click

from turnkeeper.api.sessions import Session, SessionState
from turnkeeper.cli.flags import parse_pairs
from turnkeeper.cli.output import format_table, json_option, note, report
from turnkeeper.cli.render.plans import describe_plan, format_time_left
from turnkeeper.client import Client
from turnkeeper.formatting import format_duration


def _format_row(session: Session) -> list[str]:
    state: str = "expired" if session.expired and session.state != "closed" else session.state
    if blocker := session.blocked_by:
        state = f"blocked, waits for {blocker.waits_for.partition(':')[0]}"
        if blocker.reason == "limit" and session.limit_resets_at:
            state = f"blocked, limit resets in {format_time_left(session.limit_resets_at)}"
    ago = time.time() - datetime.fromisoformat(session.updated_at).timestamp()
    return [
        session.name or session.id,
        f"{state}, {len(session.held_turns)} held" if session.held_turns else state,
        str(session.turns),
        f"{session.usage.total_tokens:,}",
        f"{format_duration(max(ago, 0))} ago",
        session.workspace,
    ]


@click.command("ls")
@click.option("--state", type=click.Choice(get_args(SessionState)), help="Only the sessions in this state.")
@click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_pairs,
    help="Only the sessions with this label.",
)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=50, show_default=True, help="At most so many."
)
@click.option("--cursor", help="Where the last page ended.")
@json_option
def command(
    state: SessionState | None, metadata: dict[str, str], limit: int, cursor: str | None, as_json: bool
) -> None:
    """List sessions, newest first."""
    page = Client().sessions(state=state, metadata=metadata, limit=limit, cursor=cursor)
    header = ["SESSION", "STATE", "TURNS", "TOKENS", "ACTIVE", "WORKSPACE"]
    empty = 'No sessions. Start one with: turnkeeper run -s NAME "what to do"'
    report(
        page,
        format_table(header, list(map(_format_row, page.items))) if page.items and not as_json else empty,
        as_json=as_json,
    )
    plans = {plan.login: plan for session in page.items if (plan := session.plan_usage)}
    for plan in () if as_json else plans.values():
        note(describe_plan(plan))
    if page.next and not as_json:
        note(f"There are more: add --cursor {page.next}")
