from typing import Any

import click

from turnkeeper.api.auth import Token
from turnkeeper.cli.flags import F, drop_unset
from turnkeeper.cli.output import format_table, json_option, note, report
from turnkeeper.client import Client

_GRANT_FLAGS = [
    click.option(
        "--max-sessions", type=click.IntRange(min=0), metavar="N", help="The most sessions open at once."
    ),
    click.option(
        "--max-model-tokens", type=click.IntRange(min=0), metavar="N", help="Over all its sessions."
    ),
    click.option(
        "--per",
        "period",
        type=click.Choice(["day", "month"]),
        help="Count those anew each day or month (UTC).",
    ),
    click.option(
        "--repository", "repositories", multiple=True, metavar="URL", help="One that a member may work on."
    ),
    click.option("--actions", multiple=True, metavar="FILE[.ACTION]", help="One that a member may use."),
]
_CLEARED: dict[str, Any] = {
    "max-sessions": None,
    "max-model-tokens": None,
    "period": None,
    "repositories": [],
    "actions": [],
}


def _grant_flags(command: F) -> F:
    for flag in reversed(_GRANT_FLAGS):
        command = flag(command)
    return command


def _format_usage(amount: int, limit: int | None) -> str:
    return f"{amount:,}" if limit is None else f"{amount:,} of {limit:,}"


def _format_spending(token: Token) -> str:
    if token.period_model_tokens is None:
        return _format_usage(token.model_tokens, token.max_model_tokens)
    return f"{_format_usage(token.period_model_tokens, token.max_model_tokens)} this {token.period}"


def _format_tokens(tokens: list[Token]) -> str:
    rows = [
        [
            token.name,
            f"{token.role}, revoked" if token.revoked_at else token.role,
            _format_usage(token.sessions, token.max_sessions),
            _format_spending(token),
            " ".join(token.actions),
            " ".join(token.repositories),
        ]
        for token in tokens
    ]
    return format_table(["NAME", "ROLE", "SESSIONS", "MODEL TOKENS", "ACTIONS", "REPOSITORIES"], rows)


@click.group("token")
def command() -> None:
    """Give people and programs tokens of their own."""


@command.command("create")
@click.argument("name")
@click.option("--admin", is_flag=True, help="The token sees and may do everything.")
@_grant_flags
@json_option
def create(name: str, admin: bool, as_json: bool, **grants: Any) -> None:
    """Print a new token. A member's sees only its own sessions."""
    issued = Client().create_token(name, "admin" if admin else "member", **drop_unset(grants))
    report(issued, issued.token, as_json=as_json)
    if not as_json:
        note("The token is shown only now. Use it as TURNKEEPER_TOKEN, with TURNKEEPER_URL elsewhere.")
        if not (admin or issued.repositories):
            note(f"To let it work on a repository: turnkeeper token update {issued.name} --repository URL")


@command.command("ls")
@json_option
def ls(as_json: bool) -> None:
    """List the tokens, with what each has used."""
    page = Client().tokens()
    empty = "No named tokens. Make one with: turnkeeper token create NAME"
    report(page, _format_tokens(page.items) if page.items else empty, as_json=as_json)


@command.command("update")
@click.argument("name")
@_grant_flags
@click.option(
    "--clear", multiple=True, type=click.Choice(list(_CLEARED)), help="Lift a limit, or empty a list."
)
@json_option
def update(name: str, clear: tuple[str, ...], as_json: bool, **grants: Any) -> None:
    """Change a token's limits. A list that is given replaces the old one."""
    cleared = {field.replace("-", "_"): _CLEARED[field] for field in clear}
    token = Client().update_token(name, **cleared | drop_unset(grants))
    report(token, _format_tokens([token]), as_json=as_json)


@command.command("revoke")
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """End a token. Its sessions stay, and go to the next token of that name."""
    report(Client().revoke_token(name), f"Revoked {name}.", as_json=as_json)


command.add_command(ls, "list")
