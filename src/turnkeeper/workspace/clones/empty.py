"""The repository that an empty workspace is a clone of. Every machine makes the same commit."""

from turnkeeper.api.sessions import EMPTY_REPOSITORY, Source
from turnkeeper.workspace.git import Git

# Sessions store its id, so not a byte of it may change.
_COMMIT = b"""\
tree 4b825dc642cb6eb9a060e54bf8d69288fbee4904
author Turnkeeper <empty@turnkeeper.invalid> 0 +0000
committer Turnkeeper <empty@turnkeeper.invalid> 0 +0000

Start with no files
"""
EMPTY_SOURCE = Source(EMPTY_REPOSITORY, "HEAD", "af44584abea4bcc226cd3420201536026347f54e", "main")


def write_empty_commit(git: Git, ref: str) -> None:
    git.run("mktree")
    git.run("update-ref", ref, git.text("hash-object", "-w", "-t", "commit", "--stdin", input=_COMMIT))
