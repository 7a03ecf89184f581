"""The gateway's process: one for a data folder, apart from the server, so that it outlives it.

It opens a listening socket in each sandbox's network namespace, and connects onward from the host's.
It keeps nothing that is not in the sandboxes' folders, so a new one takes over from one that died.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import resource
import socket
import sys
import time
from functools import partial
from pathlib import Path
from typing import BinaryIO

from turnkeeper.sandbox import namespaces
from turnkeeper.sandbox.gateway.control import SERVED_LOCK
from turnkeeper.sandbox.gateway.hosts import PROXY_PORT, HostPattern
from turnkeeper.sandbox.gateway.model_service import ModelServices
from turnkeeper.sandbox.gateway.proxy import Proxy
from turnkeeper.sandbox.instance import WAKE_FIFO, Sandbox
from turnkeeper.sandbox.watcher import Watcher

log = logging.getLogger(__name__)

_IDLE_SECONDS = 600
_SCAN_SECONDS = 0.5
# A sandbox wakes us just before it starts, so for a while we look more often.
_EAGER_SECONDS = 0.5
_EAGER_SCAN_SECONDS = 0.01


def open_listener(pid: int, port: int) -> socket.socket:
    """Listen on a port in another process's network namespace."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # Nothing can leave a user namespace, so a child goes in and sends the socket back.
            if (child := os.fork()) == 0:
                try:
                    namespaces.join(pid, ("net",))
                    # Every address, since its loopback, which is all that it has, may not be up yet.
                    listener = socket.create_server(("0.0.0.0", port))
                    socket.send_fds(theirs, [b"."], [listener.fileno()])
                except Exception as error:
                    theirs.send(str(error).encode())
                finally:
                    os._exit(0)
        message, descriptors, _, _ = socket.recv_fds(ours, 1024, 1)
    os.waitpid(child, 0)
    if not descriptors:
        raise OSError(message.decode())
    return socket.socket(fileno=descriptors[0])


class _Service:
    """The gateway's listeners in one running sandbox, and its watcher."""

    def __init__(self, sandbox: Sandbox, pid: int) -> None:
        self.pid = pid
        self._sandbox = sandbox
        self._proxy = Proxy(sandbox.channel)
        self._watcher = Watcher(sandbox, pid)
        self._servers: dict[int, asyncio.Server] = {}
        self._failed: set[int] = set()
        self._served: BinaryIO | None = None

    async def update(self) -> None:
        """Listen as the rules ask. Tools pass a proxy by for loopback, so such a port is forwarded."""
        rules = self._sandbox.channel.read_rules()
        if rules is None:
            return
        handlers = {
            pattern.port: partial(self._proxy.forward, pattern.host, pattern.port)
            for pattern in map(HostPattern.parse, rules.allow_hosts)
            if pattern.is_localhost and pattern.port
        }
        handlers[PROXY_PORT] = partial(self._proxy.serve)
        for port in self._servers.keys() - handlers.keys():
            self._servers.pop(port).close()
        for port, handler in handlers.items():
            if port in self._servers:
                continue
            try:
                self._servers[port] = await asyncio.start_server(handler, sock=open_listener(self.pid, port))
            except OSError as error:
                if port not in self._failed:
                    log.warning("cannot listen on port %d in %s: %s", port, self._sandbox.folder.name, error)
                self._failed.add(port)
        if PROXY_PORT in self._servers and self._served is None:
            with contextlib.suppress(FileNotFoundError):
                self._served = (self._sandbox.folder / SERVED_LOCK).open("ab")
                fcntl.flock(self._served, fcntl.LOCK_EX)

    def close(self) -> None:
        self._watcher.close()
        if self._served:
            self._served.close()
        for server in self._servers.values():
            server.close()
        self._proxy.close()


class Gateway:
    def __init__(self, sandboxes: Path) -> None:
        self._sandboxes = sandboxes
        self._services: dict[Sandbox, _Service] = {}
        self._models = ModelServices(open_listener)

    async def run(self) -> None:
        """Serve until no sandbox has run for a while, or our FIFO is removed."""
        fifo = self._sandboxes / WAKE_FIFO
        descriptor = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        woken = asyncio.Event()

        def wake() -> None:
            os.read(descriptor, 4096)
            woken.set()

        asyncio.get_running_loop().add_reader(descriptor, wake)
        last_busy = time.monotonic()
        eager_until = 0.0
        while os.fstat(descriptor).st_nlink and time.monotonic() - last_busy < _IDLE_SECONDS:
            eager = time.monotonic() < eager_until
            added = await self._scan(only_new=eager)
            if self._services or self._models:
                last_busy = time.monotonic()
            if added and len(self._services) == len(Sandbox.list_in(self._sandboxes)):
                eager_until = 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), _EAGER_SCAN_SECONDS if eager else _SCAN_SECONDS)
                woken.clear()
                eager_until = time.monotonic() + _EAGER_SECONDS

    async def _scan(self, *, only_new: bool) -> bool:
        """Bring the services into line with the sandboxes that run. Returns whether one was added."""
        added = False
        listed = set(Sandbox.list_in(self._sandboxes))
        for sandbox in listed - self._services.keys() if only_new else listed | self._services.keys():
            pid = sandbox.find_init()
            if sandbox in self._services and self._services[sandbox].pid != pid:
                self._services.pop(sandbox).close()
            if pid is None:
                continue
            if sandbox not in self._services:
                self._services[sandbox] = _Service(sandbox, pid)
                added = True
            await self._services[sandbox].update()
        await self._models.update(listed)
        return added


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(Gateway(Path(sys.argv[1])).run())
