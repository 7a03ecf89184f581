"""A report as JUnit XML, for CI."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from turnkeeper.evals.reporting.report import Report

# XML 1.0 cannot hold these, even escaped.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"failed": "failure", "error": "error", "blocked": "skipped"}


def escape_for_xml(text: str) -> str:
    return _FORBIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def render_junit(report: Report) -> bytes:
    total = report.total
    unfinished = not report.complete
    counts = {
        "name": f"turnkeeper eval ({report.evidence})",
        "tests": str(len(report.trials) + unfinished),
        "failures": str(total.failed),
        "errors": str(total.errors + unfinished),
        "skipped": str(total.blocked),
        "time": f"{sum(trial.seconds for trial in report.trials):.3f}",
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, timestamp=report.created_at)
    properties = SubElement(suite, "properties")
    setup = report.setup
    for name, value in {
        "evidence": report.evidence,
        "agent": setup.agent,
        "model": setup.model,
        "codex": setup.codex_version,
    }.items():
        SubElement(properties, "property", name=name, value=escape_for_xml(value or ""))
    for trial in report.trials:
        names = {"classname": escape_for_xml(trial.scenario), "name": escape_for_xml(trial.id)}
        case = SubElement(suite, "testcase", names, time=f"{trial.seconds:.3f}")
        if tag := _TAGS.get(trial.status):
            codes = ", ".join(dict.fromkeys(violation.code for violation in trial.violations))
            details = "\n".join(f"{violation.code}: {violation.detail}" for violation in trial.violations)
            SubElement(case, tag, message=escape_for_xml(trial.blocked or codes)).text = escape_for_xml(
                details
            )
    if unfinished:
        case = SubElement(suite, "testcase", classname="run", name="complete")
        SubElement(
            case, "error", message=f"Interrupted after {len(report.trials)} of {report.planned} trials."
        )
    indent(root)
    encoded: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return encoded
