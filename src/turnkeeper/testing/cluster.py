"""A whole cluster on this machine: servers and workers, each with a data folder of its own."""

import secrets
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.client import Client
from turnkeeper.codex.process import discard_homes
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.testing.rig import Rig
from turnkeeper.testing.services import Daemon, Postgres, Started, Temporal, accepts, free_port


class Node(Daemon):
    """One `turnkeeper serve` or `turnkeeper worker`."""

    def __init__(self, data: Path, env: Mapping[str, str], *arguments: str) -> None:
        self.data = data
        command = [sys.executable, "-P", "-m", "turnkeeper", *arguments]
        self.variables = {**env, "TURNKEEPER_HOME": str(data)}
        super().__init__(command, data / "server.log", self._is_up, self.variables)

    def _is_up(self) -> bool:
        raise NotImplementedError


class Server(Node):
    def __init__(self, data: Path, env: Mapping[str, str]) -> None:
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        super().__init__(data, env, "serve", "--port", str(self._port))

    @property
    def client(self) -> Client:
        return Client(self.url, self.variables["TURNKEEPER_TOKEN"], environ={})

    def _is_up(self) -> bool:
        return accepts(self._port)


class Worker(Node):
    def __init__(self, data: Path, env: Mapping[str, str]) -> None:
        super().__init__(data, env, "worker")

    @property
    def id(self) -> str:
        return (self.data / "worker.id").read_text()

    @property
    def database_user(self) -> str:
        """The worker's own database user in a `cluster_rig`."""
        return self.data.name.replace("-", "_")

    def _is_up(self) -> bool:
        pid_file = self.data / "worker.pid"
        return pid_file.exists() and pid_file.read_text() == str(self.pid)


class LocalCluster(Started):
    """Servers and workers on this machine.

    `env` is every node's environment, such as a `Rig`'s. Leaving it ends every process.
    """

    def __init__(
        self,
        root: Path,
        env: Mapping[str, str],
        database_url: str,
        temporal: str,
        *,
        servers: int = 2,
        workers: int = 2,
    ) -> None:
        self.token = f"tk_{secrets.token_urlsafe(32)}"
        self.env = {
            "TURNKEEPER_VAULT_KEY": secrets.token_urlsafe(32),
            **env,
            "TURNKEEPER_DATABASE_URL": database_url,
            "TURNKEEPER_TEMPORAL": temporal,
            "TURNKEEPER_TOKEN": self.token,
        }
        self.servers = [Server(root / f"server-{number + 1}", self.env) for number in range(servers)]
        self.workers = [Worker(root / f"worker-{number + 1}", self.env) for number in range(workers)]

    @property
    def nodes(self) -> list[Node]:
        return [*self.servers, *self.workers]

    def start(self) -> None:
        """Start whichever nodes are not running."""
        for node in self.nodes:
            if not node.running:
                node.launch()
        for node in self.nodes:
            node.start()

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.stop(signal.SIGKILL)
            discard_homes(list((node.data / "homes").glob("*")))
            stop_gateway(node.data / "sandboxes")


@dataclass(frozen=True)
class ClusterRig:
    rig: Rig
    postgres: Postgres
    temporal: Temporal
    nodes: LocalCluster


@contextmanager
def cluster_rig(
    root: Path, model_url: str, *, agents: Iterable[str] = (), **settings: object
) -> Iterator[ClusterRig]:
    """Yield a running cluster.

    Two servers and two workers, with a `Rig`'s scratch user. The rig's CLI talks to the first server.
    `agents` are the built-in ones to point at the model, beside Codex.
    """
    with (
        Rig(root / "rig", model_url) as rig,
        Postgres() as postgres,
        Temporal(root / "temporal") as temporal,
    ):
        for agent in agents:
            rig.add_agent(agent)
        env = rig.env | {f"TURNKEEPER_{name.upper()}": str(value) for name, value in settings.items()}
        nodes = LocalCluster(root, env, postgres.url(), temporal.address)
        for worker in nodes.workers:
            worker.variables["TURNKEEPER_DATABASE_URL"] = postgres.new_user(worker.database_user)
        with nodes:
            rig.env |= {"TURNKEEPER_URL": nodes.servers[0].url, "TURNKEEPER_TOKEN": nodes.token}
            yield ClusterRig(rig, postgres, temporal, nodes)
