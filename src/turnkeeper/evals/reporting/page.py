"""A report as one HTML page, which loads nothing and runs no script."""

import json
from pathlib import Path
from typing import Any

import jinja2

from turnkeeper.evals.reporting.report import Report
from turnkeeper.evals.reporting.statistics import percent


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def render_page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": _to_text, "percent": percent}
    return environment.get_template("page.html").render(report=report)
