"""Puts Codex's requests to the person at the terminal."""

import contextlib
import getpass
import select
import sys
from typing import Any, Literal

import click
import msgspec

from turnkeeper.api.sessions import Approval
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import escape_controls, get_form_fields


def get_user_name() -> str:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return "cli"


def has_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def is_pending(client: Client, approval: Approval) -> bool:
    return any(item.id == approval.id for item in client.session(approval.session_id).pending_approvals)


def choose_approval(client: Client, session: str, approval_id: str | None) -> Approval:
    """Return the approval that is named, or the only one that is pending."""
    pending = [item for item in client.session(session).pending_approvals if approval_id in (None, item.id)]
    if len(pending) > 1:
        choices = "; ".join(f"{item.id}: {item.summary}" for item in pending)
        raise click.UsageError(f"Several approvals are pending; name one. {choices}")
    if not pending:
        absent = f"{approval_id} is not" if approval_id else "Nothing is"
        raise TurnkeeperError.of("approval_not_found", f"{absent} pending in {session}.")
    return pending[0]


def parse_answer(text: str, field: dict[str, Any]) -> Any:
    """Return typed text as the value that the field wants. The server says if it does not fit."""
    if field.get("type", "string") != "string":
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(text)
    return text


def ask(client: Client, approval: Approval) -> None:
    while True:
        try:
            _ask_once(client, approval)
            return
        except TurnkeeperError as error:
            if error.code == "approval_not_found":
                return
            if error.code != "invalid_request":
                raise
            click.echo(escape_controls(error.problem.detail), err=True)


def _ask_once(client: Client, approval: Approval) -> None:
    fields = get_form_fields(approval)
    if fields:
        question = "Answer? yes, no"
        choices = ["y", "n"]
    else:
        question = "Approve? yes, no, always in this session"
        choices = ["y", "n", "a"]
    click.echo(f"{question} [{'/'.join(choices)}]: ", nl=False, err=True)
    # Someone else may answer, or its time may run out, while nobody types.
    while not select.select([sys.stdin], [], [], 1)[0]:
        if not is_pending(client, approval):
            click.echo(err=True)
            return
    choice = sys.stdin.readline().strip().lower()[:1]
    if choice == "n" or choice not in choices:
        client.deny(approval.session_id, approval.id, by=get_user_name())
        return
    answers = {}
    for name, field in fields.items():
        offered = ", ".join(map(str, field.get("enum") or field.get("examples") or ()))
        label = escape_controls(f"{field.get('title') or name}{offered and f' ({offered})'}")
        text = click.prompt(
            label, default="", show_default=False, hide_input=bool(field.get("writeOnly")), err=True
        )
        if text:
            answers[name] = parse_answer(text, field)
    scope: Literal["once", "session"] = "session" if choice == "a" else "once"
    client.approve(approval.session_id, approval.id, scope=scope, answers=answers, by=get_user_name())
