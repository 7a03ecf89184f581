import os
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.events import select_payloads
from turnkeeper.api.sessions import EMPTY_REPOSITORY, Capability, Input, Session, TextPart
from turnkeeper.cli.attach import detach_option, follow_turn, note_start
from turnkeeper.cli.changes import find_worktree
from turnkeeper.cli.ephemeral import Work, ephemeral_option
from turnkeeper.cli.flags import SECONDS, drop_unset, option_flags, parse_options, read_prompt, read_text
from turnkeeper.cli.output import json_option, note
from turnkeeper.client import Client, TurnkeeperError, image

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TURN_FLAGS = (
    *("if_busy", "on_failure", "on_limit", "idle_timeout", "hard_timeout", "token_budget"),
    *("output_schema", "trace_id", "key", "new_thread", "runner", "requires"),
)


def _read_schema(_: click.Context, __: click.Parameter, path: Path | None) -> Any:
    try:
        return path and msgspec.json.decode(read_text(path), type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise click.BadParameter(f"{path}: {error}") from error


@click.command("run")
@click.argument("prompt")
@click.option("-s", "--session", "name", help="Continue this session, or create it.")
@click.option(
    "-C", "folder", type=click.Path(), help="The workspace of a new session; by default, this folder."
)
@click.option("-i", "--image", "images", multiple=True, type=_FILE, help="An image for the model to see.")
@click.option("--repository", metavar="URL", help="Have a new session work in its own clone of this.")
@click.option("--ref", help="A branch, tag or whole commit id of the repository; by default, HEAD.")
@click.option("--empty", is_flag=True, default=None, help="Give a new session an empty workspace of its own.")
@click.option("--worktree", is_flag=True, help="Give a new session a git worktree and branch of its own.")
@click.option(
    "--copy",
    multiple=True,
    metavar="GLOB",
    help="Ignored files to copy into it, such as .env. It must match something, and has no `**`.",
)
@click.option("--setup", metavar="COMMAND", help="Run once in it or the clone, sandboxed, with the network.")
@option_flags
@click.option(
    "--if-busy",
    type=click.Choice(["queue", "steer", "reject"]),
    help="If a turn is running; by default, queue.",
)
@click.option(
    "--on-failure", type=click.Choice(["hold", "continue"]), help="If a turn ahead does not complete."
)
@click.option(
    "--on-limit",
    type=click.Choice(["wait", "fail"]),
    help="At your plan's usage limit; by default, wait only with --detach.",
)
@click.option("--idle-timeout", type=SECONDS, metavar="SECONDS", help="End the turn after so long a silence.")
@click.option("--hard-timeout", type=SECONDS, metavar="SECONDS", help="End the turn after so long in all.")
@click.option("--token-budget", type=click.IntRange(min=1), metavar="TOKENS", help="For this turn.")
@click.option(
    "--output-schema", type=_FILE, callback=_read_schema, help="A JSON Schema that the reply must fit."
)
@click.option("--new-thread", is_flag=True, help="Go on in a new thread, from a digest of the session.")
@click.option("--runner", metavar="NAME", help="The session's agent, action, inspect or text; or an error.")
@click.option(
    "--require",
    "requires",
    multiple=True,
    type=click.Choice(get_args(Capability)),
    help="Refuse a runner that lacks this.",
)
@click.option("--trace-id", help="An id of your own, to find the turn by in logs and replays.")
@click.option("--idempotency-key", "key", help="With -s: running this again gives the same turn.")
@detach_option
@json_option
@ephemeral_option
def command(
    work: Work,
    prompt: str,
    name: str | None,
    folder: str | None,
    images: tuple[Path, ...],
    detach: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Give an agent a task; `-` reads it from standard input.

    Put PROMPT in quotes, and `--` before one that begins with a dash.

    Progress goes to standard error and the reply to standard output. Closing the terminal leaves
    the turn running; Ctrl-C interrupts it. Options that you set stay with the session.

    With --detach, it waits up to ten seconds for a sleeping agent to start, to print its notices.
    """
    request = drop_unset({flag: flags.pop(flag) for flag in _TURN_FLAGS})
    if detach:
        request.setdefault("on_limit", "wait")
    place = drop_unset({flag: flags.pop(flag) for flag in ("worktree", "copy", "setup")})
    source = drop_unset({flag: flags.pop(flag) for flag in ("repository", "ref", "empty")})
    options = parse_options(flags)
    text = read_prompt(prompt)
    input: Input = [TextPart(text=text), *map(image, images)] if images else text
    if "key" in request and name is None:
        raise click.UsageError("--idempotency-key needs -s: a key belongs to one session.")

    client = Client()
    fields = {**options, **place, **source, "attached": work.is_ephemeral}
    session, created = _find_or_create(client, name, folder, fields)
    if not created:
        _require_source(session, source)
        _require_place(client, session, folder, wants_worktree=any(place.values()))
    elif not (as_json or session.source):
        events = list(client.events(session.id, follow=False))
        for created_worktree in select_payloads(events, p.WorktreeCreated):
            note(created_worktree.message)
        for notice in select_payloads(events, p.Notice):
            if notice.code in ("project_untrusted", "config_not_obeyed"):
                note(notice.message)
    try:
        turn = work.start_turn(lambda: client.send(session.id, input, **request, options=options))  # type: ignore[arg-type]
    except TurnkeeperError as error:
        if created and error.problem.exit_code == 2 and not client.session(session.id).turns:
            client.remove_session(session.id)
        raise
    if created and name is not None and not as_json:
        note(f"Created the session {name!r} in {session.workspace}.")
    if detach and not as_json and session.state == "asleep":
        note_start(client, session)
    steered = text if request.get("if_busy") == "steer" else None
    status = follow_turn(client, turn, detach=detach, as_json=as_json, steered=steered)
    if name is None and not (as_json or detach):
        note(f"Continue with: turnkeeper run -s {session.id} …")
    return status


def _find_or_create(
    client: Client, name: str | None, folder: str | None, options: dict[str, Any]
) -> tuple[Session, bool]:
    try:
        if name is not None:
            return client.session(name), False
    except TurnkeeperError as error:
        if error.code != "session_not_found" or (name or "").startswith("ses_"):
            raise
    try:
        return _create(client, name, folder, options), True
    except TurnkeeperError as error:
        if name is None or error.code != "session_exists":
            raise
        return client.session(name), False


def _create(client: Client, name: str | None, folder: str | None, options: dict[str, Any]) -> Session:
    with suppress_codes("repository_required"):
        return client.create_session(
            folder or (None if options.keys() & {"repository", "empty"} else "."), name, **options
        )
    from turnkeeper.cli.cloning import create_in_clone

    return create_in_clone(client, folder or ".", name, options)


def _require_source(session: Session, source: dict[str, str]) -> None:
    if source.get("empty"):
        source = {"repository": EMPTY_REPOSITORY}
    if any(getattr(session.source, field, None) != value for field, value in source.items()):
        at = f" from {session.source.ref}" if session.source else ""
        detail = f"{session.name or session.id} works in {session.workspace}{at}."
        hint = "Leave out --repository, --ref and --empty, or pick another session name."
        raise TurnkeeperError.of("workspace_mismatch", detail, hint=hint)


def _require_place(client: Client, session: Session, folder: str | None, *, wants_worktree: bool) -> None:
    if session.source and (folder or wants_worktree):
        from turnkeeper.cli.cloning import find_remote_url

        if folder is None or find_remote_url(folder) == session.source.repository:
            return
    elsewhere = folder is not None and os.path.realpath(folder) != session.workspace
    worktree = find_worktree(client, session) if elsewhere or wants_worktree else None
    where = f"{session.name or session.id} works in {session.workspace}"
    if elsewhere and not (worktree and os.path.realpath(folder or ".") == worktree.source):
        raise TurnkeeperError.of("workspace_mismatch", f"{where}, not in {folder}.")
    if wants_worktree and worktree is None:
        hint = "Pick another session name, or leave out --worktree."
        raise TurnkeeperError.of("workspace_mismatch", f"{where}, not in a worktree.", hint=hint)
