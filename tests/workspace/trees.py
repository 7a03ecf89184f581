"""Repositories in every state that a handoff must carry, and ways to compare them."""

import os
import subprocess

_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_OPTIONAL_LOCKS": "0",
    **{
        f"GIT_{who}_{what}": "test@example.invalid"
        for who in ("AUTHOR", "COMMITTER")
        for what in ("NAME", "EMAIL")
    },
}

START = """
    git init -q --template= -b main
    for name in edited staged both deleted removed renamed uncached script to-folder to-link
    do echo $name > $name; done
    mkdir folder deep; echo 1 > folder/inside; echo 1 > deep/kept
    printf 'ignored*\\n' > .gitignore
    git add -A; git commit -qm Start
"""
EVERY_KIND_OF_WORK = r"""
    git switch -qc feature/naïve
    echo committed > committed; git add committed; git commit -qm 'Never pushed'
    echo more >> edited
    echo more >> staged; git add staged
    echo one >> both; git add both; echo two >> both
    rm deleted; git rm -q removed; git mv renamed 'new name'; git rm -q --cached uncached
    chmod +x script
    rm to-folder; mkdir to-folder; echo 1 > to-folder/file
    rm to-link; ln -s ../outside to-link
    rm -r folder; ln -s deep folder
    printf '\000\377\r\n' > binary; git add binary; printf '\001' >> binary
    echo added > vanished; git add vanished; rm vanished
    echo soon > 'meant*'; git add -N 'meant*'
    echo 1 > private; chmod 600 private; : > empty
    echo 1 > 'line
break'; echo 1 > -dash; echo 1 > '100%41 "世界"\.txt'
    echo 1 > ignored.log
"""


def sh(folder, script):
    folder.mkdir(exist_ok=True)
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=_ENV)


def clones(root, start=START):
    """Two clones of one origin."""
    sh(root / "origin", start)
    sh(root, "git clone -q --template= origin source; mkdir source/.git/info; cp -R source target")
    return root / "source", root / "target"


def on_disk(folder, skip=(".git", "ignored.log")):
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (folder / parent / name for name in folders + files if name not in skip):
            if path.is_symlink():
                found[path.relative_to(folder)] = path.readlink()
            elif path.is_file():
                found[path.relative_to(folder)] = (path.stat().st_mode, path.read_bytes())
    return found


def appearance(folder):
    """All that a person could tell two work trees apart by."""
    script = "git status --porcelain=v2 --branch -z -uall; git ls-files -sz; git diff --cached --binary"
    return sh(folder, script).split(b"\0"), on_disk(folder)
