"""Mixes edits, git states, our commands and faults at random, and checks that no work is ever lost.

Run it with `make chaos`. An episode starts from a fresh repository, so a failure can be replayed alone.
`STRESS_ARGS="--seed 2 --steps 50000"` changes the run.

Half of the commands are disturbed: by `kill -9`, by a file that is saved meanwhile, or, without a server, by
a full disk or a git that does not start. After each, a checker that shares no code with Turnkeeper requires:

- every version of a file that was replaced or deleted is in the trash or in a commit on one of the user's
  refs, with its mode, unless its folder is regenerable;
- `undo`, `apply` and `trash restore` named each file that they changed, and left no temporary file;
- a command that failed changed nothing, and one that was killed changed all or nothing (a killed
  `handoff resume` is run again first);
- `rm` and `gc` lost no commit, stash or staged content, and without `--force` removed no last copy.
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

from workspace.stress.drivers import Layer, Server
from workspace.stress.edits import make_origin
from workspace.stress.machine import Machine

from turnkeeper.files import remove_tree

EPISODE_STEPS = 50


def run_episodes(root, seed, steps, *, server=False, first=0):
    """Return how often each thing happened. A failed episode's folder is kept."""
    origin = root / "origin"
    if not origin.exists():
        make_origin(origin)
    counts = Counter()
    for episode in range(first, first + -(-steps // EPISODE_STEPS)):
        folder = Path(tempfile.mkdtemp(prefix=f"episode{episode}-", dir=root))
        with (Server if server else Layer)(folder) as driver:
            machine = Machine(folder, origin, driver, f"{seed}/{episode}")
            try:
                for _ in range(min(steps, EPISODE_STEPS)):
                    machine.step()
            except Exception as error:
                error.add_note("\n".join(machine.log))
                error.add_note(f"Its files are in {folder}. Replay: --seed {seed} --first {episode}")
                raise
        counts += machine.counts
        remove_tree(folder)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=10_000, help="against the workspace layer")
    parser.add_argument("--server-steps", type=int, default=300, help="against a real server")
    parser.add_argument("--first", type=int, default=0, help="the episode to begin with")
    arguments = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="turnkeeper-stress-")).resolve()
    os.environ["GIT_CONFIG_GLOBAL"] = os.devnull
    os.umask(0o022)
    for server, steps in ((False, arguments.steps), (True, arguments.server_steps)):
        counts = run_episodes(root, arguments.seed, steps, server=server, first=arguments.first)
        print(f"{steps:,} steps against {'a real server' if server else 'the workspace layer'} lost nothing.")
        for what, count in sorted(counts.items()):
            print(f"{count:8,}  {what}")
    remove_tree(root)


if __name__ == "__main__":
    main()
