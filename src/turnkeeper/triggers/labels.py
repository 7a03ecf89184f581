"""Polls a label trigger's forge. Setting the label starts a task, and taking it off cancels that."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from turnkeeper.api.errors import StoreError, TurnkeeperError, suppress_codes
from turnkeeper.api.tasks import NewTask
from turnkeeper.forges.base import Forge, Issue, LabelEvent
from turnkeeper.tasks import control, creation
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.triggers.issues import MARK, describe_issue
from turnkeeper.triggers.record import TriggerRecord, TriggerState
from turnkeeper.triggers.starting import Starter, TriggerChanged
from turnkeeper.triggers.store import Cause, LabelledRun, LockedTrigger, TriggerStore

_CHANGED = "The issue changed after it was labelled, and its author cannot write to the repository."
# Forges give times in whole seconds, so a second change can follow the first under the same time.
_SETTLE_SECONDS = 2


@dataclass
class _SeenIssue:
    """What polls have found of an issue since it last changed."""

    updated_at: datetime
    first_seen: float
    labelling: LabelEvent | None = None
    is_settled: bool = False


# By the issue's URL.
SeenIssues = dict[str, _SeenIssue]


async def poll_label(starter: Starter, state: TriggerState, seen_issues: SeenIssues) -> None:
    """Poll the forge once, unless another server has. An error is stored, and the next poll tries again."""
    store = TriggerStore(starter.rt)
    record = state.record

    def claim(trigger: LockedTrigger) -> None:
        if trigger.record.due_at != record.due_at:
            raise TriggerChanged
        trigger.record.due_at = time.time() + starter.rt.settings.poll_interval

    def note_fault(trigger: LockedTrigger) -> None:
        trigger.record.fault = fault
        trigger.record.is_stuck = is_stuck

    fault = None
    is_stuck = False
    with suppress(TriggerChanged):
        await store.change(record.id, claim)
        try:
            # Read before the forge is, so that the forge's answers are the newer.
            runs = await store.list_labelled(record.id)
            if runs or not state.paused_because:
                new = await starter.read_task(record)
                forge = await starter.open_forge(record, new)
                await _Poll(starter, store, record, new, forge, seen_issues).run(runs)
        except StoreError:
            raise
        except TurnkeeperError as error:
            fault = starter.describe(error)
            is_stuck = not error.problem.retryable
        if (fault, is_stuck) != (record.fault, record.is_stuck):
            await store.change(record.id, note_fault)


async def explain_taken(starter: Starter, record: TriggerRecord, number: int) -> str | None:
    """Say why an issue needs no further task, if one of the trigger's is at work on it."""
    for task_id in await TriggerStore(starter.rt).list_task_ids(record.id, number):
        task = await _find_task(starter, task_id)
        if task and task.phase != "ended":
            return f"The task {task.name} is at work on it."
        if task and task.pull and task.pull.opened and task.pull.is_open:
            return f"Its pull request, {task.pull.opened.url}, is still open."
    return None


async def _find_task(starter: Starter, task_id: str) -> TaskRecord | None:
    with suppress_codes("task_not_found"):
        return await TaskStore(starter.rt).get(task_id)
    return None


