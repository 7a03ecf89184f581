"""Reads a file of tasks: top-level defaults, then `[[task]]` tables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.layering import layer_options
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.patterns import explain_validation_error
from turnkeeper.api.tasks import MAX_BATCH, NewTask
from turnkeeper.settings import read_toml

# The fields of a request that a file cannot set.
RESERVED = {"input", "batch", "jobs"}
_PLACES = ("workspace", "repository")


def read_tasks(path: Path, flags: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each task's request. Its own table outranks the flags, and they outrank the file's defaults."""
    defaults = read_toml(path, "invalid_request")
    tables = defaults.pop("task", None)
    with _naming(str(path)):
        if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
            raise ValueError("Expected one or more `[[task]]` tables")
        if len(tables) > MAX_BATCH:
            raise ValueError(f"It has {len(tables):,} tasks, and a batch takes {MAX_BATCH:,}")
    with _naming(f"{path}, above the first task"):
        shared = _layer({"workspace": os.getcwd()}, _parse_table(defaults, path.parent), flags)
    tasks = []
    for number, table in enumerate(tables, 1):
        name = f" ({table['name']})" if table.get("name") else ""
        with _naming(f"{path}, task {number}{name}"):
            tasks.append(_layer(shared, _parse_table(table, path.parent)))
            if "input" not in tasks[-1]:
                raise ValueError("It has no `prompt`")
    return tasks


def _parse_table(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a table as a part of a request. Session options may stand beside the other keys."""
    if reserved := table.keys() & RESERVED:
        raise ValueError(f"`{min(reserved)}` is no key here. Use `prompt`, and the flags --name and --jobs")
    if all(place in table for place in _PLACES):
        raise ValueError("Give either `workspace` or `repository`")
    fields = dict(table)
    if "prompt" in fields:
        fields["input"] = fields.pop("prompt")
        if not isinstance(fields["input"], str):
            raise ValueError("`prompt` must be a string")
    beside = fields.keys() & set(Options.__struct_fields__) - set(NewTask.__struct_fields__)
    options = {name: fields.pop(name) for name in beside}
    new = msgspec.convert({"input": "", **fields}, NewTask)
    fields["options"] = layer_options(options, new.options)
    merge_options(Options(), fields["options"])
    if new.workspace:
        fields["workspace"] = os.path.abspath(folder / os.path.expanduser(new.workspace))
    return fields


def _layer(*layers: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        if any(place in layer for place in _PLACES):
            merged = {name: value for name, value in merged.items() if name not in _PLACES}
        options = layer_options(merged.get("options", {}), layer.get("options", {}))
        merged = {**merged, **layer, "options": options}
    return merged


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except TurnkeeperError as error:
        raise TurnkeeperError.of("invalid_request", f"{place}: {error.problem.detail}") from error
    except ValueError as error:
        raise TurnkeeperError.of("invalid_request", f"{place}: {explain_validation_error(error)}.") from error
