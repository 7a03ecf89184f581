"""A worktree at its checkout's path, and the user's packages and caches."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from sandbox.scratch_host import FORMS, write
from support import need

from turnkeeper.sandbox import bubblewrap
from turnkeeper.sandbox.borrowing import with_caches, with_checkout


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def worktree(host):
    write(host.workspace / "src/mod.py", "WHOSE = 'checkout'")
    write(host.workspace / "node_modules/left/index.js", "user's")
    return write(host.data / "worktree/src/mod.py", "WHOSE = 'worktree'").parent.parent


def in_worktree(host, worktree, **changes):
    spec = host.spec(**{"cwd": worktree, "writable": (worktree,), **changes})
    return with_checkout(spec, worktree, host.workspace)


def test_an_editable_install_in_the_checkout_runs_the_worktrees_code(host, worktree):
    venv = host.workspace / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")) / "mod.pth", f"{host.workspace}/src")
    script = "; ".join(f"{top}/bin/python -c 'import mod; print(mod.WHOSE)'" for top in (venv, ".venv"))
    assert host.run(in_worktree(host, worktree), script).out == "worktree\n" * 2


def test_installing_shows_at_both_paths_lasts_and_leaves_the_checkout_alone(host, worktree):
    before = snapshot(host.workspace)
    other = host.workspace / "node_modules"
    script = (
        f"ls node_modules; test ! -e node_modules/new; rm -r {other}/left; touch {other}/new; ls node_modules"
    )
    assert host.run(in_worktree(host, worktree), script).out == "left\nnew\n"
    assert host.run(in_worktree(host, worktree), "ls node_modules").out == "new\n"
    assert snapshot(host.workspace) == before


def test_a_worktrees_own_packages_are_kept_and_a_link_is_not_borrowed(host, worktree):
    write(worktree / "node_modules/own")
    (host.workspace / ".venv").symlink_to(write(host.home / ".ssh/key").parent)
    assert host.run(in_worktree(host, worktree), "ls node_modules .venv/").out == "node_modules:\nown\n"


def test_a_read_only_worktree_borrows_too(host, worktree):
    result = host.run(
        in_worktree(host, worktree, writable=(), readable=(worktree,)), "ls node_modules; touch a"
    )
    assert result.out == "left\n"
    assert "Read-only" in result.err


def test_code_protected_in_the_checkout_does_not_cover_the_worktrees(host, worktree):
    spec = in_worktree(host, worktree, protected=(host.workspace / "src",))
    assert host.run(spec, f"cat {host.workspace}/src/mod.py").out == "WHOSE = 'worktree'"


def test_without_overlays_packages_are_read_only_and_caches_start_empty(host, worktree, monkeypatch):
    monkeypatch.setattr(bubblewrap, "supports_overlays", lambda *_: False)
    write(host.home / ".npm/old")
    spec = with_caches(in_worktree(host, worktree), host.variables)
    result = host.run(
        spec, "touch node_modules/new $npm_config_cache/new; ls node_modules; ls $npm_config_cache"
    )
    assert result.out == "left\nnew\n"


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_starts_warm_unless_confined(host, form):
    write(host.home / ".cache/pip/old", "warm")
    before = snapshot(host.home)
    script = 'mkdir -p "$PIP_CACHE_DIR" && cd "$PIP_CACHE_DIR" && touch new && ls'
    result = host.run(with_caches(host.spec(form), host.variables), script)
    assert result.out == ("new\n" if form == "confined" else "new\nold\n")
    assert snapshot(host.home) == before


USES = {
    "pip": f"{sys.executable} -m pip cache dir && mkdir -p $PIP_CACHE_DIR/http-v2",
    "cargo": "cd crate && cargo fetch && ls $CARGO_HOME/git/db",
    "npm": "tar czf a.tgz package && npm cache add ./a.tgz && ls $npm_config_cache/_cacache",
    "uv": f"uv pip install --offline -p {sys.executable} --target t *.whl && ls $UV_CACHE_DIR",
    "go": "go build -o out main.go && ls $GOCACHE",
}


def make_crate_with_git_dependency(host):
    dependency = host.workspace / "dependency"
    for folder in (dependency, host.workspace / "crate"):
        write(folder / "src/lib.rs", "")
        manifest = write(folder / "Cargo.toml", f'[package]\nname = "{folder.name}"\nversion = "1.0.0"\n')
    write(manifest, f'{manifest.read_text()}[dependencies]\ndependency.git = "file://{dependency}"\n')
    commit = "git init -q && git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm a"
    subprocess.run(commit, shell=True, check=True, cwd=dependency, env=host.variables)
    host.variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("tool", USES)
def test_a_real_tool_fills_its_cache_and_not_the_users(host, tool, used_before):
    need(shutil.which(tool), f"{tool} is not installed")
    write(host.workspace / "package/package.json", '{"name": "a", "version": "1.0.0"}')
    write(host.workspace / "main.go", "package main\nfunc main() {}\n")
    with zipfile.ZipFile(host.workspace / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
        wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("a-1.dist-info/RECORD", "")
    if tool == "cargo":
        make_crate_with_git_dependency(host)
    caches = [host.home / name for name in (".npm", ".cache/uv", ".cache/go-build", ".cache/pip", ".cargo")]
    for cache in caches if used_before else ():
        cache.mkdir(parents=True)
    result = host.run(with_caches(host.spec(), host.variables), USES[tool])
    assert result.code == 0, result.err
    assert result.out
    assert not any(map(snapshot, caches))
