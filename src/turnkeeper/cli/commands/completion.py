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
    bash:  turnkeeper completion bash > ~/.local/share/bash-completion/completions/turnkeeper
    zsh:   turnkeeper completion zsh > ~/.zfunc/_turnkeeper, with ~/.zfunc in your fpath
    fish:  turnkeeper completion fish > ~/.config/fish/completions/turnkeeper.fish
    """
    completion = get_completion_class(shell)
    assert completion
    script = completion(cli, {}, "turnkeeper", COMPLETION_VARIABLE).source()
    report({"script": script}, script, as_json=as_json)
