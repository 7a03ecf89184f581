"""A clone's work as a git bundle: its new commits, and one more with whatever is not committed."""

import tempfile
from pathlib import Path
from typing import IO

from turnkeeper.workspace.carry.state import native
from turnkeeper.workspace.carry.status import IGNORED, read_status
from turnkeeper.workspace.git import Git, join_paths

_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Turnkeeper"), ("EMAIL", "bundle@turnkeeper.invalid"))
}


def write_bundle(clone: Path, base: str, branch: str, output: IO[bytes]) -> None:
    """For a repository that has `base`. It blocks, and writes nothing in the clone."""
    theirs = Git(clone, clone / ".git")
    head, format = theirs.text("rev-parse", "HEAD", "--show-object-format").split()
    changed = [entry.path for entry in read_status(theirs) if entry.code != IGNORED and not entry.submodule]
    with tempfile.TemporaryDirectory(dir=clone.parent.parent) as name:
        scratch = Path(name)
        Git(scratch, ours=True).run("init", "--quiet", "--bare", "--template=", f"--object-format={format}")
        (scratch / "objects" / "info" / "alternates").write_bytes(bytes(clone / ".git" / "objects"))
        git = Git(clone, scratch, ours=True, env=_AUTHOR)
        git.run("read-tree", head)
        # A name that ends in a slash is a repository of its own.
        files = join_paths(native(path) for path in changed if not path.endswith("/"))
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=files)
        # Git refuses a bundle with no commit.
        if changed or head == base:
            head = git.text("commit-tree", "-p", head, "-m", "Uncommitted work", git.text("write-tree"))
        git.run("update-ref", "--no-deref", "HEAD", head)
        git.run("update-ref", f"refs/heads/{branch}", head)
        git.run("bundle", "create", "--quiet", "-", "HEAD", branch, f"^{base}", output=output)
