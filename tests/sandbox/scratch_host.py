"""A scratch user's machine, and sandboxes on it, with the real bubblewrap."""

import contextlib
import dataclasses
import os
import secrets
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from codex_cli_bin import bundled_codex_path
from support import eventually

from turnkeeper.sandbox.commands import run_in_new_sandbox, run_inside
from turnkeeper.sandbox.gateway.control import LOCK, stop_gateway
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.private import list_credential_stores
from turnkeeper.sandbox.spec import SandboxSpec

PACKAGE = Path(bundled_codex_path()).parent.parent
BWRAP = PACKAGE / "codex-resources/bwrap"
EXEC_SERVER = PACKAGE / "bin/codex-exec-server"
FORMS = ("alone", "confined", "nested")


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@dataclasses.dataclass
class Result:
    code: int | None = None
    out: str = ""
    err: str = ""

    def take(self, descriptor, chunk):
        if descriptor == 1:
            self.out += os.fsdecode(chunk)
        else:
            self.err += os.fsdecode(chunk)


class ScratchHost:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.data = root / "data"
        self.sandboxes = self.data / "sandboxes"
        self.workspace = self.home / "project"
        self.workspace.mkdir(parents=True)
        self.variables = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.processes = {}

    def spec(self, form="alone", **changes):
        spec = SandboxSpec(
            form=form,
            cwd=self.workspace,
            storage=self.data / "session",
            writable=(self.workspace,),
            hidden=(self.data, *list_credential_stores(self.variables)),
            environment=self.variables,
        )
        return dataclasses.replace(spec, **changes)

    def run(self, spec, script, timeout=120, **options):
        """In a sandbox of its own."""
        result = Result()
        command = ["/bin/sh", "-c", script]
        sandbox = Sandbox(self.sandboxes / secrets.token_hex(16))
        result.code = run_in_new_sandbox(
            sandbox, BWRAP, spec, command, timeout=timeout, on_output=result.take, **options
        )
        return result

    def start(self, spec, command=("/bin/cat",), rules=None, env=None, cgroup=None, tries=3):
        sandbox = Sandbox(self.sandboxes / secrets.token_hex(16))
        sandbox.prepare(BWRAP, spec, command, cgroup)
        if rules:
            sandbox.channel.write_rules(rules)
        process = subprocess.Popen(
            sandbox.start_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.processes[sandbox] = process
        eventually(lambda: sandbox.list_processes() or process.poll())
        if process.poll() and tries > 1:
            # Another test may have removed the folder of a socket that was to be hidden.
            sandbox.remove()
            return self.start(spec, command, rules, env, cgroup, tries - 1)
        assert process.poll() is None
        return sandbox

    def enter(self, sandbox, script, timeout=120):
        result = Result()
        result.code = run_inside(sandbox, ["/bin/sh", "-c", script], timeout=timeout, on_output=result.take)
        return result

    def kill_gateway(self):
        os.kill(int((self.sandboxes / LOCK).read_text()), signal.SIGKILL)

    def close(self):
        for sandbox, process in self.processes.items():
            sandbox.remove()
            process.communicate()
        stop_gateway(self.sandboxes)


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self)
        body = b"served " + self.path.encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(address="127.0.0.1"):
    with ThreadingHTTPServer((address, 0), _Echo) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
