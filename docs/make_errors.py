"""Writes docs/errors.md from the catalogue."""

from pathlib import Path
from typing import get_args

from turnkeeper.api.catalogue import CATALOGUE, Layer

PAGE = Path(__file__).with_name("errors.md")
INTRODUCTION = """\
# Errors

An error has one shape in HTTP (RFC 9457), in a turn, in the client and under `--json`: `code`, `layer`,
`retryable`, `detail`, `hint`, `trace_id`, and `context` with facts for programs, beside the RFC's `type`,
`title` and `status`. `python docs/make_errors.py` writes this page from the catalogue.
"""


def page() -> str:
    lines = [INTRODUCTION]
    for layer in get_args(Layer):
        lines += [f"## {layer.capitalize()}", "", "| Code | HTTP | Exit | Retryable | Meaning | What to do |"]
        lines.append("|---|---|---|---|---|---|")
        for code, entry in CATALOGUE.items():
            if entry.layer == layer:
                cells = (
                    f"`{code}`",
                    entry.status,
                    entry.exit_code,
                    "yes" * entry.retryable,
                    entry.title,
                    entry.hint,
                )
                lines.append(f"| {' | '.join(map(str, cells))} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
