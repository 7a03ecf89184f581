"""A session's folder on one machine, as a copy of its save: packing what is new, and catching up.

Calls block. The work tree travels as it does in a handoff, the checkpoints as git packs, and the
rollouts and the checkpoints' marks as the lines that were added to them.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import msgspec

from turnkeeper.cluster.snapshots import Log, Manifest, SnapshotDelta, Span
from turnkeeper.codex.rollouts import CONVERSATION, list_rollout_names, open_rollout, redact_rollout
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.clone_store import Clone
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.clones.unsaved import (
    STASH,
    find_own_refs,
    find_untrackable,
    find_unwatched_edits,
    open_clone,
)
from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.paths import list_parent_folders
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import (
    IGNORED_FILES,
    SUBMODULE_CONTENTS,
    UNWATCHED_CHANGES,
    Capture,
    capture,
)
from turnkeeper.workspace.snapshot.disk import lstat_at, remove_file
from turnkeeper.workspace.snapshot.restore import restore
from turnkeeper.workspace.snapshot.state import TreeState, decode_path, encode_path

MARKS = "checkpoints/marks"
MAX_FILE_BYTES = 256 << 20
_REASONS = {"excluded": f"over {MAX_FILE_BYTES >> 20} MiB"}


def _blobs(tree: TreeState | None) -> set[str]:
    return {f"blobs/{digest}" for digest in tree.blobs} if tree else set()


def _pack_name(number: int) -> str:
    return f"packs/{number}"


def _is_too_large(root: Path, path: str) -> bool:
    found = lstat_at(root, path.rstrip("/"))
    return found is not None and found.st_size > MAX_FILE_BYTES


def is_never_saved(root: Path, path: str) -> bool:
    """Tell whether a path is ignored, or in a submodule or another repository."""
    if any((root / folder / ".git").exists() for folder in list_parent_folders(path)):
        return True
    # It exits with 0 for an ignored path, and with 128 for one in a submodule.
    asked = Git(root, root / ".git").attempt("check-ignore", "-z", "--stdin", input=join_paths([f"./{path}"]))
    return asked.returncode != 1


def _find_left_out(
    clone: Clone, found: Capture, remote_tags: Mapping[str, str], scratch: Path
) -> dict[str, str]:
    """Return the work that a save does not hold, each name with the reason."""
    repository = open_clone(clone.workspace)
    # A capture lists these whether or not they hold any work.
    unsure = (IGNORED_FILES, SUBMODULE_CONTENTS, UNWATCHED_CHANGES)
    left_out = {
        item.path: _REASONS.get(item.reason, item.reason)
        for item in found.left_out
        if item.reason not in unsure
    }
    left_out |= find_untrackable(repository, scratch)
    left_out |= dict.fromkeys(
        find_unwatched_edits(repository, scratch), "an edit that git is told not to see"
    )
    for name in find_own_refs(repository.git(), clone.source.commit, remote_tags):
        if not name.startswith(STASH):
            left_out[encode_path(name)] = "not pushed"
    return left_out


def pack(
    clone: Clone,
    last: Manifest,
    state: State,
    redactor: Redactor,
    remote_tags: Mapping[str, str],
    scratch: Path,
) -> SnapshotDelta:
    """Collect what has changed in a clone since its last save."""
    blobs = Blobs(scratch / "blobs")
    known = [clone.source.commit]
    found = capture(clone.workspace, blobs, known=known, after=last.tree, exclude=_is_too_large, steady=False)
    left_out = _find_left_out(clone, found, remote_tags, scratch)
    manifest = msgspec.structs.replace(
        last,
        number=last.number + 1,
        thread_id=state.thread_id,
        fork=state.fork,
        tree=found.state,
        logs={},
        left_out=list(left_out),
    )
    delta = SnapshotDelta(manifest, {path: left_out[path] for path in left_out.keys() - set(last.left_out)})
    had = _blobs(last.tree)
    has = _blobs(found.state)
    delta.spans += [Span(name, scratch / name) for name in has - had]
    delta.dropped += had - has
    _pack_checkpoints(clone, delta, scratch)
    rollouts = (f"rollouts/{name}" for name in list_rollout_names(clone.folder / "rollouts"))
    for name in (*rollouts, MARKS):
        if (clone.folder / name).exists():
            _pack_log(clone.folder, name, last.logs.get(name), delta, redactor, scratch)
    delta.dropped += last.logs.keys() - delta.manifest.logs.keys()
    return delta


def _pack_checkpoints(clone: Clone, delta: SnapshotDelta, scratch: Path) -> None:
    store = Checkpoints(clone.folder)
    last = delta.manifest
    if not store.exists or (head := store.head()) == last.checkpoint:
        return
    # Every copy has the files that were cloned.
    wanted = [head, f"^{last.checkpoint}" if last.checkpoint else f"^{clone.source.commit}^{{tree}}", ""]
    with (scratch / "pack").open("wb") as file:
        store.git.run(
            "pack-objects", "-q", "--revs", "--stdout", input="\n".join(wanted).encode(), output=file
        )
    delta.spans.append(Span(_pack_name(last.packs), scratch / "pack"))
    delta.manifest = msgspec.structs.replace(last, packs=last.packs + 1, checkpoint=head)


def _pack_log(
    folder: Path, name: str, saved: Log | None, delta: SnapshotDelta, redactor: Redactor, scratch: Path
) -> None:
    addition = scratch / f"log-{len(delta.spans)}"
    with open_rollout(folder, name) as log, addition.open("wb") as output:
        lines = redact_rollout(name, log, redactor)
        # Only Codex's rollouts are known never to be rewritten.
        is_rewritable = name.startswith(f"rollouts/{CONVERSATION}/")
        head = hashlib.sha256(b"".join(lines if is_rewritable else islice(lines, 1))).hexdigest()
        start = saved.size if saved and saved.head == head and saved.size <= log.seek(0, 2) else 0
        log.seek(start)
        # A mark begins with its line break, and holds no secret.
        output.writelines(log if name == MARKS else redact_rollout(name, log, redactor))
        size = start + output.tell()
    if saved and not start:
        delta.dropped.append(name)
    if size > start:
        delta.spans.append(Span(name, addition, start))
    delta.manifest.logs[name] = Log(size, head)


def list_missing_spans(held: Manifest, latest: Manifest, scratch: Path) -> Iterator[Span]:
    """Return what a copy of `held` must fetch into `scratch` before `catch_up`."""
    names = [*_blobs(latest.tree), *map(_pack_name, range(held.packs, latest.packs))]
    yield from (Span(name, scratch / name) for name in names)
    for name, log in latest.logs.items():
        if log != held.logs.get(name):
            yield Span(name, scratch / name, _count_reusable_bytes(held.logs.get(name), log))


def _count_reusable_bytes(held: Log | None, latest: Log) -> int:
    return held.size if held and held.head == latest.head and held.size <= latest.size else 0


def catch_up(clone: Clone, held: Manifest, latest: Manifest, scratch: Path, max_untracked_bytes: int) -> None:
    """Bring a copy up to the latest save. Ignored files stay where they are."""
    if held.tree:
        _reset_work_tree(clone, held.tree)
    store = Checkpoints(clone.folder)
    if not store.exists:
        repository = open_clone(clone.workspace)
        store.create(Scope.of(repository, clone.workspace, (), max_untracked_bytes))
    with store.held():
        for number in range(held.packs, latest.packs):
            with (scratch / _pack_name(number)).open("rb") as file:
                store.git.run("index-pack", "--stdin", input=file)
        if latest.checkpoint:
            store.set_head(latest.checkpoint)
    if latest.tree:
        _detach(clone, latest.tree)
        restore(latest.tree, Blobs(scratch / "blobs"), clone.workspace)
    _tidy_conversation(clone, latest)
    for name, log in latest.logs.items():
        if log != held.logs.get(name):
            _extend(clone.folder / name, _count_reusable_bytes(held.logs.get(name), log), scratch / name)


def _tidy_conversation(clone: Clone, latest: Manifest) -> None:
    """Remove from an agent's conversation what the save lacks, and links, which commands may have left."""
    for parent, folders, files in os.walk(clone.folder / "rollouts" / CONVERSATION):
        for path in (Path(parent, name) for name in (*folders, *files)):
            is_saved = path.is_file() and path.relative_to(clone.folder).as_posix() in latest.logs
            if path.is_symlink() or not (is_saved or path.is_dir()):
                path.unlink()


def _git(clone: Clone) -> Git:
    return Git(clone.workspace, clone.workspace / ".git")


def _reset_work_tree(clone: Clone, tree: TreeState) -> None:
    for file in tree.files:
        remove_file(clone.workspace, file.path)
    _git(clone).run("reset", "--quiet", "--hard")


def _detach(clone: Clone, tree: TreeState) -> None:
    """Detach HEAD, and delete the saved branch.

    `restore` guards the commits of a branch that it would move. Here, none is worth more than the save.
    """
    git = _git(clone)
    git.run("checkout", "--quiet", "--detach", clone.source.commit)
    if tree.history and tree.history.branch:
        git.run("update-ref", "-d", f"refs/heads/{decode_path(tree.history.branch)}")


def _extend(path: Path, start: int, addition: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    with path.open("r+b") as log, addition.open("rb") as source:
        log.truncate(start)
        log.seek(start)
        shutil.copyfileobj(source, log)
