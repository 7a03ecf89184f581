"""What users and agents do to a repository, chosen at random. Nothing here calls the product."""

import contextlib
import os
import shutil
import subprocess

# Of an untracked file in a checkpoint.
SIZE_LIMIT = 4096
POEM = b"".join(b"line %d\n" % number for number in range(20))
TRACKED = ("poem", "src/app", "src/deep/util", "run.sh", "dos.crlf", "docs/guide")
ODD = ("-dash", "a b*", "line\nbreak", os.fsdecode(b"caf\xe9"), '世界/"q"', ":(top)x", "back\\slash")
IGNORED = (".env", "build/out", "build/deep/log", "src/.env", "node_modules/pkg/index")
# Some are folders of others, so that files and folders swap.
PATHS = (*TRACKED * 3, *ODD, *IGNORED, "notes", "notes/a", "src", "src/deep", "docs", "sub/lib", "sub/new")
RULES = b".env\nbuild/\nnode_modules/\n"

_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_ALLOW_PROTOCOL": "file",
    **{
        f"GIT_{who}_{what}": value
        for who in ("AUTHOR", "COMMITTER")
        for what, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"), ("DATE", "1700000000 +0000"))
    },
}


def git(folder, *arguments, check=True):
    command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
    done = subprocess.run(command, cwd=folder, env=_ENV, stdin=subprocess.DEVNULL, capture_output=True)
    assert not (check and done.returncode), (folder, arguments, done.stderr)
    return done.stdout


def make_origin(folder):
    """Make a repository with a submodule, an executable, a link and a file that is checked out with CRLF."""
    library = folder.with_name("library")
    files = {name: name.encode() + b"\n" + POEM for name in TRACKED}
    files |= {".gitignore": RULES, ".gitattributes": b"*.crlf text eol=crlf\n"}
    for root, contents in ((library, {"lib": POEM}), (folder, files)):
        for name, content in contents.items():
            save(root, name, content)
        git(root, "init", "-q", "--template=", "-b", "main")
        if root == folder:
            (root / "run.sh").chmod(0o755)
            (root / "link").symlink_to("poem")
            git(root, "submodule", "add", "-q", str(library), "sub")
        git(root, "add", "-A")
        git(root, "commit", "-qm", "Start")
    # So that the last commit can be amended or dropped.
    git(folder, "commit", "-q", "--allow-empty", "-m", "Go on")


def clear(root, path):
    """Remove whatever is at a path, or in its way, and make its folder."""
    target = root / path
    for place in (*reversed(target.parents[: path.count("/")]), target):
        if place.is_symlink() or place.is_file():
            place.unlink()
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def is_plain(root, path):
    target = root / path
    return os.path.realpath(target) == str(target) and target.is_file()


def save(root, path, content):
    if is_plain(root, path) and os.access(root / path, os.W_OK):
        (root / path).write_bytes(content)
    else:
        clear(root, path).write_bytes(content)


class Editor:
    """Each line that it writes is unique, and begins with `@`."""

    def __init__(self, dice):
        self.dice = dice
        self._lines = 0

    def new_line(self):
        self._lines += 1
        return b"@%06d\n" % self._lines

    def edit_files(self, root):
        """Make one edit, and say what it was."""
        edits = [self._change_line] * 6 + [self._write] * 3 + [self._delete, self._move, self._chmod] * 2
        edit = self.dice.choice([*edits, self._link, self._write_large, self._change_rules])
        path = self.dice.choice(PATHS)
        return f"{edit.__name__[1:]} {path!r} {edit(root, path) or ''}"

    def run_git(self, root):
        """Run git commands, which may fail as they would for anyone, and say which."""
        name = f"b{self.new_line()[1:-1].decode()}"
        path = self.dice.choice(TRACKED)
        commit = ["add -A", f"commit -qm {name}"]
        script = self.dice.choice(
            [
                commit,
                commit,
                ["add -A"],
                [f"add {path}"],
                ["add -f .env"],
                ["add -N ."],
                [f"rm -q --cached {path}"],
                ["clean -fdxq"],
                ["clean -fdq", "checkout -q ."],
                ["reset -q --hard"],
                ["reset -q HEAD~"],
                ["stash -q"],
                ["stash -qu"],
                [path, "stash -q", path, "stash -q"],
                [path, f"add {path}", path],
                ["stash pop -q"],
                ["checkout -q --detach"],
                ["checkout -q --detach", *commit],
                [f"checkout -qb {name}", *commit],
                [f"commit -qa --amend -m {name}"],
                [f"checkout -qb {name} HEAD~", "branch -D @{-1}"],
                [f"tag {name}"],
                [f"checkout -q --orphan {name}"],
                [f"update-index --skip-worktree {path}"],
                [f"update-index --assume-unchanged {path}"],
                ["submodule update -q --init"],
                [
                    f"checkout -qb {name}",
                    path,
                    f"commit -qam {name}",
                    "checkout -q -",
                    path,
                    *commit,
                    "merge -",
                ],
            ]
        )
        for command in script:
            if command == path:
                save(root, path, self.new_line())
            else:
                git(root, *command.split(), check=False)
        return f"git {'; '.join(script)}"

    def _write(self, root, path):
        save(root, path, self.new_line() + self.dice.choice([POEM, b"", b"\0\xff", b"dos\r\n"]))

    def _write_large(self, root, path):
        save(root, path, self.new_line() + b"x" * self.dice.choice([SIZE_LIMIT] * 4 + [1 << 20]))

    def _change_line(self, root, path):
        lines = (root / path).read_bytes().splitlines(keepends=True) if is_plain(root, path) else [POEM]
        lines.insert(self.dice.randrange(len(lines) or 1), self.new_line())
        save(root, path, b"".join(lines))

    def _change_rules(self, root, _):
        save(root, ".gitignore", self.dice.choice([RULES, RULES + b"notes\n", b"node_modules/\n"]))

    def _delete(self, root, path):
        clear(root, path)

    def _move(self, root, path):
        target = self.dice.choice(PATHS)
        if is_plain(root, path):
            with contextlib.suppress(OSError):
                (root / path).rename(clear(root, target))
        return repr(target)

    def _chmod(self, root, path):
        mode = self.dice.choice([0o600, 0o640, 0o644, 0o755, 0o700, 0o444])
        if is_plain(root, path):
            (root / path).chmod(mode)
        return oct(mode)

    def _link(self, root, path):
        target = self.dice.choice(["poem", "src", "nowhere", "../outside"])
        clear(root, path).symlink_to(target)
        return target
