"""Runs one command with a time limit, in a sandbox that runs or in a new one."""

import contextlib
import os
import select
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.redaction import error_excerpt
from turnkeeper.sandbox.bubblewrap import build_guard
from turnkeeper.sandbox.gateway.channel import NetworkRules
from turnkeeper.sandbox.gateway.control import connect_gateway, ensure_gateway
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.limits import Limits
from turnkeeper.sandbox.spec import SandboxSpec

# Takes each piece of output, with the descriptor that it was written to: 1 or 2.
OnOutput = Callable[[int, bytes], None]
# Called several times a second. To end the command early, raise from it.
OnPoll = Callable[[Sandbox], None]

_BEGUN = b"begun\n"
# Says that the sandbox is up, which tells a command that failed from one that never ran. Then it
# waits for the gateway. Codex's bubblewrap leaves SIGPIPE ignored, which no shell can undo.
_LAUNCH = """
import os, sys, signal
os.write(1, b"begun\\n")
os.read(0, 1) or sys.exit(1)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *sys.argv[1:]])
"""
_LAUNCHER = (os.path.realpath(sys.executable), "-I", "-S", "-c", _LAUNCH)
# More than a pipe holds, so one read empties it.
_CHUNK = 1 << 20
_POLL_SECONDS = 0.1
_START_SECONDS = 600
_RETRIES = 2


class NotStarted(TurnkeeperError):
    """Bubblewrap gave up before the command began."""


def plan_start_attempts() -> Iterator[contextlib.AbstractContextManager[None]]:
    """Yield a context for each try at starting a sandbox. All but the last swallow `NotStarted`.

    Mounts are planned before the start, and a folder among them, such as a socket's, can go in between.
    """
    for _ in range(_RETRIES):
        yield contextlib.suppress(NotStarted)
    yield contextlib.nullcontext()


def run_inside(
    sandbox: Sandbox,
    command: Sequence[str],
    *,
    timeout: float,
    on_output: OnOutput,
    on_poll: OnPoll | None = None,
) -> int | None:
    """Run a command in a running sandbox. Returns its exit code, or None if it ran out of time.

    It blocks. What the command leaves in the background lasts as long as the sandbox.
    """
    entering = sandbox.build_enter_command([*_LAUNCHER, *command])
    if entering is None:
        hint = "Run the command again."
        raise TurnkeeperError.of("sandbox_unavailable", "The session's sandbox has ended.", hint=hint)
    return _run(sandbox, entering, timeout, on_output, on_poll)


def run_in_new_sandbox(
    sandbox: Sandbox,
    bwrap: Path,
    spec: SandboxSpec,
    command: Sequence[str],
    *,
    timeout: float,
    on_output: OnOutput,
    on_poll: OnPoll | None = None,
    rules: NetworkRules | None = None,
    limits: Limits | None = None,
) -> int | None:
    """Run a command in a sandbox of its own. Returns its exit code, or None if it ran out of time.

    It blocks, and leaves no process behind. Without `rules` or the network, it reaches no host.
    """
    for attempt in plan_start_attempts():
        with attempt, contextlib.ExitStack() as cleanup:
            cleanup.callback(sandbox.remove)
            cgroup = limits.create_cgroup(sandbox) if limits else None
            sandbox.prepare(bwrap, spec, [*build_guard(bwrap, spec), *_LAUNCHER, *command], cgroup)
            if rules and not spec.network:
                sandbox.channel.write_rules(rules)
            ensure_gateway(sandbox.folder.parent)
            exit_code = _run(sandbox, sandbox.start_command, timeout, on_output, on_poll)
            break
    return exit_code


def _run(
    sandbox: Sandbox, arguments: list[str], timeout: float, on_output: OnOutput, on_poll: OnPoll | None
) -> int | None:
    deadline = time.monotonic() + timeout
    pipe = subprocess.PIPE
    with subprocess.Popen(
        arguments, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env={}, start_new_session=True
    ) as child:
        assert child.stdin and child.stdout and child.stderr
        try:
            started = select.poll()
            started.register(child.stdout, select.POLLIN)
            if not started.poll(min(timeout, _START_SECONDS) * 1000):
                return None
            if child.stdout.read(len(_BEGUN)) != _BEGUN:
                cause = error_excerpt(child.stderr.read(_CHUNK).decode(errors="replace"))
                raise NotStarted.of("sandbox_unavailable", f"The command did not start. {cause}")
            connect_gateway(sandbox)
            child.stdin.write(b"\n")
            child.stdin.close()
            return follow_output(
                child, deadline - time.monotonic(), on_output, lambda: on_poll and on_poll(sandbox)
            )
        finally:
            if child.poll() is None:
                _kill_tree(child.pid)


def follow_output(
    child: subprocess.Popen[bytes], timeout: float, on_output: OnOutput, poll: Callable[[], object]
) -> int | None:
    """Pass output on until the child exits. A process in the background may hold the pipes for longer."""
    assert child.stdout and child.stderr
    deadline = time.monotonic() + timeout
    poll_due = 0.0
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, 1)
        selector.register(child.stderr, selectors.EVENT_READ, 2)
        while True:
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
            exit_code = child.poll()
            now = time.monotonic()
            over = exit_code is not None or now > deadline
            for key, _ in selector.select(0 if over or not selector.get_map() else _POLL_SECONDS):
                if chunk := os.read(key.fd, _CHUNK):
                    on_output(key.data, chunk)
                else:
                    selector.unregister(key.fileobj)
            if over:
                return exit_code
            if now >= poll_due:
                poll()
                poll_due = now + _POLL_SECONDS


def _kill_tree(pid: int) -> None:
    """Kill a process and its descendants, with the groups that they lead, where their orphans are."""
    root = psutil.Process(pid)
    for process in (*root.children(recursive=True), root):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
