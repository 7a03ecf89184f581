"""Finds the command, runs it, and turns an error into a message and an exit code."""

import gc
import importlib
import io
import keyword
import os
import sys

import click

from turnkeeper import __version__
from turnkeeper.api.errors import Problem, TurnkeeperError, problem
from turnkeeper.cli import commands
from turnkeeper.cli.help import format_example, write_jobs
from turnkeeper.cli.output import print_json, print_problem

COMPLETION_VARIABLE = "_TURNKEEPER_COMPLETE"


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])
        return sorted(name.removesuffix(".py").rstrip("_") for name in files if name[0].isalpha())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        # What an import makes lives until the exit, so collecting it would only slow the start.
        gc.disable()
        try:
            command: click.Command = importlib.import_module(f"{commands.__name__}.{module}").command
        finally:
            gc.freeze()
            gc.enable()
        command.epilog = format_example(cmd_name)
        if COMPLETION_VARIABLE in os.environ:
            from turnkeeper.cli.completion import add_name_completion

            add_name_completion(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_jobs(formatter, lambda name: self.get_command(ctx, name))


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="turnkeeper")
def cli() -> None:
    """Run Codex and other coding agents unattended, and never lose a turn.

    `turnkeeper COMMAND --help` has each command's flags, and an example.
    """


def _run() -> int | Problem:
    try:
        status = cli.main(prog_name="turnkeeper", complete_var=COMPLETION_VARIABLE, standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"See `{context.command_path if context else 'turnkeeper'} --help`."
        return problem("invalid_request", error.format_message(), hint=hint)
    except click.Abort:
        return 1
    except TurnkeeperError as error:
        return error.problem
    except UnicodeError as error:
        return problem("invalid_request", f"Some text is not valid UTF-8: {error}")
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            # Python would complain of it again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                click.echo(f"error: {error}", err=True)
            return 1
        # A closed pipe only means that its reader has had enough, as `head` does.
        return 1 if isinstance(error, BrokenPipeError) else problem("system_error", str(error))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that is not UTF-8 must not end a transcript at its first "·".
        sys.stdout.reconfigure(errors="backslashreplace")
    result = _run()
    # Spares the exit a last collection over every imported module, a tenth of a short command's time.
    gc.freeze()
    if isinstance(result, int):
        sys.exit(result)
    (print_json if "--json" in sys.argv else print_problem)(result)
    sys.exit(result.exit_code)
