import io
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import Selection, Verification
from turnkeeper.cli.output import quote_for_shell
from turnkeeper.cli.replaying import open_output, output_options, print_replay, suggest_next_command
from turnkeeper.formatting import escape_controls
from turnkeeper.replay.files import open_source, read_lines
from turnkeeper.replay.rebuild import Replay

if TYPE_CHECKING:
    from turnkeeper.client import Client

RECORDS_PER_CALL = 5000
_FILE_ENDINGS = (".jsonl", ".ndjson", ".json", ".log", ".txt", ".zst", ".gz")


@click.command("replay")
@click.argument("source", metavar="SESSION|FILE")
@click.option("--session", metavar="ID", help="Only this session, or Codex thread, of a file.")
@click.option("--turn", metavar="ID|NUMBER", help="Only this turn.")
@click.option("--trace", metavar="ID", help="Only the turns with this trace id.")
@click.option(
    "--verify", is_flag=True, help="Check that the journal gives the stored events, or exit with 1."
)
@click.option("--frames", is_flag=True, help="Export the redacted journal as JSON Lines.")
@output_options
def command(
    source: str,
    session: str | None,
    turn: str | None,
    trace: str | None,
    verify: bool,
    frames: bool,
    **how: Any,
) -> int:
    """Rebuild what happened in a session, or from a file; `-` reads standard input.

    A file can be a Codex rollout, the output of `codex exec --json`, an app-server transcript, or
    Turnkeeper's frames or events, plain or compressed. Reading one starts no server. The argument is a file
    if one has that name, or if it has a slash or an ending such as `.jsonl`.

    With --json it prints an event a line, and the summary on standard error. It exits with 0 whatever the
    turns did, and with 2 for an unknown format or a selection that matches nothing.
    """
    selection = Selection(session, turn, trace)
    if (verify or frames) and (selection != Selection() or how["markdown"] or (verify and frames)):
        raise click.UsageError("--verify and --frames cover a whole session, and take only --json and -o.")
    if not _is_file(source):
        return _replay_session(source, selection, verify, frames, how)
    if verify or frames:
        raise click.UsageError(f"--verify and --frames need a session, and {source} is a file.")
    if how["output"] and how["output"].exists() and os.path.exists(source) and how["output"].samefile(source):
        raise click.UsageError("-o would replace the file that is being read.")
    stdin = nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    with stdin if source == "-" else open_source(Path(source)) as file:
        replay = Replay(click.format_filename(source), selection)
        print_replay(
            replay, replay.read(enumerate(read_lines(file), 1)), next_command=suggest_next_command, **how
        )
    return 0


def _is_file(source: str) -> bool:
    """Return whether `source` names a file.

    A session may share its name with a folder, but a name cannot have a slash.
    """
    exists = os.path.exists(source) and not os.path.isdir(source)
    return exists or source == "-" or os.sep in source or source.endswith(_FILE_ENDINGS)


def _replay_session(name: str, selection: Selection, verify: bool, frames: bool, how: dict[str, Any]) -> int:
    from turnkeeper.client import Client

    client = Client()
    try:
        session = client.session(name)
    except TurnkeeperError as error:
        if error.code != "session_not_found":
            raise
        raise TurnkeeperError.of(error.code, f"There is no session or file {name!r}.") from error
    if verify:
        result = client.verify(session.id)
        with open_output(how["output"]) as file:
            print(
                msgspec.json.encode(result).decode() if how["as_json"] else _format_verification(result),
                file=file,
            )
        return 0 if result.equal else 1
    if frames:
        with open_output(how["output"]) as file:
            file.buffer.writelines(_fetch_frames(client, session.id))
        return 0
    word = quote_for_shell(session.name or session.id)
    busy = session.running_turn or session.queued_turns
    suggestion = f"turnkeeper watch {word}" if busy else f"turnkeeper replay {word} --verify"
    replay = Replay(session.id, selection)
    batches = replay.read(enumerate(_fetch_frames(client, session.id), 1))
    print_replay(replay, batches, next_command=lambda _: suggestion, **how)
    return 0


def _fetch_frames(client: "Client", session_id: str) -> Iterator[bytes]:
    after = 0
    while lines := io.BytesIO(client.frames(session_id, after=after, limit=RECORDS_PER_CALL)).readlines():
        yield from lines
        after = msgspec.json.decode(lines[-1])["record"]


def _format_verification(result: Verification) -> str:
    found = result.difference
    if found is None:
        return (
            f"The {result.records:,} records of the journal give exactly the {result.events:,} stored events."
        )
    lines = [f"The first difference is at event {found.seq} (record {found.record}). {found.reason}"]
    for label, event in (("stored: ", found.stored), ("rebuilt:", found.rebuilt)):
        if event:
            lines.append(f"  {label} {msgspec.json.encode(event).decode()}")
    if found.stored_reducer_version != result.reducer_version:
        lines.append(
            f"Reducer {found.stored_reducer_version} stored it, and this is reducer {result.reducer_version}."
        )
    return escape_controls("\n".join(lines))
