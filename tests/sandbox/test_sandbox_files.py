"""What a sandbox can read and write."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sandbox.scratch_host import EXEC_SERVER, FORMS, ScratchHost, write
from support import refused

import turnkeeper
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.private import list_linked_files
from turnkeeper.sandbox.spec import PROGRAM_HOME, Mount

every_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture
def in_tmp(tmp_path_factory):
    """A folder in the host's /tmp, unlike `tmp_path` here."""
    return tmp_path_factory.mktemp("host")


def replace_file(path, text):
    write(path.with_name("draft"), text).replace(path)


def run_unguarded(host, spec, script):
    """As the sandbox's own program runs it. Nested, that is an approved escalation."""
    sandbox = host.start(spec, ["/bin/sh", "-c", f"read -r _; {script}"])
    return host.processes[sandbox].communicate(b"\n")[0].decode()


@every_form
def test_the_workspace_is_writable_and_the_rest_is_not(host, form):
    notes = write(host.home / "notes/todo", "milk")
    result = host.run(host.spec(form), f"echo made > new; echo no > {notes}; cat {notes}; id -un")
    assert (host.workspace / "new").read_text() == "made\n"
    assert notes.read_text() == "milk"
    user = subprocess.check_output(["id", "-un"], text=True)
    assert result.out == ("" if form == "confined" else "milk") + user


@every_form
def test_temporary_folders_are_the_sessions_own(host, form, in_tmp):
    write(in_tmp / "hosts")
    names = " ".join(f"{folder}/{host.root.name}" for folder in ("/tmp", "/var/tmp", "/dev/shm"))
    assert host.run(host.spec(form), f"touch {names} && test ! -e {in_tmp}/hosts").code == 0
    assert not any(map(os.path.exists, names.split()))
    assert host.run(host.spec(form), f"ls {names}").out.split() == names.split()[:2]
    assert host.run(host.spec(form, storage=host.data / "other"), f"ls {names}").out == ""


@every_form
def test_the_callers_variables_and_processes_are_out_of_sight(host, form):
    spec = host.spec(form, environment={"GIVEN": "on purpose"})
    sandbox = host.start(spec, env={"PROVIDER_KEY": "not-for-commands"})
    assert Path(f"/proc/{sandbox.find_init()}/environ").read_bytes() == b""
    seen = host.enter(sandbox, "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline").out
    assert "GIVEN=on purpose" in seen
    assert "not-for-commands" not in seen
    assert host.enter(sandbox, f"test -e /proc/{os.getpid()}").code == 1


@pytest.mark.parametrize("form", ["alone", "nested"])
def test_logins_stay_hidden_when_they_are_replaced_or_made_later(host, form):
    existing = [".ssh/id_ed25519", ".netrc", ".git-credentials", ".config/gh/hosts.yml", ".codex/auth.json"]
    existing += [".local/share/fish/fish_history", ".histfile", ".node_repl_history", ".sqlite_history"]
    for name in existing:
        write(host.home / name, "LOGIN")
    write(host.data / "token", "LOGIN")
    write(host.home / ".npmrc", "//registry.test/:_authToken=LOGIN")
    (host.home / ".ssh/linked").symlink_to(write(host.home / "dotfiles/key", "LOGIN"))
    (host.home / ".pypirc").symlink_to(write(host.home / "dotfiles/pypirc", "LOGIN"))
    write(host.home / ".config/git/config", "open")
    sandbox = host.start(host.spec(form))
    search = f"grep -rl -e LOGIN -e open {host.root}"
    assert host.enter(sandbox, search).out == f"{host.home}/.config/git/config\n"
    for name in (*existing, ".aws/credentials", ".config/git/credentials"):
        replace_file(host.home / name, "LOGIN")
    assert host.enter(sandbox, search).out == f"{host.home}/.config/git/config\n"


