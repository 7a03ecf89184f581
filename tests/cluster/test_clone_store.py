"""Saves on one machine and fetches on another, with no Codex. SQLite stands for the shared database."""

import asyncio
from types import SimpleNamespace

import msgspec
import psutil
import pytest
from sqlalchemy import select, update
from store.journals import create, in_a_loop
from support import refused
from workspace.trees import sh

from turnkeeper.cluster import copies, snapshots
from turnkeeper.cluster.clone_store import SharedCloneStore
from turnkeeper.cluster.snapshots import SnapshotStore
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.clone_store import Clone
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import Settings
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.cluster_tables import saved_pieces
from turnkeeper.store.tables import sessions
from turnkeeper.workspace.clones.remotes import Remotes

SECRET = "a-known-secret"


class Machine:
    def __init__(self, rig, store, name):
        self.rig, self.store = rig, store
        settings = msgspec.structs.replace(store.settings, home=rig.root / name)
        self.clones = SharedCloneStore(settings, store.database, SnapshotStore(Cipher("a key")))
        self.clone = Clone.of(settings, "ses_1", Remotes(settings.home).resolve(str(rig.workspace), None))
        self.files, self.rollout = self.clone.workspace, self.clone.folder / "rollouts" / "thread.jsonl"

    async def fetch(self, changing=False):
        async with self.clones.opened(await self.store.queries.session("ses_1"), changing=changing) as anew:
            return anew

    async def save(self, state=None):
        async with self.clones.saving(self.clone.source, state or State("ses_1"), Redactor([SECRET])) as save:
            await self.store.journal.append("ses_1", lambda _: [], also=save.job)
        return save

    def git(self, *arguments):
        return self.rig.git(*arguments, cwd=self.files)

    def seen(self):
        return [
            self.git(*words.split()) for words in ("status -sb", "log --format=%H", "diff", "diff --cached")
        ]


@pytest.fixture
def machines(rig):
    with open_storage(Settings(home=rig.data)) as store:
        a, b = Machine(rig, store, "a"), Machine(rig, store, "b")
        asyncio.run(create(store, "ses_1", source=a.clone.source))
        yield a, b


@in_a_loop
async def test_commits_the_index_and_files_follow_each_save_and_ignored_files_stay_put(machines):
    a, b = machines
    assert [await a.fetch(), await a.fetch(), await b.fetch()] == [True, False, True]
    (b.files / "cache.tmp").touch()
    (a.files / ".gitignore").write_text("*.tmp\n")
    steps = [
        "add .",
        "checkout -qb work",
        "commit -qm One",
        "commit -q --amend -m Two",
        "rm -q --cached README.md",
    ]
    for number, step in enumerate([*steps, "reset -q --hard", "checkout -q --detach"]):
        (a.files / "note").write_text(f"{number}\n")
        a.git(*step.split())
        await a.save()
        assert await b.fetch() is False, step
        assert b.seen() == a.seen(), step
    assert (b.files / "cache.tmp").exists()


@in_a_loop
async def test_a_rollout_is_saved_by_whole_lines_without_secrets_and_anew_if_its_first_line_changes(machines):
    a, b = machines
    await a.fetch()
    a.rollout.parent.mkdir()
    for content, starts in (
        (b'"first"\n"torn', [0]),
        (b'"first"\n"torn no more"\n', [0, 8]),
        (b'"first, with tools"\n"torn no more"\n', [0]),
    ):
        a.rollout.write_bytes(content)
        await a.save()
        await b.fetch()
        assert b.rollout.read_bytes() == content[: content.rindex(b"\n") + 1]
        pieces = select(saved_pieces.c.start).where(saved_pieces.c.name.startswith("rollouts"))
        assert sorted(row.start for row in await a.store.queries.rows(pieces)) == starts
    a.rollout.write_bytes(content + f'"{SECRET}"\n'.encode())
    await a.save()
    await b.fetch()
    assert SECRET.encode() not in b.rollout.read_bytes()
    assert b.rollout.stat().st_size == a.rollout.stat().st_size


@in_a_loop
async def test_a_copy_with_unsaved_changes_is_never_taken_for_the_save(machines, monkeypatch):
    a, b = machines
    await a.fetch()
    await b.fetch(changing=True)
    for machine in machines:
        (machine.files / "unsaved").touch()
    assert await b.fetch() is True
    a.store.database.write_now(lambda connection: connection.execute(update(sessions).values(moves=2)))
    assert await a.fetch() is True
    assert not any((machine.files / "unsaved").exists() for machine in machines)

    await a.save()
    with refused("save_failed"):
        await b.save()
    monkeypatch.setattr(psutil, "boot_time", lambda: 1e12)
    assert (await a.save()).job, "a step of the clock is no reboot"
    monkeypatch.setattr("turnkeeper.clock.read_boot_id", lambda: "a later boot")
    with refused("save_failed"):
        await a.save(State("ses_1", turn=SimpleNamespace(sent=True)))
    assert await a.fetch() is True


@in_a_loop
async def test_a_large_file_travels_in_pieces_and_one_that_is_too_large_is_named_once(machines, monkeypatch):
    a, b = machines
    await a.fetch()
    monkeypatch.setattr(snapshots, "PIECE_BYTES", 1)
    (a.files / "large").write_bytes(content := bytes(range(snapshots.PIECES_PER_TRIP * 2)))
    with (a.files / "huge").open("wb") as file:
        file.truncate(copies.MAX_FILE_BYTES + 1)
    assert [(await a.save()).left_out for _ in range(2)] == [{"huge": "over 256 MiB"}, {}]
    await b.fetch()
    assert (b.files / "large").read_bytes() == content


@in_a_loop
async def test_work_that_a_save_cannot_hold_is_named_and_known_on_every_machine(machines):
    a, b = machines
    await a.fetch()
    sh(
        a.files,
        """
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),library; mkdir library
        printf '.env\\nnode_modules\\n' > .gitignore; git add .gitignore; git commit -qm Library
        git update-index --skip-worktree README.md; mkdir node_modules; echo 1 > node_modules/code
        """,
    )
    assert (await a.save()).left_out == {}
    sh(
        a.files,
        """
        echo 1 >> README.md; echo 1 > library/code; echo 1 > .env
        git tag v1; git branch aside $(git commit-tree -m Aside HEAD^{tree})
        """,
    )
    unsaved = {"README.md", "library", ".env", "refs/tags/v1", "refs/heads/aside"}

    assert (await a.save()).left_out.keys() == unsaved
    assert set(await b.clones.list_left_out(await b.store.queries.session("ses_1"))) == unsaved
