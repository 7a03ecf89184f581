"""What changes in a sandbox while it runs."""

import socket
import sys
from pathlib import Path

import pytest
from sandbox.scratch_host import BWRAP, FORMS, write
from support import eventually

from turnkeeper.sandbox.borrowing import with_checkout
from turnkeeper.sandbox.bubblewrap import build_guard
from turnkeeper.sandbox.gateway.control import ensure_gateway


def start_command(host, spec):
    """Start a sandbox with a command that waits. Return the sandbox, and the root that the command sees."""
    sandbox = host.start(spec, [*build_guard(BWRAP, spec), "/bin/cat"])
    ensure_gateway(host.sandboxes)

    def find_command():
        return next(
            (path for path in sandbox.list_processes() if (path / "comm").read_text() == "cat\n"), None
        )

    return sandbox, eventually(find_command) / "root"


@pytest.mark.parametrize("form", ["alone", "nested"])
def test_a_running_command_sees_no_store_or_socket_that_is_made_later(host, form):
    write(host.home / ".config/editor/settings", "kept\n")
    write(host.home / ".config/gcloud/opened", "opened\n")
    (host.home / ".cache").mkdir()
    sandbox, root = start_command(host, host.spec(form, readable=(host.home / ".config/gcloud",)))
    config = host.home / ".config"
    eventually(lambda: not config.samefile(f"{root}{config}"))
    token = write(host.home / ".cache/huggingface/token", "DUMMY")
    for store in (".ssh/key", ".config/gh/hosts.yml", ".local/share/keyrings/login"):
        assert not Path(f"{root}{write(host.home / store, 'DUMMY')}").exists()

    address = config / "editor/s"
    with socket.create_server(str(address), family=socket.AF_UNIX):
        eventually(
            lambda: Path(f"{root}{address}").is_char_device() and Path(f"{root}{token}").is_char_device()
        )
        connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{address}')"
        script = f'cat ~/.config/editor/settings ~/.config/gcloud/opened; {sys.executable} -c "{connect}"'
        result = host.enter(sandbox, script)
    assert result.out == "kept\nopened\n" and "ConnectionRefusedError" in result.err


def test_the_data_folder_and_a_worktree_in_it_stay_as_they_were_in_a_rebuilt_folder(host):
    share = host.home / ".local/share"
    write(share / "turnkeeper/server.json", "DUMMY")
    (worktree := share / "turnkeeper/worktree").mkdir()
    spec = host.spec(cwd=worktree, writable=(worktree,), hidden=(share / "turnkeeper",))
    sandbox, root = start_command(host, spec)
    eventually(lambda: not share.samefile(f"{root}{share}"))
    assert host.enter(sandbox, "touch made; ls ..").out == "worktree\n" and (worktree / "made").exists()


def test_a_store_is_hidden_when_it_appears_in_a_home_that_is_the_workspace(host):
    sandbox, root = start_command(host, host.spec("nested", cwd=host.home, writable=(host.home,)))
    key = write(host.home / ".ssh/key", "DUMMY")
    eventually(lambda: not Path(f"{root}{key}").exists())
    assert host.enter(sandbox, "mkdir ~/new && ls -A ~/.ssh").out == "" and (host.home / "new").is_dir()


def test_a_borrowed_folder_can_be_removed_for_good_and_the_users_stays(host):
    package = write(host.workspace / "node_modules/left-pad/index.js")
    write(host.workspace / ".venv/pyvenv.cfg", "borrowed\n")
    (worktree := host.data / "worktree").mkdir(parents=True)

    def run(script):
        spec = with_checkout(host.spec(cwd=worktree, writable=(worktree,)), worktree, host.workspace)
        result = host.run(spec, script)
        return result.out + result.err

    assert run("rm .venv 2>/dev/null; rm -r node_modules && ls -A") == ".venv\n"
    assert run("ls -A; cat .venv/pyvenv.cfg") == ".venv\nborrowed\n"
    assert package.exists()


@pytest.mark.parametrize("form", FORMS)
def test_commands_make_a_browsers_namespaces_but_mounts_only_in_a_sandbox_that_holds_another(host, form):
    spec = host.spec(form)
    script = (
        "unshare -U --pid --net --fork echo browser; unshare -U --mount --propagation unchanged echo mounts"
    )
    printed = {host.run(spec, script).out, host.enter(host.start(spec), script).out}
    assert printed == {{"nested": "browser\nmounts\n", "alone": "browser\n", "confined": ""}[form]}


def test_a_command_can_neither_raise_the_limit_on_mounts_nor_use_the_rights_that_set_it(host):
    raising = (
        "echo 9 > /proc/sys/user/max_mnt_namespaces; unshare -U --mount --propagation unchanged echo mounts"
    )
    script = f"{raising}; unshare -Ur sh -c '{raising}'; grep -h CapPrm /proc/1/status /proc/self/status"
    for result in (host.run(host.spec(), script), host.enter(host.start(host.spec()), script)):
        assert result.out == "CapPrm:\t0000000000000000\n" * 2
