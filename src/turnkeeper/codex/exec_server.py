"""The `bubblewrap` back end: all that touches the workspace goes to Codex's exec-server, in our sandbox."""

import sys
from dataclasses import replace
from pathlib import Path

import tomli_w

from turnkeeper.codex import exec_filter
from turnkeeper.codex.backend import Backend, Confinement
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.limits import create_monitor
from turnkeeper.codex.trusted_path import bwrap_of
from turnkeeper.codex.user_config import Table
from turnkeeper.sandbox.bubblewrap import build_environment, build_guard
from turnkeeper.sandbox.gateway.control import ensure_gateway
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.spec import PROGRAM_HOME, SandboxSpec
from turnkeeper.workspace.private_git.mounting import with_own_workspace

ENVIRONMENT_ID = "sandbox"
# Codex's own limit is 10 seconds, which a busy machine can exceed.
_START_SECONDS = 45


class BubblewrapBackend(Backend):
    environment_id = ENVIRONMENT_ID

    def confine(self, launch: Launch, sandbox: Sandbox, skills: tuple[Path, ...]) -> Confinement:
        binary = launch.program.binary
        bwrap = bwrap_of(binary)
        spec = build_spec(launch)
        spec = replace(spec, readable=(*spec.readable, *skills))
        server = (binary.with_name("codex-exec-server"), "--listen", "stdio")
        relay = (sys.executable, "-I", "-S", exec_filter.__file__) if spec.form == "nested" else ()
        command = ("/usr/bin/env", f"CODEX_HOME={PROGRAM_HOME}", *server)
        sandbox.prepare(bwrap, spec, command, launch.limits.create_cgroup(sandbox), relay=relay)
        if launch.network_rules:
            # Only a session's host can ask a person, and it sets the hold before each turn.
            sandbox.channel.write_rules(launch.network_rules.without_hold())
        create_monitor(sandbox, launch.limits, spec.storage).save()
        ensure_gateway(sandbox.folder.parent)
        # Commands inherit PATH from the exec-server, which adds the folders of `rg` and `apply_patch`.
        variables = {name: value for name, value in build_environment(spec).items() if name != "PATH"}
        guard = build_guard(bwrap, spec)
        inside = {
            name: _move_inside(server, spec, guard, variables)
            for name, server in launch.mcp_servers.inside.items()
        }
        profile = _build_nested_profile(spec) if spec.form == "nested" else None
        return Confinement(profile, variables, inside)


def build_spec(launch: Launch) -> SandboxSpec:
    """Describe a session's sandbox, for its Codex and for each command that runs without one."""
    policy = launch.sandbox
    # A missing path cannot be protected, and a command could then make it.
    for path in policy.protected:
        if path.name == ".codex" and path.parent.is_dir() and not path.is_symlink():
            path.mkdir(exist_ok=True)
    spec = policy.to_spec(launch.variables)
    return with_own_workspace(spec, policy.worktree) if policy.worktree else spec


def write_environments(codex_home: Path, sandbox: Sandbox, *, only: bool) -> None:
    """Tell a Codex that has yet to start how to start the sandbox, which it does at the first use.

    With `only`, each thread uses the sandbox, and Codex can start no MCP server outside. Otherwise a thread
    has no tools until it is given an environment: one that had both would let the model choose.
    """
    program, *arguments = sandbox.start_command
    sandboxed = {
        "id": ENVIRONMENT_ID,
        "program": program,
        "args": arguments,
        "initialize_timeout_sec": _START_SECONDS,
    }
    listed = {
        "default": ENVIRONMENT_ID if only else "none",
        "include_local": not only,
        "environments": [sandboxed],
    }
    (codex_home / "environments.toml").write_text(tomli_w.dumps(listed), encoding="utf-8")


def _build_nested_profile(spec: SandboxSpec) -> Table:
    """Return Codex's stock profile with our write roots. Our sandbox is what limits the network."""
    access = {str(root): "write" for root in spec.write_roots if root != spec.cwd}
    return {
        "extends": ":workspace" if spec.writable else ":read-only",
        "filesystem": access | {str(root): "read" for root in spec.guarded},
        "network": {"enabled": True},
    }


def _move_inside(server: Table, spec: SandboxSpec, guard: list[str], variables: dict[str, str]) -> Table:
    """Return an MCP server's config for the sandbox, where Codex puts no profile around it."""
    words = [*guard, server["command"], *server.get("args", [])]
    return {
        **server,
        "environment_id": ENVIRONMENT_ID,
        "command": words[0],
        "args": words[1:],
        "cwd": str(spec.cwd / server.get("cwd", ".")),
        "env": {**variables, **server.get("env", {})},
    }