def test_a_store_in_the_config_folder_is_hidden_from_the_start_after_it_appears(host):
    write(host.home / ".config/other/file", "open")
    before = host.spec()
    write(host.home / ".config/gcloud/credentials.db", "LOGIN")
    assert host.spec() != before
    assert host.run(host.spec(), "cat ~/.config/*/*").out == "open"


@every_form
def test_a_hidden_home_shares_its_skills_but_not_its_renewed_login(host, form):
    codex = host.root / "codex"
    skill = write(codex / "skills/a/SKILL.md", "skill")
    login = write(host.root / "dotfiles/auth.json", "first")
    (codex / "auth.json").symlink_to(login)
    spec = host.spec(form, hidden=(codex, *list_linked_files(codex)), readable=(codex / "skills",))
    sandbox = host.start(spec)
    for path in (login, codex / "auth.json"):
        replace_file(path, "renewed")
    assert host.enter(sandbox, f"cat {skill} {login} {codex}/auth.json").out == "skill"


def test_readable_opens_one_hidden_path_for_reading(host):
    for name in (".ssh/known_hosts", ".ssh/key", ".netrc", ".aws/config"):
        write(host.home / name, f"{name} ")
    spec = host.spec(readable=(host.home, host.home / ".ssh/known_hosts", host.home / ".netrc"))
    result = host.run(spec, "cd; cat .ssh/* .netrc .aws/config; echo >> .netrc")
    assert result.out == ".ssh/known_hosts .netrc "
    assert "Read-only" in result.err


def test_a_workspace_that_is_the_home_takes_new_files_and_still_hides_logins(host):
    write(host.home / ".netrc", "LOGIN")
    write(host.home / ".config/gh/hosts.yml", "LOGIN")
    spec = host.spec(cwd=host.home, writable=(host.home,))
    assert host.run(spec, "touch new; mv .config moved; grep -r LOGIN .").out == ""
    assert (host.home / "new").exists()
    assert (host.home / ".config/gh/hosts.yml").exists()


@pytest.mark.parametrize("form", ["alone", "nested"])
def test_a_hosts_socket_is_reachable_only_if_readable(host, form):
    path = host.root / "s/agent"
    path.parent.mkdir()
    connect = f"{sys.executable} -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        assert "FileNotFoundError" in host.run(host.spec(form), connect).err
        assert host.run(host.spec(form, readable=(path,)), connect).code == 0


def test_nested_leaves_the_disk_writable_except_what_is_protected(host):
    other = write(host.home / "other/file", "old")
    code = write(host.home / "tools/install/code.py", "old")
    spec = host.spec("nested", protected=(code.parent,), writable=(host.workspace, code.parent))
    run_unguarded(host, spec, f"echo new > {other}; echo new > {code}; mv ~/tools/install ~/tools/gone")
    assert other.read_text() == "new\n"
    assert code.read_text() == "old"


def test_nested_has_tmp_at_its_own_path_too_and_no_more_of_the_data_folder(host):
    write(host.data / "token")
    spec = host.spec("nested")
    assert host.run(spec, f"touch /tmp/a; find {host.data} -type f").out == f"{spec.storage}/tmp/a\n"


def test_a_protected_folder_cannot_be_moved_out_of_the_way(host):
    code = write(host.workspace / "a/b/code.py", "old")
    host.run(
        host.spec(protected=(code.parent,)), "mv a z; mkdir -p a/b; echo new > a/b/code.py; touch a/free"
    )
    assert code.read_text() == "old"
    assert (host.workspace / "a/free").exists()


@every_form
def test_turnkeepers_install_is_never_writable(host, form):
    install = (Path(sys.prefix), Path(turnkeeper.__file__).parent)
    checks = "; ".join(f"test -r {path} && test ! -w {path} && echo safe" for path in install)
    assert run_unguarded(host, host.spec(form, writable=(host.workspace, *install)), checks) == "safe\n" * 2


