"""One start of a sandbox, and the folder from which any process can find it again.

The folder holds the script that starts it, so whoever is to own its input and output can run that.
"""

import contextlib
import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psutil

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree, write_private
from turnkeeper.sandbox import namespaces
from turnkeeper.sandbox.bubblewrap import (
    Arguments,
    build_arguments,
    build_environment,
    build_guard,
    build_outer_command,
)
from turnkeeper.sandbox.cgroups import Cgroup
from turnkeeper.sandbox.gateway.channel import Channel
from turnkeeper.sandbox.gateway.meter import Meter
from turnkeeper.sandbox.private import list_host_sockets, list_own_install
from turnkeeper.sandbox.spec import SandboxSpec
from turnkeeper.sandbox.write_gate import WriteGate

WAKE_FIFO = "gateway.fifo"


@dataclass(frozen=True)
class Sandbox:
    # Its parent holds all the sandboxes of a data folder. Its name is never used twice.
    folder: Path

    @classmethod
    def list_in(cls, sandboxes: Path) -> list[Self]:
        return [cls(folder) for folder in sandboxes.glob("[!.]*") if folder.is_dir()]

    @property
    def start_command(self) -> list[str]:
        """Starts the sandbox once it is prepared. The sandbox ends with the process that runs this."""
        return ["/bin/sh", str(self.folder / "start")]

    @property
    def channel(self) -> Channel:
        return Channel(self.folder / "network")

    @property
    def meter(self) -> Meter:
        return Meter(self.folder / "model")

    @property
    def gate(self) -> WriteGate | None:
        """Only a sandbox with a relay has one."""
        return WriteGate(self.folder / "gate") if (self.folder / "input").exists() else None

    @property
    def cgroup(self) -> Cgroup | None:
        link = self.folder / "cgroup"
        return Cgroup(link.readlink()) if link.is_symlink() else None

    def prepare(
        self,
        bwrap: Path,
        spec: SandboxSpec,
        command: Sequence[str | Path],
        cgroup: Cgroup | None = None,
        *,
        relay: Sequence[str] = (),
    ) -> None:
        """Write all that `start_command` needs to run `command` inside.

        Whatever the spec says, the host's sockets are hidden and Turnkeeper's install is protected.
        `relay` is a command that runs outside, in this folder. It writes the sandbox's input to `input`,
        reads its output from `output`, and obeys the gate.
        """
        if not spec.cwd.is_dir():
            raise TurnkeeperError.of("sandbox_unavailable", f"The folder {spec.cwd} does not exist.")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if cgroup:
            (self.folder / "cgroup").symlink_to(cgroup.folder)
        watched = _describe_for_watcher(spec)
        spec = replace(
            spec,
            hidden=(*spec.hidden, self.folder.parent, *list_host_sockets()),
            protected=(*spec.protected, *list_own_install(), bwrap),
        )
        outer, inner = build_arguments(bwrap, spec, self.folder)
        settings = {
            "cwd": str(spec.cwd),
            "environment": build_environment(spec),
            "cgroup": cgroup and str(cgroup.folder),
            "guard": build_guard(bwrap, spec),
            **watched,
        }
        self._write("settings.json", json.dumps(settings).encode())
        if relay:
            os.mkfifo(self.folder / "input", 0o600)
            os.mkfifo(self.folder / "output", 0o600)
        self._write("outer", _pack(outer))
        self._write("inner", _pack(inner))
        around: Arguments = [bwrap, "--args", "3", "--", *build_outer_command(spec)] if outer else []
        self._write("start", os.fsencode(self._build_script(around, bwrap, command, relay)))

    def read_settings(self) -> dict[str, Any]:
        """Return what `prepare` left for the processes that enter the sandbox or watch it."""
        return dict(json.loads((self.folder / "settings.json").read_bytes()))

    def find_init(self) -> int | None:
        """Return the host's pid for the sandbox's first process, or None if the sandbox does not run."""
        try:
            pid: int = json.loads((self.folder / "info.json").read_bytes())["child-pid"]
            # The pid may have been reused. Its parent is outside, where no command can disguise it.
            monitor = psutil.Process(psutil.Process(pid).ppid())
            return pid if self.folder.name in monitor.cmdline() else None
        except (OSError, ValueError, psutil.Error):
            return None

    def list_processes(self) -> list[Path]:
        """List the /proc folder of each process inside. It is empty until the sandbox is fully set up."""
        if (pid := self.find_init()) is None:
            return []
        proc = Path(f"/proc/{pid}/root/proc")
        try:
            if not os.path.samefile(proc / "1/ns/pid", f"/proc/{pid}/ns/pid"):
                return []
            found = [proc / name for name in os.listdir(proc) if name.isdigit()]
        except OSError:
            return []
        # The first process starts the second as its last step.
        return found if len(found) > 1 else []

    def build_enter_command(self, command: Sequence[str]) -> list[str] | None:
        """Return what runs a program, named by its full path, inside. None if the sandbox does not run."""
        if not self.list_processes() or (pid := self.find_init()) is None:
            return None
        settings = self.folder / "settings.json"
        guard = self.read_settings()["guard"]
        return [sys.executable, "-I", "-S", namespaces.__file__, str(pid), str(settings), *guard, *command]

    def kill(self) -> None:
        """End every process inside."""
        if (pid := self.find_init()) is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def remove(self) -> None:
        """End the sandbox and remove its folder, but not its storage. It blocks, and can be repeated."""
        self.kill()
        if cgroup := self.cgroup:
            cgroup.remove()
        remove_tree(self.folder)

    def _write(self, name: str, data: bytes) -> None:
        write_private(self.folder / name, data, durable=False)

    def _build_script(
        self, outer: Arguments, bwrap: Path, command: Sequence[str | Path], relay: Sequence[str]
    ) -> str:
        # Bubblewrap stays inside as pid 1, where commands can read its variables and arguments.
        words: Arguments = ["/usr/bin/env", "-i", *outer]
        words += [
            bwrap,
            "--args",
            "4",
            "--info-fd",
            "5",
            "--setenv",
            "TURNKEEPER_SANDBOX_NAME",
            self.folder.name,
        ]
        files = "3<outer 4<inner 5>info.json" if outer else "4<inner 5>info.json"
        lines = ["set -e", f"cd {shlex.quote(str(self.folder))}"]
        if self.cgroup:
            lines.append("echo 0 >cgroup/cgroup.procs")
        # Opened for reading too, so that it does not wait for a gateway.
        lines.append(f"if [ -p ../{WAKE_FIFO} ]; then echo 1<>../{WAKE_FIFO}; fi")
        if relay:
            # Not a pipeline, whose shell would stay between the sandbox and the process that it ends with.
            # A background command gets no input unless it is given some.
            lines += ["exec 6<&0", f"/usr/bin/env -i {shlex.join(relay)} <&6 &"]
            files = f"<input >output 6<&- {files}"
        lines.append(f"exec {shlex.join(map(str, (*words, '--', *command)))} {files}")
        return "\n".join(lines) + "\n"


def _describe_for_watcher(spec: SandboxSpec) -> dict[str, object]:
    removable: dict[str, list[str]] = {}
    for mount in spec.mounts:
        # What is mounted beneath it would go too.
        if mount.until and not any(mount.target in other.target.parents for other in spec.mounts):
            removable.setdefault(str(mount.until), []).append(str(mount.target))
    shown = (spec.cwd, *spec.readable, *spec.protected)
    return {
        "writable": list(map(str, spec.writable)),
        "readable": list(map(str, shown)),
        "hidden": list(map(str, spec.hidden)),
        "removable": removable,
    }


def _pack(arguments: Arguments) -> bytes:
    words = [os.fsencode(word) for word in arguments]
    # It would end the word, and make an option of the rest.
    if any(b"\0" in word for word in words):
        raise TurnkeeperError.of("invalid_request", "A sandbox's path or variable has a NUL in it.")
    return b"".join(word + b"\0" for word in words)
