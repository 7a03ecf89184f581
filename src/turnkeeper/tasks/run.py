"""A driver's hold on one task, which each step is given."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.tasks import CheckRun, NewTask
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.tasks.record import AttemptRecord, TaskRecord
from turnkeeper.tasks.store import TaskStore


async def read_sealed(rt: Storage, task: TaskRecord, key: str) -> bytes:
    """Return what the vault keeps for a task, since it may hold secrets."""
    if (value := await rt.secret_store.vault.get(task.id, key)) is None:
        raise TurnkeeperError.of("store_corrupt", f"The vault has lost a part of the task {task.name}.")
    return value


async def read_request(rt: Storage, task: TaskRecord) -> NewTask:
    return msgspec.json.decode(await read_sealed(rt, task, task.request_key), type=NewTask)


@dataclass
class Baseline:
    """The run of a check that a batch's tasks share. The first to hold the lock runs it."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    started_at: float = 0
    result: CheckRun | None = None


@dataclass
class TaskRun:
    """Candidates share the record, so a step changes it only with no `await` in between."""

    rt: Runtime
    task: TaskRecord
    epoch: int
    # Redacted until `unseal` has run.
    request: NewTask
    # The driver's, by a digest of all that a check depends on.
    baselines: dict[str, Baseline]
    _saving: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def options(self) -> Options:
        return merge_options(Options(), self.request.options)

    @property
    def redactor(self) -> Redactor:
        return self.rt.secret_store.redactor(self.options)

    async def unseal(self) -> None:
        self.request = await read_request(self.rt, self.task)

    async def read_message(self, attempt: AttemptRecord) -> str | None:
        """Return what a person said to begin this attempt."""
        key = attempt.message_key
        return (await read_sealed(self.rt, self.task, key)).decode() if key else None

    async def save(self) -> None:
        async with self._saving:
            await TaskStore(self.rt).save(self.task, self.epoch)
