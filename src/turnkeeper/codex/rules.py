"""The user's command rules, for a session in which no command may leave the sandbox.

Codex runs a command that a rule allows as if it had been escalated and approved. With the
workspace inside a hidden folder, that means in $HOME. Rules that forbid or prompt still hold.
"""

import re
from pathlib import Path

from turnkeeper.files import remove_tree, write_private

# Rules are Starlark programs, which only Codex can read. So each call is sent through this instead.
_GUARD = b"""\
def turnkeeper_rule(pattern, decision = "allow", *more, **named):
    if decision != "allow":
        prefix_rule(pattern, decision, *more, **named)

"""
_RULE = re.compile(rb"\bprefix_rule\b")


def copy_without_allowing(users: Path, target: Path) -> None:
    remove_tree(target)
    for file in users.glob("*.rules"):
        if file.is_file():
            rules = _RULE.sub(b"turnkeeper_rule", file.read_bytes())
            write_private(target / file.name, _GUARD + rules, durable=False)