@dataclass(frozen=True)
class _Poll:
    starter: Starter
    store: TriggerStore
    record: TriggerRecord
    new: NewTask
    forge: Forge
    seen_issues: SeenIssues

    @property
    def label(self) -> str:
        return self.record.request.label or ""

    async def run(self, runs: list[LabelledRun]) -> None:
        issues = await self.forge.list_issues(self.label)
        for url in self.seen_issues.keys() - {issue.url for issue in issues}:
            del self.seen_issues[url]
        labellings = {issue.number: await self._find_labelling(issue) for issue in issues}
        for run in runs:
            event = labellings.get(run.issue)
            if event is None or self._to_cause(run.issue, event).key != run.key:
                await self._withdraw(run, is_relabelled=event is not None)
        for number, event in labellings.items():
            if event and not await self.store.find_run(self.record.id, self._to_cause(number, event)):
                await self._start_task(number, event)

    async def _find_labelling(self, issue: Issue) -> LabelEvent | None:
        """Return the event that put the label on the issue, unless it has been taken off since."""
        now = time.monotonic()
        seen = self.seen_issues.get(issue.url)
        if seen is None or seen.updated_at != issue.updated_at:
            seen = self.seen_issues[issue.url] = _SeenIssue(issue.updated_at, now)
        if not seen.is_settled:
            events = await self.forge.list_label_events(issue.number)
            ours = [event for event in events if event.label.casefold() == self.label.casefold()]
            seen.labelling = ours[-1] if ours and ours[-1].added else None
            seen.is_settled = seen.labelling is not None and now - seen.first_seen > _SETTLE_SECONDS
        return seen.labelling

    def _to_cause(self, number: int, event: LabelEvent) -> Cause:
        return Cause("label", f"{self.forge.remote.url}/issues/{number}#{event.id}", number)

    async def _withdraw(self, run: LabelledRun, *, is_relabelled: bool) -> None:
        """Cancel the task of an issue that has lost its label, or has been closed or deleted."""
        issue = await self._find_issue(run.issue)
        # An issue can fall between two pages of a list.
        if issue and issue.is_open and issue.has_label(self.label) and not is_relabelled:
            return
        task = await _find_task(self.starter, run.task_id)
        # A merge closes the issue too. Then the pull request is left to tell how the task ends.
        is_closed = issue is not None and not issue.is_open
        if task and not (is_closed and task.pull and task.pull.opened):
            change = "is gone" if issue is None else "was closed" if is_closed else "lost its label"
            await control.cancel(self.starter.rt, task, because=f"Issue #{run.issue} {change}.")
        await self.store.clear_label(run.id)

    async def _find_issue(self, number: int) -> Issue | None:
        # The HTTP library is slow to import, and most servers never need it.
        from turnkeeper.forges.http import has_status

        try:
            return await self.forge.read_issue(number)
        except TurnkeeperError as error:
            # It has been moved to another repository, or deleted.
            if has_status(error, 301, 404, 410):
                return None
            raise

    async def _start_task(self, number: int, event: LabelEvent) -> None:
        state = await self.store.get(self.record.id)
        if state.paused_because or not state.budget.has_room_for(self.new.token_budget):
            return
        cause = self._to_cause(number, event)
        if reason := await self._explain_skip(cause, number, event):
            await self._skip(cause, reason)
            return
        # Read after the event and before its edits, so that the text cannot be swapped in between.
        issue = await self.forge.read_issue(number)
        is_trusted = await self.forge.can_write(issue.author)
        if not is_trusted and await self.forge.may_be_edited_since(issue, event.time):
            await self._skip(cause, _CHANGED)
            advice = "Read it again, then take the label off and put it back."
            await self.forge.add_comment(
                number, f"Turnkeeper has started no task. {_CHANGED} {advice}\n\n{MARK}"
            )
            return
        new = await describe_issue(self.forge, issue, self.new, event.time)
        await self.starter.start(state, new, cause, _require_active)

    async def _explain_skip(self, cause: Cause, number: int, event: LabelEvent) -> str | None:
        if not await self.forge.can_write(event.actor):
            return (
                f"The label was set by {event.actor or 'a deleted user'}, who cannot write to the repository."
            )
        # By another trigger, or by one that has been removed.
        if earlier := await creation.find_triggered(self.starter.rt, self.record.owner, cause.key or ""):
            return f"The task {earlier.name} was started for this label already."
        return await explain_taken(self.starter, self.record, number)

    async def _skip(self, cause: Cause, reason: str) -> None:
        def edit(trigger: LockedTrigger) -> None:
            if trigger.has_run(cause):
                raise TriggerChanged
            trigger.add_note(cause, "skipped", reason)

        await self.store.change(self.record.id, edit)


def _require_active(trigger: LockedTrigger) -> None:
    if trigger.read_state().paused_because:
        raise TriggerChanged
