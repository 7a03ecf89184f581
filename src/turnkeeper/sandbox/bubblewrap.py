"""Writes bubblewrap's arguments for a spec."""

import hashlib
import os
import pwd
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from turnkeeper.sandbox.gateway.hosts import PROXY_PORT
from turnkeeper.sandbox.mounts import ROOT, Node, plan_mounts
from turnkeeper.sandbox.spec import TMP, Mount, SandboxSpec

Arguments = list[str | Path]

# Without capabilities, root cannot map itself into a further user namespace. Any other id can.
_UNPRIVILEGED_ID = 1000
_SCRATCH_BYTES = 16 << 20
_OUTER = ("--unshare-user", "--die-with-parent", "--dev-bind", "/", "/")
_AS_USER = ("--uid", str(_UNPRIVILEGED_ID), "--gid", str(_UNPRIVILEGED_ID))
_AS_ROOT = ("--uid", "0", "--gid", "0", "--cap-add", "ALL")
# In a mount namespace of its own, a command could move a mount point, such as a worktree's `.git`.
# The two bubblewraps use this limit up. Browsers' sandboxes need only the other kinds of namespace.
_LIMIT_MOUNT_NAMESPACES = 'echo 2 >/proc/sys/user/max_mnt_namespaces && exec /usr/bin/env -i "$@"'


def build_arguments(bwrap: Path, spec: SandboxSpec, folder: Path) -> tuple[Arguments, Arguments]:
    """Return the options of an outer bubblewrap, or none if it is not needed, and of the sandbox.

    The outer one mounts each overlay once, in `folder`, so that the sandbox can show it at several
    paths. Two overlays on the same files would not see each other's changes.
    """
    for mount in spec.temporary_mounts:
        mount.source.mkdir(mode=0o700, parents=True, exist_ok=True)
    uid = os.getuid()
    gid = os.getgid()
    if spec.form == "nested" and uid == 0:
        uid = gid = _UNPRIVILEGED_ID
        spec = replace(spec, mounts=(*spec.mounts, _write_passwd(folder)))

    inner: Arguments = ["--unshare-user", "--uid", str(uid), "--gid", str(gid), "--cap-drop", "ALL"]
    inner += ["--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent"]
    if spec.form == "confined":
        inner.append("--disable-userns")
    if not spec.network:
        inner.append("--unshare-net")
    nodes = plan_mounts(spec)
    overlays = _Overlays(bwrap, spec.storage, folder)
    for path, node in nodes.items():
        inner += _mount(path, overlays.stage(node) if node.kind in ("overlay", "cache") else node)
    for path, node in nodes.items():
        # Last, since mount points are made in these. A write there must fail, not vanish.
        if node.kind == "empty":
            inner += ["--remount-ro", path]
    inner += ["--chdir", spec.cwd, "--clearenv"]
    for name, value in build_environment(spec).items():
        inner += ["--setenv", name, value]
    if spec.form == "alone":
        return [*_OUTER, *_AS_ROOT, *overlays.arguments], inner
    return [*_OUTER, *_AS_USER, *overlays.arguments] if overlays.arguments else [], inner


def build_outer_command(spec: SandboxSpec) -> tuple[str, ...]:
    """Return what the outer bubblewrap runs. It is followed by the sandbox's own."""
    return ("/bin/sh", "-c", _LIMIT_MOUNT_NAMESPACES, "sh") if spec.form == "alone" else ()


def build_environment(spec: SandboxSpec) -> dict[str, str]:
    """Return the variables that commands must have: the spec's, with those of /tmp and the gateway."""
    environment = {**spec.environment, "TMPDIR": str(TMP)}
    if spec.network:
        return environment
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{PROXY_PORT}")
    proxies["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    return {**environment, **proxies, **{name.upper(): value for name, value in proxies.items()}}


def build_guard(bwrap: Path, spec: SandboxSpec) -> list[str]:
    """Return what to put before a command that the agent program does not run.

    The nested form leaves the disk writable, and counts on a second sandbox around each command.
    """
    if spec.form != "nested":
        return []
    guard: Arguments = [bwrap, "--unshare-user", "--ro-bind", ROOT, ROOT, "--dev-bind", "/dev", "/dev"]
    for root in sorted(spec.write_roots):
        guard += ["--bind-try", root, root]
    for path in (*spec.guarded, *(root / ".git" for root in spec.writable)):
        guard += ["--ro-bind-try", path, path]
    return [*map(str, guard), "--"]


def _mount(path: Path, node: Node) -> Arguments:
    match node.kind:
        case "read" | "write":
            option = "--ro-bind" if node.kind == "read" else "--bind"
            return [f"{option}-try" if node.optional else option, node.source, path]
        case "empty":
            # Bubblewrap's own root is an empty folder already.
            return [] if path == ROOT else ["--tmpfs", path]
        case "scratch":
            return ["--size", str(_SCRATCH_BYTES), "--tmpfs", path]
        case "mask":
            return ["--ro-bind", os.devnull, path]
        case "link":
            return ["--symlink", node.source, path]
        case _:
            return [f"--{node.kind}", path]


def _write_passwd(folder: Path) -> Mount:
    """Give root's name, home and shell to the id that it has inside."""
    root = pwd.getpwuid(0)
    system = Path("/etc/passwd")
    entry = f"{root.pw_name}:x:{_UNPRIVILEGED_ID}:{_UNPRIVILEGED_ID}::{root.pw_dir}:{root.pw_shell}\n"
    (folder / "passwd").write_bytes(os.fsencode(entry) + system.read_bytes())
    return Mount(folder / "passwd", system, "read")


class _Overlays:
    def __init__(self, bwrap: Path, storage: Path, folder: Path) -> None:
        self._bwrap = bwrap
        self._storage = storage
        self._folder = folder
        self._staged: dict[Path, Arguments] = {}

    @property
    def arguments(self) -> Arguments:
        return [word for words in self._staged.values() for word in words]

    def stage(self, node: Node) -> Node:
        """Return the plain mount that shows an overlay."""
        name = hashlib.sha256(bytes(node.source)).hexdigest()[:16]
        changes = self._storage / "overlays" / name
        changes.mkdir(parents=True, exist_ok=True)
        if not node.source.is_dir():
            return Node("write", changes)
        if not supports_overlays(self._bwrap, self._folder.parent):
            return Node("write", changes) if node.kind == "cache" else Node("read", node.source)
        work, merged = (self._folder / "overlays" / name / part for part in ("work", "merged"))
        for made in (work, merged):
            made.mkdir(parents=True, exist_ok=True)
        self._staged[merged] = ["--overlay-src", node.source, "--overlay", changes, work, merged]
        return Node("write", merged)


@cache
def supports_overlays(bwrap: Path, folder: Path) -> bool:
    """Try one in this folder. It takes Linux 5.11, and a file system that is not itself an overlay or NFS."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        lower, upper, work = (tempfile.mkdtemp(dir=scratch) for _ in range(3))
        trial: Arguments = [
            bwrap,
            *_OUTER,
            *_AS_USER,
            "--overlay-src",
            lower,
            "--overlay",
            upper,
            work,
            lower,
            bwrap,
            "--version",
        ]
        return subprocess.run(trial, capture_output=True, env={}).returncode == 0