@every_form
@pytest.mark.parametrize("name", ["a b'c\"$(d)`e`*[f]", "--bind,x:y\\z\nw", os.fsdecode(b"\xff\xe4\xb8\xad")])
def test_any_folder_name_works(host, form, name):
    workspace = host.home / name
    lent = write(workspace / "lent/file", "lent").parent
    host.sandboxes = host.data / name
    spec = host.spec(
        form,
        cwd=workspace,
        writable=(workspace,),
        storage=host.data / f"{name}2",
        mounts=(Mount(lent, lent, "overlay"),),
    )
    script = "pwd; cat lent/file; touch made lent/made"
    for result in (host.run(spec, script), host.enter(host.start(spec), script)):
        assert (result.code, result.out) == (0, f"{workspace}\nlent")
    assert (workspace / "made").exists()
    assert not (lent / "made").exists()


def test_a_workspace_under_tmp_works(host, in_tmp):
    spec = host.spec(cwd=in_tmp, writable=(in_tmp,))
    for name in ("first", "second"):
        assert host.run(spec, f"touch {name}").code == 0
    assert sorted(os.listdir(in_tmp)) == ["first", "second"]


def test_a_link_left_where_a_mount_goes_is_refused(host):
    source = write(host.root / "source/file").parent
    assert host.run(host.spec(), f"ln -s {shlex.quote(str(host.home))} /tmp/way").code == 0
    with refused("sandbox_unavailable") as caught:
        host.run(host.spec(mounts=(Mount(source, Path("/tmp/way/in"), "read"),)), "true")
    assert "tmp/way is a link" in str(caught.value)


def test_a_nul_in_a_variable_is_refused(host):
    with refused("invalid_request"):
        host.run(host.spec(environment={"A": "b\0--share-net"}), "true")


@every_form
def test_the_exec_server_answers_from_inside(host, form):
    spec = host.spec(
        form, environment={**host.variables, "CODEX_HOME": str(PROGRAM_HOME)}, protected=(EXEC_SERVER,)
    )
    process = host.processes[host.start(spec, [EXEC_SERVER, "--listen", "stdio"])]
    process.stdin.write(b'{"id":1,"method":"initialize","params":{"clientName":"test"}}\n')
    process.stdin.flush()
    assert "sessionId" in json.loads(process.stdout.readline())["result"]


@every_form
def test_a_home_and_data_folder_under_tmp_work_at_every_start(in_tmp, form):
    host = ScratchHost(in_tmp)
    write(host.home / ".gitconfig", "open")
    write(host.home / ".netrc", "LOGIN")
    write(host.data / "token", "LOGIN")
    script = f"touch made && cat ~/.gitconfig ~/.netrc {host.data}/token"
    with closing(host):
        for _ in range(2):
            assert host.run(host.spec(form, readable=(host.home,)), script).out == "open"


@pytest.mark.skipif(os.getuid() != 0, reason="only root sees into another user's private folder")
@pytest.mark.parametrize("form", ["alone", "nested"])
def test_a_socket_in_another_users_private_folder_does_not_stop_the_start(host, tmp_path, form):
    (theirs := tmp_path / "theirs" / "run").mkdir(parents=True)
    with socket.create_server(str(theirs / "db.sock"), family=socket.AF_UNIX):
        os.chown(theirs.parent, 65534, 65534)
        theirs.parent.chmod(0o700)
        assert host.run(host.spec(form), f"ls {theirs} 2>&- || echo closed").out == "closed\n"


def test_a_command_runs_although_a_hidden_sockets_folder_goes_as_it_starts(host, monkeypatch):
    folder = host.workspace / "server" / "run"
    folder.mkdir(parents=True)
    prepare = Sandbox.prepare

    def prepare_then_remove(*arguments):
        prepare(*arguments)
        shutil.rmtree(folder.parent, ignore_errors=True)

    monkeypatch.setattr(Sandbox, "prepare", prepare_then_remove)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "socket"))
        server.listen()
        assert host.run(host.spec("nested"), "echo ran").out == "ran\n"
