"""Runs a command in a sandbox for a program that was given its instructions before the sandbox started."""

import os
import sys
from pathlib import Path

import turnkeeper
from turnkeeper.sandbox.instance import Sandbox


def build_entry(sandbox: Sandbox) -> list[str]:
    """Return what runs the command that follows it inside, with the caller's input and output."""
    source = Path(turnkeeper.__file__).parent.parent
    python = ("/usr/bin/env", "-i", f"PYTHONPATH={source}", sys.executable, "-P", "-s")
    return [*python, "-m", __name__, str(sandbox.folder)]


if __name__ == "__main__":
    named = Sandbox(Path(sys.argv[1]))
    if named.gate:
        named.gate.wait()
    if entering := named.build_enter_command(sys.argv[2:]):
        os.execv(entering[0], entering)
    sys.exit("The session's sandbox does not run.")
