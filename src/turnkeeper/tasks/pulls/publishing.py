"""A task's `publish` phase: pushes its commit, opens its pull request, and answers on it.

It may be cut short anywhere and run again, so it looks at the forge before each thing that it sends.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from turnkeeper.api.errors import Problem, StoreError, TurnkeeperError, is_disk_full, problem
from turnkeeper.api.tasks import SUCCESSFUL
from turnkeeper.forges.base import Forge
from turnkeeper.forges.finding import open_forge
from turnkeeper.ids import new_id
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.secrets import build_redactor
from turnkeeper.tasks.pulls import texts
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.pulls.pushing import Pushed, push_commit, use_pusher
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import Phase, TaskRecord
from turnkeeper.tasks.run import TaskRun
from turnkeeper.tasks.store import Superseded

log = logging.getLogger(__name__)


async def publish(run: TaskRun) -> Phase:
    """Send what is due. A failure is recorded, and leaves the task's status as it is."""
    pull = run.task.pull
    assert pull
    failure = None
    try:
        if not pull.stopped and (pull.opened or _choose_commit(run.task, pull)):
            forge = await open_forge(run.rt.settings, pull.repository)
            await _Publisher(run, pull, forge).send()
    except (Superseded, StoreError):
        raise
    except TurnkeeperError as error:
        failure = error.problem
    except Exception as error:
        if is_disk_full(error):
            raise
        log.exception("the task %s was not published", run.task.id)
        failure = problem("internal_error", f"{type(error).__name__}: {error}")
    pull.error = failure and run.redactor.value(failure)
    pull.repeats = pull.repeats if failure else 0
    pull.published_at = time.time()
    if pull.error and pull.error.code.startswith("forge_"):
        hint = f"{pull.error.hint} {_explain_next_step(run.task, pull)}"
        pull.error = msgspec.structs.replace(pull.error, hint=hint)
    return "ended"


def _explain_next_step(task: TaskRecord, pull: PullRecord) -> str:
    kept = f"The work is on the local branch {task.branch}"
    if pull.should_repeat:
        return f"{kept}, and is sent when the forge takes it."
    return f"{kept}, and `turnkeeper task pr {task.name}` sends it."


def _choose_commit(task: TaskRecord, pull: PullRecord) -> str | None:
    """Return the task's commit, if it is one to publish."""
    winner = task.winner
    if winner.status in SUCCESSFUL:
        return winner.commit
    is_asked_for = (pull.request.draft and winner.status == "failed") or winner.commit == pull.asked_for
    # Work that did not pass goes only into a draft.
    return winner.commit if is_asked_for and (pull.opened is None or pull.opened.draft) else None


@dataclass(frozen=True)
class _Publisher:
    run: TaskRun
    pull: PullRecord
    forge: Forge

    @property
    def redactor(self) -> Redactor:
        return build_redactor(self.run.rt.settings, self.run.options, former=[self.forge.remote.token])

    async def send(self) -> None:
        if self.pull.opened:
            await self._update(self.pull.opened.number)
        elif commit := _choose_commit(self.run.task, self.pull):
            await self._open(commit)

    async def _open(self, commit: str) -> None:
        task = self.run.task
        pull = self.pull
        # If the branch is there, an earlier run may have gone on to open the pull request.
        found = await self.forge.find_pull(task.branch, pull.pushed) if pull.pushed else None
        if found is None:
            default = await self.forge.read_default_branch()
            bases = [pull.request.base] if pull.request.base else [task.start_branch, default]
            pull.awaits_pass = task.winner.status != "passed" and not pull.request.draft
            pushed = await self._push(commit, bases)
            found = None if pushed.is_new_branch else await self.forge.find_pull(task.branch, commit)
        if found:
            pull.opened = found
            await self._update(found.number)
            return
        assert pull.base
        pull.opened = await self.forge.open_pull(
            branch=task.branch,
            base=pull.base,
            title=self.redactor.text(texts.write_title(task, pull)),
            body=texts.write_description(task, pull, self.redactor),
            draft=pull.request.draft or task.winner.status != "passed",
        )

    async def _update(self, number: int) -> None:
        pull = self.pull
        pull.opened = await self.forge.read_pull(number)
        commit = _choose_commit(self.run.task, pull)
        is_new = commit != pull.pushed
        if not pull.is_open:
            pull.end_round()
            if commit and is_new:
                detail = f"{pull.opened.url} is {pull.opened.state}, so {commit[:12]} was not pushed."
                raise TurnkeeperError.of("push_refused", detail, hint="The work is on its local branch.")
            return
        if commit and is_new:
            try:
                await self._push(commit, [pull.base])
            except TurnkeeperError as error:
                if pull.in_round and not (error.problem.retryable or isinstance(error, StoreError)):
                    await self._reply(number, error.problem)
                raise
        if pull.reply_key:
            await self._reply(number, None)
        if pull.awaits_pass and self.run.task.winner.status == "passed":
            if pull.opened.draft:
                await self.forge.mark_ready(number)
                pull.opened = await self.forge.read_pull(number)
            pull.awaits_pass = False

    async def _reply(self, number: int, refusal: Problem | None) -> None:
        pull = self.pull
        mark = texts.write_mark(pull)
        posted = next((each for each in await self.forge.list_comments(number) if mark in each.body), None)
        if posted is None:
            text = texts.write_reply(self.run.task, pull, refusal, self.redactor)
            posted = await self.forge.add_comment(number, text)
        pull.seen.append(f"comment:{posted.id}")
        pull.end_round()

    async def _push(self, commit: str, bases: Sequence[str | None]) -> Pushed:
        """Push the commit, and save that. The first of `bases` that the forge has is its base."""
        rt = self.run.rt
        task = self.run.task
        pull = self.pull
        if not (pull.asked_for == commit and pull.asked_by_admin):
            await require_may_push(rt, task.owner, task.request.repository, pull.repository)
        # A driver that has been replaced finds out here, before it can push.
        await self.run.save()
        names = [name for name in bases if name]
        pushed = await use_pusher(
            self.run, self.forge.remote, lambda pusher, _: push_commit(pusher, task, pull, commit, names)
        )
        pull.base = pushed.base or pull.base
        pull.pushed = commit
        task.warnings = [warning for warning in task.warnings if not warning.endswith(texts.BASE_UNPUSHED)]
        if pull.opened:
            pull.has_unreported_push = True
            pull.reply_key = pull.reply_key or new_id("reply")
        await self.run.save()
        return pushed
