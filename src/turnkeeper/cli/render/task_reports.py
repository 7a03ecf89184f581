"""Tasks as Markdown, for a person, and as JUnit XML, for CI."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from turnkeeper.api.tasks import Task
from turnkeeper.cli.render.markdown import escape
from turnkeeper.cli.render.tasks import (
    HEADER,
    count_statuses,
    describe_pull_request,
    find_last_attempt,
    list_cells,
    list_progress,
    measure_elapsed,
)
from turnkeeper.evals.reporting.junit import escape_for_xml
from turnkeeper.formatting import fence, strip_colour


def render_report(tasks: Sequence[Task], format: str, *, details: bool) -> str:
    return render_junit(tasks) if format == "junit" else render_markdown(tasks, details=details)


def render_markdown(tasks: Sequence[Task], *, details: bool) -> str:
    rows = [HEADER, ["---"] * len(HEADER), *(map(escape, list_cells(task)) for task in tasks)]
    blocks = [count_statuses(tasks), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    for task in tasks if details else ():
        delivered = [f"{task.commit[:12]} on {task.branch}"] if task.commit else []
        facts = (
            *delivered,
            f"Check: {task.check or 'none'}",
            *task.warnings,
            *list_progress(task),
            *describe_pull_request(task),
        )
        blocks += [f"## {escape(task.name)}", fence(task.input)]
        blocks.append("\n".join(f"- {escape(fact)}" for fact in facts))
        if output := _read_failure(task):
            blocks += ["The last check ended with:", fence(output)]
    return "\n\n".join(blocks)


def render_junit(tasks: Sequence[Task]) -> str:
    """Return a test case for each task. Only one that passed its check counts as passed."""
    tags = [_choose_tag(task) for task in tasks]
    counts = {
        "name": "turnkeeper task",
        "tests": str(len(tasks)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "skipped": str(tags.count("skipped")),
        "time": f"{sum(map(measure_elapsed, tasks)):.3f}",
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts)
    for task, tag in zip(tasks, tags, strict=True):
        seconds = f"{measure_elapsed(task):.3f}"
        case = SubElement(suite, "testcase", classname=task.batch or "task", name=task.name, time=seconds)
        if tag:
            message = escape_for_xml(task.reason or f"The task is {task.status}.")
            verdict = SubElement(case, tag, type=task.status, message=message)
            verdict.text = escape_for_xml(_read_failure(task))
        SubElement(case, "system-out").text = escape_for_xml("\n".join(list_progress(task)))
    indent(root)
    # ASCII, so that it is right whatever encoding the output has.
    encoded: bytes = tostring(root, encoding="us-ascii", xml_declaration=True)
    return encoded.decode()


def _choose_tag(task: Task) -> str | None:
    if task.status == "passed":
        return None
    if task.status == "unchecked":
        return "skipped"
    last = find_last_attempt(task)
    return "failure" if last and last.outcome in ("failed", "refused", "unchanged") else "error"


def _read_failure(task: Task) -> str:
    last = find_last_attempt(task)
    return strip_colour(last.check.output) if last and last.check and last.check.exit_code != 0 else ""
