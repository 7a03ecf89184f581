"""Starts PostgreSQL, Temporal, servers and workers on loopback. Ctrl-C ends them and removes their data."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from turnkeeper.testing import Rig, ScriptedModel, say
from turnkeeper.testing.cluster import LocalCluster
from turnkeeper.testing.services import Postgres, Temporal, postgres_programs


def main(servers: int, workers: int, scripted: bool) -> None:
    if not postgres_programs():
        sys.exit("PostgreSQL is not installed: `apt install postgresql` or `brew install postgresql`.")
    if not shutil.which("temporal"):
        sys.exit("`temporal` is not on the PATH: `brew install temporal`, or conda-forge's temporalio-cli.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnkeeper-cluster-")))
        env = dict(os.environ)
        if scripted:
            model = stack.enter_context(ScriptedModel(say("This is a scripted model's only answer.")))
            env = stack.enter_context(Rig(root / "rig", model.url)).env
        postgres, temporal = stack.enter_context(Postgres()), stack.enter_context(Temporal(root / "temporal"))
        cluster = stack.enter_context(
            LocalCluster(root, env, postgres.url(), temporal.address, servers=servers, workers=workers)
        )
        for node in cluster.nodes:
            print(f"{node.data.name}  pid {node.pid}  {node.log}")
        print(
            f"\nIn another terminal:\n"
            f"  export TURNKEEPER_URL={cluster.servers[0].url} TURNKEEPER_TOKEN={cluster.token}\n"
            f'  .venv/bin/turnkeeper run -s try --repository "$PWD" "What does this project do?"\n'
            f"\nCtrl-C ends the cluster and removes its data.",
            flush=True,
        )
        while True:
            signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=2, choices=range(1, 9), metavar="N")
    parser.add_argument("--workers", type=int, default=2, choices=range(1, 9), metavar="N")
    parser.add_argument("--scripted", action="store_true", help="a scripted model, not your Codex set-up")
    main(**vars(parser.parse_args()))
