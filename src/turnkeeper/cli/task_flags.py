"""The flags that describe a task."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from turnkeeper.cli.flags import AGENT_HELP, SECONDS, drop_unset, option_flags_without_agent, parse_options

F = TypeVar("F", bound=Callable[..., Any])

check_option = click.option("--check", metavar="COMMAND", help="Exits with 0 when the work is done.")
attempts_option = click.option("--attempts", type=click.IntRange(1, 100), help="At most so many; 3.")

_FIELDS = (
    *("workspace", "repository", "ref", "check", "attempts", "best_of", "protect", "copy", "setup"),
    *("check_timeout", "timeout", "token_budget", "author"),
)
_PULL_REQUEST_FIELDS = ("base", "title", "draft", "closes", "rounds")
_PULL_REQUEST_FLAGS = [
    click.option(
        "--pr-base", "base", metavar="BRANCH", help="Merge into this; by default, where it started."
    ),
    click.option("--pr-title", "title", metavar="TEXT", help="By default, the prompt's first line."),
    click.option("--draft", is_flag=True, default=None, help="Open a draft, even if the task fails."),
    click.option(
        "--closes", type=click.IntRange(min=1), metavar="ISSUE", help="Merging it closes this issue."
    ),
    click.option(
        "--rounds", type=click.IntRange(0, 100), metavar="N", help="Answer reviews and failed CI N times; 5."
    ),
]
_FLAGS = [
    click.option(
        "-C", "workspace", type=click.Path(), help="A folder in the repository; by default, this one."
    ),
    click.option("--repository", metavar="URL", help="Work in a clone of this instead."),
    click.option("--ref", help="The branch, tag or commit to start from; by default, HEAD."),
    check_option,
    attempts_option,
    click.option(
        "--best-of", type=click.IntRange(1, 16), metavar="N", help="The smallest passing diff of N."
    ),
    click.option(
        "--protect", multiple=True, metavar="GLOB", help="Paths that must not change, as in .gitignore."
    ),
    click.option("--copy", multiple=True, metavar="GLOB", help="Ignored files that it needs, such as .env."),
    click.option(
        "--setup", metavar="COMMAND", help="Prepares the workspace and each check, with the network."
    ),
    click.option(
        "--check-timeout", type=SECONDS, metavar="SECONDS", help="A longer check fails the attempt; 1800."
    ),
    click.option("--timeout", type=SECONDS, metavar="SECONDS", help="For each candidate's turns; 4 hours."),
    click.option(
        "--token-budget", type=click.IntRange(min=1), metavar="TOKENS", help="For all its turns; 50,000,000."
    ),
    click.option("--author", metavar="'NAME <EMAIL>'", help="Of the commit; by default, git's user."),
    click.option(
        "--pr", is_flag=True, help="Push the branch and open a pull request. The next five imply it."
    ),
    *_PULL_REQUEST_FLAGS,
    click.option("--agent", "agents", multiple=True, metavar="NAME", help=f"{AGENT_HELP} Several compete."),
    option_flags_without_agent,
]


def task_flags(command: F) -> F:
    return _add_flags(_FLAGS, command)


def pull_request_flags(command: F) -> F:
    return _add_flags(_PULL_REQUEST_FLAGS, command)


def _add_flags(flags: Sequence[Callable[[Any], Any]], command: F) -> F:
    for flag in reversed(flags):
        command = flag(command)
    return command


def parse_task_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the task's fields that were typed."""
    fields = drop_unset({flag: flags.pop(flag) for flag in _FIELDS})
    if "workspace" in fields and "repository" in fields:
        raise click.UsageError("Give either -C or --repository.")
    pull_request = drop_unset({flag: flags.pop(flag) for flag in _PULL_REQUEST_FIELDS})
    if flags.pop("pr") or pull_request:
        fields["pull_request"] = pull_request or True
    agents = flags.pop("agents")
    if len(agents) > 1:
        fields["agents"] = agents
    elif agents:
        flags["agent"] = agents[0]
    return {**fields, "options": parse_options(flags)}
