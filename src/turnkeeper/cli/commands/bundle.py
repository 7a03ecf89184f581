import re
from itertools import takewhile
from pathlib import Path

import click

from turnkeeper.cli.output import json_option, noting_backup, quote_for_shell, report
from turnkeeper.client import Client
from turnkeeper.formatting import describe_skipped, join_names


@click.command("bundle")
@click.argument("session")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The file to write.")
@click.option(
    "--allow-plain-text", is_flag=True, help="Include files that git-crypt or another filter would encrypt."
)
@json_option
def command(session: str, output: str, allow_plain_text: bool, as_json: bool) -> None:
    """Save the work of a --repository session as a git bundle.

    It holds the session's commits, and one more with whatever is not committed. Other branches, new
    tags, stashes and content that is only staged have refs of their own in it: a tag under its own name,
    and the rest as `refs/turnkeeper/heads/NAME`, `refs/turnkeeper/stash/N` and `refs/turnkeeper/staged`.
    Take one with `git fetch FILE REF`.

    It names the work that it cannot hold: ignored files, nested repositories, work in submodules, and what a
    cluster does not save.
    """
    with noting_backup(Path(output)):
        saved = Client().save_bundle(session, output, allow_plain_text=allow_plain_text)
    file = quote_for_shell(output)
    lines = [f"Saved. In a clone of the repository: git pull {file}"]
    if extras := _read_extra_refs(output):
        lines.append(f"The bundle also has {join_names(extras)}. To get one: git fetch {file} REF")
    if saved.skipped:
        lines.append(f"Not in it: {describe_skipped(saved.skipped)}.")
    report({"file": output, "refs": extras, "skipped": saved.skipped}, "\n".join(lines), as_json=as_json)


def _read_extra_refs(bundle: str) -> list[str]:
    """Return the refs that `git pull` does not take. A blank line ends a bundle's list of them."""
    with open(bundle, "rb") as file:
        lines = b"".join(takewhile(lambda line: line != b"\n", file)).decode(errors="backslashreplace")
    return re.findall(r"^[0-9a-f]+ (refs/(?!heads/).+)$", lines, re.MULTILINE)
