"""The flags that set a session's options."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from turnkeeper.api.options import Skill

F = TypeVar("F", bound=Callable[..., Any])


class _Seconds(click.types.FloatParamType):
    """A finite number of seconds.

    Not `FloatRange`, which takes `nan` and `inf`. JSON would turn those into "no limit".
    """

    name = "number of seconds"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "SECONDS"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds: float = super().convert(value, param, ctx)
        if not 0 < seconds < float("inf"):
            self.fail(f"{value!r} is not a finite number above 0.", param, ctx)
        return seconds


SECONDS = _Seconds()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise click.UsageError(f"{path} cannot be read as UTF-8 text: {error}") from error


def parse_pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all(text.find("=") > 0 for text in given):
        raise click.BadParameter("expected NAME=VALUE")
    return dict(text.split("=", 1) for text in given)


def _read_secrets(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> dict[str, str]:
    for name in names:
        if "=" in name:
            raise click.BadParameter("give the name of a variable: a value here would show in `ps`")
        if name not in os.environ:
            raise click.BadParameter(f"the variable {name} is not set")
    return {name: os.environ[name] for name in names}


def _parse_mcp_servers(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    servers: dict[str, Any] = {}
    for name, target in parse_pairs(context, parameter, given).items():
        try:
            command, *arguments = shlex.split(target)
        except ValueError as error:
            raise click.BadParameter(f"{name} needs a command or a URL") from error
        is_url = command.startswith(("http://", "https://"))
        servers[name] = {"url": target} if is_url else {"command": command, "args": arguments}
    return servers


def _read_skills(_: click.Context, __: click.Parameter, folders: tuple[Path, ...]) -> list[Skill]:
    if not folders:
        return []
    from turnkeeper.codex.skills import read_skill

    try:
        return [read_skill(path if path.is_dir() else path.parent) for path in folders]
    except (OSError, ValueError) as error:
        raise click.BadParameter(str(error)) from error


AGENT_HELP = "codex (the default), claude, gemini, or one of your own."
_FLAGS = [
    click.option("-m", "--model", help="The model; by default, the one in the agent's config."),
    click.option("--effort", help="Reasoning effort, such as low or high."),
    click.option("-p", "--profile", metavar="NAME", help="Lay NAME.config.toml over your Codex config."),
    click.option(
        "--permissions",
        type=click.Choice(["read-only", "workspace-write", "full-access"]),
        help="What commands may write.",
    ),
    click.option("--read-only", is_flag=True, help="Short for --permissions read-only."),
    click.option("--network/--no-network", default=None, help="Let commands use the network."),
    click.option(
        "--allow-host",
        "allow_hosts",
        multiple=True,
        metavar="HOST[:PORT]",
        help="Let commands reach one host.",
    ),
    click.option("--apps/--no-apps", default=None, help="Let Codex use your ChatGPT account's apps."),
    click.option(
        "--confined/--no-confined", default=None, help="Let commands read only the system and workspace."
    ),
    click.option(
        "--writable",
        "--add-dir",
        multiple=True,
        type=click.Path(resolve_path=True),
        help="Let commands write in another folder.",
    ),
    click.option("--readable", multiple=True, type=click.Path(resolve_path=True), help="Show a hidden path."),
    click.option(
        "--approvals", type=click.Choice(["ask", "deny"]), help="Ask a person for more, or always deny."
    ),
    click.option("--allow", multiple=True, metavar="PREFIX", help="Approve commands that begin so."),
    click.option(
        "--env", multiple=True, metavar="NAME=VALUE", callback=parse_pairs, help="A variable for commands."
    ),
    click.option(
        "--secret",
        "secrets",
        multiple=True,
        metavar="NAME",
        callback=_read_secrets,
        help="Give commands this variable of your shell, and redact it.",
    ),
    click.option("--instructions", help="Standing instructions for the model."),
    click.option(
        "--mcp",
        "mcp_servers",
        multiple=True,
        metavar="NAME=COMMAND|URL",
        callback=_parse_mcp_servers,
        help="An MCP server.",
    ),
    click.option(
        "--skill",
        "skills",
        multiple=True,
        type=click.Path(exists=True, resolve_path=True, path_type=Path),
        callback=_read_skills,
        help="A folder with a SKILL.md.",
    ),
    click.option("--actions", multiple=True, metavar="FILE[.ACTION]", help="Grant declared actions."),
    click.option(
        "--text-fallback/--no-text-fallback", default=None, help="Let a plain model call stand in for Codex."
    ),
    click.option(
        "--metadata", multiple=True, metavar="KEY=VALUE", callback=parse_pairs, help="To filter `ls` by."
    ),
    click.option(
        "--expires-after", type=SECONDS, metavar="SECONDS", help="Expire after so long without a turn."
    ),
    click.option(
        "--session-token-budget", type=click.IntRange(min=1), metavar="TOKENS", help="For all its turns."
    ),
    click.option("--max-memory", metavar="SIZE", help="Memory for all commands together, such as 4G."),
    click.option(
        "--max-processes",
        type=click.IntRange(min=1),
        metavar="COUNT",
        help="Processes and threads for all commands together.",
    ),
    click.option(
        "--max-disk",
        metavar="SIZE",
        help="Disk for the session's worktree, /tmp and caches, and what uploads put in the trash.",
    ),
]


def option_flags(command: F) -> F:
    return click.option("--agent", metavar="NAME", help=AGENT_HELP)(option_flags_without_agent(command))


def option_flags_without_agent(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def drop_unset(flags: dict[str, Any]) -> dict[str, Any]:
    """Keep only the flags that were typed, so that the rest stays as it is."""
    return {name: value for name, value in flags.items() if value is not None and value not in ((), [], {})}


def parse_options(flags: dict[str, Any]) -> dict[str, Any]:
    options = drop_unset(flags)
    if options.pop("read_only") and options.setdefault("permissions", "read-only") != "read-only":
        raise click.UsageError("--read-only contradicts --permissions.")
    if "session_token_budget" in options:
        options["token_budget"] = options.pop("session_token_budget")
    return options


def read_prompt(prompt: str) -> str:
    if prompt != "-":
        return prompt
    if sys.stdin is None:
        raise click.UsageError("`-` reads the prompt from standard input, which is closed.")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.UsageError(f"The prompt is not UTF-8 text: {error}") from error
