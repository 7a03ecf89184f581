import textwrap
from pathlib import Path
from typing import BinaryIO

import click

from turnkeeper.api.admin import Diagnosis
from turnkeeper.cli.flags import SECONDS
from turnkeeper.cli.output import json_option, print_json
from turnkeeper.formatting import escape_controls
from turnkeeper.settings import load_settings

_COLOURS = {"clean": "green", "warning": "yellow", "unknown": "magenta", "problem": "red"}
_INDENT = " " * 24


@click.command("doctor")
@click.option("-C", "folder", type=click.Path(path_type=Path), help="The workspace; by default, this folder.")
@click.option("--from", "saved", type=click.File("rb"), help="Summarise what --json saved; run nothing.")
@click.option("--timeout", type=SECONDS, default=20, show_default=True, help="Seconds for each check.")
@json_option
def command(folder: Path | None, saved: BinaryIO | None, timeout: float, as_json: bool) -> int:
    """Check Codex, its sandbox, the login and this folder. It calls no model and changes nothing."""
    from turnkeeper.doctor.examination import diagnose
    from turnkeeper.doctor.saved import read_evidence

    if saved and folder:
        raise click.UsageError("--from runs nothing, so it takes no -C.")
    if saved:
        diagnosis = read_evidence(saved)
    else:
        diagnosis = diagnose(load_settings(), (folder or Path()).absolute(), limit=min(timeout, 3600))
    if as_json:
        print_json(diagnosis)
    else:
        _print(diagnosis, from_file=saved is not None)
    return 0 if diagnosis.healthy else 1


def _print(diagnosis: Diagnosis, *, from_file: bool) -> None:
    if from_file:
        origin = (
            f"saved {diagnosis.time or 'at an unknown time'} on {diagnosis.platform or 'an unknown platform'}"
        )
        click.echo(escape_controls(f"Evidence labelled {diagnosis.label}, {origin}. Nothing was run.\n"))
    for finding in diagnosis.findings:
        lines = [finding.summary, *(f"warning: {text}" for text in finding.warnings)]
        lines += [f"fix: {finding.fix}"] if finding.fix else []
        text = textwrap.indent(escape_controls("\n".join(lines)), _INDENT).lstrip()
        state = click.style(f"{finding.state:<8}", fg=_COLOURS[finding.state])
        click.echo(f"{state} {finding.check:<14} {text}")
    click.secho(f"\nState: {diagnosis.state}", fg=_COLOURS[diagnosis.state], bold=True)
