"""Runs a hook with either the agent's files or the rest of the machine, never both.

A hook whose command names those files runs in the sandbox. Any other runs outside, where they are absent.
This runs as a script before each hook, so it imports nothing of ours.
"""

import json
import os
import re
import signal
import sys
from pathlib import PurePath
from typing import TypedDict

# The ways to name the folder that Codex would have started the hook in.
_HERE = re.compile(r"""(?<![^\s=:'"(;&|])\.\.?/|\$\{?PWD\b|\$\(pwd\b|rev-parse\s+--show-toplevel""")
# Outside a word's own characters, so that /work/app is not found in /work/app-tools.
_BEFORE = r"(?<![\w./-])"
_AFTER = r"(?![\w.-])"
_PATH = re.compile(rf"""{_BEFORE}/[^\s:'"();&|<>]*""")


class Plan(TypedDict):
    # The folders that the agent can write, and the paths that it cannot write even in those.
    agents: list[str]
    private: list[str]
    enter: list[str]
    # None on macOS.
    bwrap: str | None


def _is_within(path: str, folders: list[str]) -> bool:
    return any(map(PurePath(path).is_relative_to, folders))


def _list_kept(plan: Plan) -> list[str]:
    """List what lies in the agent's folders but is not the agent's, as the Codex home does in `~`."""
    inside = (path for path in plan["private"] if _is_within(path, plan["agents"]))
    return [path for path in inside if os.path.exists(path) and os.path.realpath(path) == path]


def names_agents_files(command: str, plan: Plan) -> bool:
    """Tell whether a hook is meant for the agent's files. A wrong no is safe, since it then finds none."""
    if _HERE.search(command):
        return True
    text = re.sub(rf"{_BEFORE}~(?=/)", "$HOME", command)
    text = re.sub(r"""["'\\]""", "", os.path.expandvars(text))
    text += "".join(f" {os.path.realpath(path)}" for path in _PATH.findall(text))
    for path in _list_kept(plan):
        text = text.replace(path, "")
    return any(re.search(_BEFORE + re.escape(folder) + _AFTER, text) for folder in plan["agents"])


def build_outside_command(plan: Plan) -> list[str]:
    """Return what runs the command that follows it with the agent's folders empty."""
    if plan["bwrap"] is None:
        return []
    emptied = [folder for folder in plan["agents"] if os.path.isdir(folder)]
    mounts = {path: ["--bind", path, path] for path in _list_kept(plan)}
    mounts |= {folder: ["--tmpfs", folder] for folder in emptied}
    words = [plan["bwrap"], "--unshare-user", "--die-with-parent", "--dev-bind", "/", "/"]
    for path in sorted(mounts):
        words += mounts[path]
    for folder in emptied:
        words += ["--remount-ro", folder]
    return [*words, "--"]


if __name__ == "__main__":
    given: Plan = json.loads(sys.argv[1])
    hook = sys.argv[2:]
    # After the shell come its flags, and then the command.
    script = next((word for word in hook[1:] if not word.startswith("-")), "")
    prefix = given["enter"] if names_agents_files(script, given) else build_outside_command(given)
    # Python ignores it, and the hook would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp((prefix or hook)[0], [*prefix, *hook])
