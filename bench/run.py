"""Measures Turnkeeper beside bare Codex and its peers. docs/performance.md explains the figures."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import agents
import caches
import console
import features
import products
import scale
import tasks
import turns
from model import instant_model

from turnkeeper.testing import Rig

SECTIONS = {
    section.__name__: section
    for module in (turns, scale, features, tasks, caches, products, agents, console)
    for section in module.SECTIONS
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with instant_model() as url:
        for name in arguments.sections or SECTIONS:
            # Not /tmp, which may be in memory, where an fsync costs nothing.
            with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, Rig(Path(scratch), url) as rig:
                del rig.env["TURNKEEPER_SPARES"]
                turns.use_codex_home(rig)
                # A data folder's very first turn makes the blank databases that all later homes get.
                rig.client.run(rig.client.create_session(rig.workspace).id, "hi")
                rig.client.stop_server()
                SECTIONS[name](rig, arguments.rounds)


if __name__ == "__main__":
    main()
