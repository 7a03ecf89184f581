import shlex

import click
import pytest

from turnkeeper.cli.help import EXAMPLES
from turnkeeper.cli.main import cli


def test_every_command_is_listed_under_a_job(rig):
    assert sorted(EXAMPLES) == cli.list_commands(click.Context(cli))
    page = rig.cli("--help").stdout
    assert page.index("Finish a job:") < page.index("\n  task ") < page.index(EXAMPLES["task"])
    assert EXAMPLES["fork"] in rig.cli("fork", "--help").stdout


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_accepted_by_its_command(name):
    program, *words = shlex.split(EXAMPLES[name].partition(" > ")[0])
    assert (program, words[0]) == ("turnkeeper", name)
    command = cli
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(cli), words.pop(0))
    command.make_context(name, words)
