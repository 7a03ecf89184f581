import click
from click.shell_completion import get_completion_class

from turnkeeper.cli.main import COMPLETION_VARIABLE, cli
from turnkeeper.cli.output import json_option, report


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
def command(shell: str, as_json: bool) -> None:
    """Print a script that completes commands, flags and names in your shell.

    \b
    In ~/.bashrc:                  eval "$(turnkeeper completion bash)"
    In ~/.zshrc, after compinit:   eval "$(turnkeeper completion zsh)"
    In ~/.config/fish/config.fish: turnkeeper completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion
    script = completion(cli, {}, "turnkeeper", COMPLETION_VARIABLE).source()
    report({"script": script}, script, as_json=as_json)
