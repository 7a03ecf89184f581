"""A candidate's `fetch` step: finds what others have pushed to its pull request, so as to build on that."""

import logging
from pathlib import Path
from typing import NamedTuple

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.finding import open_forge
from turnkeeper.forges.push import Pusher
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.pulls.pushing import use_pusher
from turnkeeper.tasks.record import CandidateRecord, TaskRecord
from turnkeeper.tasks.run import TaskRun
from turnkeeper.workspace.fast_forward import is_ancestor
from turnkeeper.workspace.git import Git

log = logging.getLogger(__name__)


class _Fetched(NamedTuple):
    head: str
    # Where it meets the branch that it is to be merged into.
    base: str


async def fetch_others_commits(run: TaskRun, candidate: CandidateRecord) -> None:
    """Have the `rebase` step move the work onto them. If the forge fails, the turn goes ahead without."""
    task = run.task
    assert task.pull
    fetched = None
    try:
        await require_may_push(run.rt, task.owner, task.request.repository, task.pull.repository)
        remote = (await open_forge(run.rt.settings, task.pull.repository)).remote
        fetched = await use_pusher(
            run, remote, lambda pusher, source: _fetch(pusher, source, task, candidate)
        )
    except TurnkeeperError as error:
        # Work that was cut short on its way to such commits cannot go on without them.
        if candidate.new_parent or not error.code.startswith(("forge_", "push_", "forbidden")):
            raise
        log.warning("the branch of the task %s was not fetched: %s", task.id, error)
    candidate.new_parent, candidate.new_base = fetched or (None, None)
    candidate.step = "rebase" if fetched else "turn"


def _fetch(pusher: Pusher, source: Path, task: TaskRecord, candidate: CandidateRecord) -> _Fetched | None:
    pull = task.pull
    assert pull and pull.pushed and pull.base
    tips = pusher.list_branches(task.branch, pull.base)
    if task.branch not in tips or tips[task.branch] in task.commits:
        return None
    # Another candidate's files, or ones moved for a landing, differ from the push by more than new work.
    is_own = pull.pushed in (candidate.parent, *(attempt.commit for attempt in candidate.attempts))
    if not (is_own and is_ancestor(pusher.git, candidate.base, pull.pushed)):
        return None
    head = pusher.fetch(task.branch, pull.pushed)
    target = pusher.fetch(pull.base, pull.pushed) if pull.base in tips else candidate.base
    pusher.copy_to(Git(source, source), head, pull.pushed)
    return _Fetched(head, pusher.git.text("merge-base", head, target))
