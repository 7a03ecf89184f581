"""Whose each uncommitted change is."""

from collections.abc import Mapping
from pathlib import Path

from turnkeeper.protocol.handoff import Author
from turnkeeper.workspace.carry.capture import Capture


def find_authors(found: Capture, folder: Path | None, earlier: Mapping[str, Author]) -> dict[str, Author]:
    return {entry.path: earlier.get(entry.path, "unknown") for entry in found.changes}
