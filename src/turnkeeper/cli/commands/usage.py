import click

from turnkeeper.api.sessions import Usage
from turnkeeper.api.usage import SessionUsage, UsageReport
from turnkeeper.cli.output import format_table, json_option, report
from turnkeeper.cli.render.plans import describe_plan
from turnkeeper.client import Client


@click.command("usage")
@click.option(
    "--days", type=click.IntRange(1, 3660), default=30, show_default=True, help="Days in UTC, up to today."
)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="Sessions to list."
)
@json_option
def command(days: int, limit: int, as_json: bool) -> None:
    """Show your plan's usage windows, and model tokens by day, session and token."""
    usage = Client().usage(days=days, limit=limit)
    report(usage, _format_report(usage), as_json=as_json)


def _format_report(usage: UsageReport) -> str:
    parts = list(map(describe_plan, usage.plans))
    if not usage.days:
        return "\n\n".join([*parts, f"No model tokens have been used since {usage.since}."])
    parts += [
        _format_counts("DAY (UTC)", [*((day.day, day.usage) for day in usage.days), ("all", usage.total)]),
        _format_counts("SESSION", [(_name_session(session), session.usage) for session in usage.sessions]),
        _format_counts("TOKEN", [(token.name or "(the server's)", token.usage) for token in usage.tokens]),
    ]
    return "\n\n".join(parts)


def _name_session(session: SessionUsage) -> str:
    name = session.name or session.id
    return f"{name} (removed)" if session.removed else name


def _format_counts(heading: str, rows: list[tuple[str, Usage]]) -> str:
    def format_row(label: str, used: Usage) -> list[str]:
        counts = (used.input_tokens, used.cached_input_tokens, used.output_tokens, used.total_tokens)
        return [label, *(f"{count:,}" for count in counts)]

    return format_table([heading, "INPUT", "CACHED", "OUTPUT", "TOTAL"], [format_row(*row) for row in rows])
