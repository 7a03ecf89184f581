"""Starts an agent in its session's sandbox, with a dummy key, so that it outlives us."""

import json
import os
import secrets
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil

from turnkeeper.agents import relay
from turnkeeper.agents.home import build_placeholders, fill, write_home
from turnkeeper.agents.launch import AgentLaunch
from turnkeeper.agents.providers import CONVENTIONS
from turnkeeper.codex.exec_server import build_spec
from turnkeeper.codex.home import Home
from turnkeeper.codex.limits import create_monitor
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.trusted_path import bwrap_of
from turnkeeper.files import SYSTEM_PATH, write_private
from turnkeeper.process.tracking import RELAY_MARKER, Process
from turnkeeper.sandbox.gateway.control import connect_gateway, connect_model, ensure_gateway
from turnkeeper.sandbox.gateway.meter import MODEL_PORT, ModelRoute
from turnkeeper.sandbox.reserving import reserving
from turnkeeper.sandbox.spec import SandboxSpec


def start_agent(homes: Path, launch: AgentLaunch) -> tuple[Home, Process]:
    """Start an agent whose input is the home's FIFO, and whose output is its spool. It blocks."""
    home = Home.create_empty(homes)
    try:
        home.record_reserved(launch.reserved)
        with reserving(launch.reserved) as locks:
            _prepare(home, launch, locks)
            process = _spawn(home, launch, locks)
        if launch.provider or launch.sandbox.bubblewrap:
            ensure_gateway(home.sandbox.folder.parent)
    except BaseException:
        discard_homes([home.folder])
        raise
    return home, process


def connect_agent(home: Home) -> None:
    """Wait until the gateway serves a started agent. It blocks."""
    connect_gateway(home.sandbox)
    connect_model(home.sandbox)


def is_guarded(home: Home, launch: AgentLaunch) -> bool:
    """Tell whether the reserved paths are still read-only. A mount goes when the user removes its folder."""
    if not launch.reserved:
        return True
    root = f"/proc/{home.sandbox.find_init()}/root"
    paths = (path for path in launch.reserved if os.access(path.parent, os.W_OK) and not path.is_symlink())
    try:
        return all(os.statvfs(f"{root}{path}").f_flag & os.ST_RDONLY for path in paths)
    except OSError:
        return False


def _prepare(home: Home, launch: AgentLaunch, locks: list[int]) -> None:
    """Write all that the relay, the sandbox and the gateway need."""
    settings = launch.agent.settings
    route = _plan_route(launch)
    url = f"http://127.0.0.1:{route.port}" if route else ""
    placeholders = build_placeholders(launch, url, route.dummy_key if route else "")
    fixed = write_home(launch, placeholders)

    own = {settings.home_env or "HOME": str(launch.home)}
    if route:
        usual = CONVENTIONS[route.provider.api]
        own |= {usual.url_variable: url, usual.key_variable: route.dummy_key}
        home.sandbox.meter.write_route(route)
    own |= {name: fill(text, placeholders) for name, text in settings.env.items()} | launch.configuration.env
    command = [fill(word, placeholders) for word in launch.command]

    if launch.sandbox.bubblewrap:
        sandbox = home.sandbox
        bwrap = bwrap_of(launch.commands.program.binary)
        sandbox.prepare(bwrap, _build_spec(launch, own, fixed), command, launch.limits.create_cgroup(sandbox))
        create_monitor(sandbox, launch.limits, launch.sandbox.temporary.parent).save()
        if launch.network_rules:
            # Only a session's host can ask a person, and it sets the hold before each turn.
            sandbox.channel.write_rules(launch.network_rules.without_hold())
        started = {"command": sandbox.start_command, "environment": {}}
    else:
        launch.sandbox.temporary.mkdir(mode=0o700, exist_ok=True)
        started = {"command": command, "environment": launch.variables | own | home.marker}
    write_private(home.folder / "agent.json", json.dumps({**started, "locks": locks}).encode(), durable=False)


def _plan_route(launch: AgentLaunch) -> ModelRoute | None:
    if launch.provider is None:
        return None
    network = launch.network_rules is None
    port = MODEL_PORT
    if network:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
    dummy_key = f"turnkeeper-dummy-{secrets.token_hex(16)}"
    return ModelRoute(provider=launch.provider, port=port, dummy_key=dummy_key, network=network)


def _build_spec(launch: AgentLaunch, own_variables: dict[str, str], fixed: list[Path]) -> SandboxSpec:
    spec = build_spec(replace(launch.commands, variables=launch.variables))
    return replace(
        spec,
        # The nested form counts on Codex's own sandbox to guard the disk.
        form="alone" if spec.form == "nested" else spec.form,
        writable=(*spec.writable, launch.home, launch.conversation),
        readable=(*spec.readable, *launch.program_files),
        # A link could lead to a hidden path, which protecting would show.
        protected=(
            *spec.protected,
            *launch.program_files,
            *(path for path in (*fixed, *launch.reserved, *launch.protected) if not path.is_symlink()),
        ),
        environment={**spec.environment, **own_variables},
    )


def _spawn(home: Home, launch: AgentLaunch, locks: list[int]) -> Process:
    # The relay holds both ends of the FIFO, so it sees no end of input when we die.
    with (
        home.fifo.open("r+b", buffering=0) as fifo,
        home.spool.open("ab") as spool,
        home.stderr.open("ab") as log,
    ):
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", relay.__file__, home.folder / "agent.json"],
            stdin=fifo,
            stdout=spool,
            stderr=log,
            pass_fds=locks,
            cwd=launch.sandbox.workspace,
            env={**home.marker, RELAY_MARKER: str(home.folder), "PATH": SYSTEM_PATH},
            start_new_session=True,
        )
    return Process(psutil.Process(child.pid), child)
