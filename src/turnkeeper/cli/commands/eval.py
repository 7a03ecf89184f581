import importlib.util
import json
import os
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cli.flags import parse_pairs
from turnkeeper.cli.output import json_option, quote_for_shell, report
from turnkeeper.formatting import pluralize

F = TypeVar("F", bound=Callable[..., Any])

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.group("eval")
def command() -> None:
    """Evaluate an agent on what it did, not on what it says.

    \b
    With no account:   turnkeeper eval run builtin --scripted good -o results
    With your model:   turnkeeper eval run builtin --repeat 5 -o live
    """


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("mcp", "scipy"))):
        hint = "Install it with `pip install 'turnkeeper[eval]'`."
        raise TurnkeeperError.of("extra_missing", "Evaluations need the extra `eval`.", hint=hint)


def _parse_config(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    """Parse -c as Codex reads its own: a value that is not TOML is a string."""
    lines = []
    for key, value in parse_pairs(context, parameter, given).items():
        try:
            tomllib.loads(f"value = {value}")
        except tomllib.TOMLDecodeError:
            value = json.dumps(value, ensure_ascii=False)
        lines.append(f"{key} = {value}")
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        raise click.BadParameter(str(error)) from error


_TRIAL_FLAGS = [
    click.argument("suites", nargs=-1, required=True, metavar="builtin|FOLDER|FILE..."),
    click.option("--only", multiple=True, metavar="NAME", help="Only these scenarios; * is a wildcard."),
    click.option("-m", "--model", help="By default, the one in your Codex config."),
    click.option("--effort", help="Reasoning effort; by default, the model's own."),
    click.option("--codex", metavar="PATH", help="The Codex binary; by default, the one that sessions use."),
    click.option(
        "-c", "--config", multiple=True, metavar="KEY=VALUE", callback=_parse_config, help="A Codex setting."
    ),
    click.option("--skill", "skills", multiple=True, type=FOLDER, help="A skill for every scenario."),
    click.option(
        "--tool-mode",
        type=click.Choice(["native", "direct"]),
        default="native",
        help="`direct` gives a code-mode model its tools directly.",
    ),
    click.option(
        "--transport",
        type=click.Choice(["app-server", "exec"]),
        default="app-server",
        help="`exec` runs `codex exec --json`, unless a scenario has steers, approvals, follow-ups, "
        "sub-agents or terminal input.",
    ),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 128),
        default=min(os.cpu_count() or 1, 8),
        help="Trials at once; by default one for each core, up to 8.",
    ),
    click.option(
        "--overwrite", is_flag=True, help="Discard the folder's earlier run instead of resuming it."
    ),
    json_option,
]


def _trial_flags(function: F) -> F:
    for flag in reversed(_TRIAL_FLAGS):
        function = flag(function)
    return function


@command.command("run")
@click.option("-o", "--output", required=True, type=FOLDER, help="A new or empty folder, or a run to resume.")
@click.option(
    "--scripted",
    metavar="good|bad|NAME",
    help="Play this script instead of calling a model. `bad` plays all that have `fails_with`.",
)
@click.option(
    "-n",
    "--repeat",
    type=click.IntRange(min=1),
    default=1,
    help="Trials of each scenario; 100,000 in all at most.",
)
@click.option("--agent", metavar="NAME", default="codex", help="Or claude, gemini, or one of your own.")
@click.option("--base-url", metavar="URL", help="The model's API; by default, the agent's own provider.")
@click.option("--key-env", "key_variable", metavar="NAME", help="The variable that holds its key.")
@_trial_flags
def run(as_json: bool, **request: Any) -> int:
    """Run scenarios and score them.

    It exits with 0 if a trial passed and every other passed or was blocked, and otherwise with 1.
    """
    if request["scripted"] is not None and (request["base_url"] or request["key_variable"]):
        raise click.UsageError("--scripted calls no provider, so it takes no --base-url or --key-env.")
    if request["scripted"] == "":
        raise click.UsageError("--scripted needs the name of a script.")
    _require_extra()
    from turnkeeper.cli.evaluating import evaluate

    return evaluate(request, as_json=as_json)


@command.command("probe")
@click.option("-o", "--output", type=FOLDER, help="Keep the reports here.")
@_trial_flags
def probe(output: Path | None, as_json: bool, **request: Any) -> int:
    """Show that the world's tools reach the model. It calls no provider."""
    _require_extra()
    from turnkeeper.cli.evaluating import evaluate

    with tempfile.TemporaryDirectory() as spare:
        request |= {"probe": True, "output": output or Path(spare).resolve()}
        return evaluate(request, as_json=as_json, kept=output is not None)


@command.command("compare")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option(
    "--vary",
    multiple=True,
    metavar="THING",
    help="Let the runs differ in this: agent, model, effort, provider, codex, config, skills, tool-mode, "
    "transport, script, scenarios or harness.",
)
@click.option("--fail-if-worse", is_flag=True, help="Exit with 1 if B is worse, or could not run what A did.")
@json_option
def compare(a: Path, b: Path, vary: tuple[str, ...], fail_if_worse: bool, as_json: bool) -> int:
    """Give the paired differences from run A to run B."""
    from turnkeeper.cli.render.scoreboard import format_comparison
    from turnkeeper.evals.reporting.compare import compare
    from turnkeeper.evals.reporting.report import read_report

    comparison = compare(read_report(a), read_report(b), vary)
    report(comparison, format_comparison(comparison), as_json=as_json)
    return int(fail_if_worse and comparison.may_be_worse)


@command.command("from-session")
@click.argument("session")
@click.option("-o", "--output", required=True, type=FOLDER, help="The folder of scenarios to add it to.")
@json_option
def from_session(session: str, output: Path, as_json: bool) -> None:
    """Turn a session into a regression test, which replays the model's answers at no cost."""
    from turnkeeper.client import Client
    from turnkeeper.evals.regression import write_regression

    written = write_regression(Client(), session, output)
    counts = {"turn": written.turns, "command": written.commands, "changed file": written.files}
    lines = [
        f"Wrote {written.scenario}: {', '.join(pluralize(count, noun) for noun, count in counts.items())}.",
        *written.notes,
        f"Replay it with `turnkeeper eval run {quote_for_shell(written.scenario)} --scripted good -o DIR`.",
    ]
    report(written, "\n".join(lines), as_json=as_json)
