"""Reads the files in `actions/`, and picks out what a session was granted."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.actions.declaration import MAX_NAME, NAME_PATTERN, AnswerFields, Declaration, Service
from turnkeeper.actions.parameters import build_json_schema, compile_regex, find_fault
from turnkeeper.actions.phrases import Phrase
from turnkeeper.actions.templates import find_placeholders
from turnkeeper.api.actions import matches_action_name
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.patterns import explain_validation_error
from turnkeeper.settings import Settings, read_toml

MAX_FILE_BYTES = 1 << 20
# Set from the call itself, or by the HTTP client.
_OUR_HEADERS = {"host", "content-length", "transfer-encoding", "idempotency-key", "x-trace-id", "traceparent"}


@dataclass(frozen=True)
class Action:
    """A declaration, checked and compiled. Its `name` is `FILE.ACTION`."""

    name: str
    service: Service
    declared: Declaration
    answer: AnswerFields
    phrases: list[Phrase]
    topics: list[Any]
    forbidden: list[Any]

    @property
    def tool(self) -> dict[str, Any]:
        """The action as an entry of Codex's `dynamicTools`."""
        declared = self.declared
        effect = "It changes a real system." if declared.changes else "It changes nothing."
        return {
            "type": "function",
            "name": self.name.replace(".", "__"),
            "description": f"{declared.description} {effect}",
            "inputSchema": build_json_schema(declared.parameters),
        }


def to_action_name(tool: str) -> str:
    return tool.replace("__", ".")


def list_declared_files(settings: Settings) -> list[str]:
    """List the names of the action files, without hidden ones such as an editor's."""
    return sorted(path.stem for path in settings.actions.glob("[!.]*.toml"))


def load_granted_actions(settings: Settings, grants: Iterable[str]) -> list[Action]:
    """Load the actions that the grants name. A grant is a file's name, or `FILE.ACTION`."""
    actions: dict[str, Action] = {}
    for grant in grants:
        files = list_declared_files(settings)
        file = grant if grant in files else grant.partition(".")[0]
        if file not in files:
            listed = ", ".join(files) or "none"
            raise _not_found(f"There is no {file}.toml in {settings.actions}; it has {listed}.")
        declared = read_file(settings.actions / f"{file}.toml")
        if grant != file and grant not in declared:
            raise _not_found(f"{file} has {', '.join(declared)}, not {grant}.")
        actions |= declared if grant == file else {grant: declared[grant]}
    _check_tool_names(actions)
    return list(actions.values())


def _check_tool_names(names: Iterable[str]) -> None:
    """Refuse two actions that would be one tool.

    In code mode, Codex writes `-` as `_`, and would call one action in the place of another.
    """
    tools: dict[str, str] = {}
    for name in names:
        if (other := tools.setdefault(name.replace("-", "_"), name)) != name:
            detail = f"{other} and {name} would be the same tool to Codex."
            raise TurnkeeperError.of("actions_invalid", detail, hint="Rename one of them.")


def _not_found(detail: str) -> TurnkeeperError:
    hint = "A grant is FILE, without `.toml`, or FILE.ACTION. `turnkeeper action ls` shows them."
    return TurnkeeperError.of("action_not_found", detail, hint=hint)


def find(actions: Sequence[Action], name: str) -> Action:
    """Find an action by its full name, or by its short name if that is unique."""
    found = [action for action in actions if matches_action_name(action.name, name)]
    if len(found) != 1:
        choices = ", ".join(action.name for action in found or actions) or "none"
        fault = "is ambiguous among" if found else "is not among the session's actions:"
        raise TurnkeeperError.of("action_not_granted", f"{name[:100]!r} {fault} {choices}.")
    return found[0]


def read_file(path: Path) -> dict[str, Action]:
    try:
        status = path.stat()
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
        return _compile_file(path, (status.st_ino, status.st_size, status.st_mtime_ns))
    except (OSError, ValueError, RecursionError) as error:
        raise TurnkeeperError.of("actions_invalid", f"{path}: {explain_validation_error(error)}") from error


@lru_cache(maxsize=256)
def _compile_file(path: Path, _revision: object) -> dict[str, Action]:
    service = msgspec.convert(read_toml(path, "actions_invalid"), Service)
    for name in (path.stem, *service.actions):
        if not re.match(NAME_PATTERN, name) or len(name) > MAX_NAME:
            raise ValueError(f"{name!r} is not a name: up to {MAX_NAME} letters, digits, single `_` or `-`")
    if path.stem == "mcp":
        raise ValueError("Codex keeps tool names that begin with `mcp` for itself; rename the file")
    forbidden = [compile_regex(source, any_case=True) for source in service.forbidden]
    actions = []
    for name, table in service.actions.items():
        try:
            declared = msgspec.convert(table, Declaration)
            _check_parameters(declared)
            _check_request(declared, service)
            phrases = [Phrase(pattern, declared.parameters) for pattern in declared.patterns]
            topics = [compile_regex(source, any_case=True) for source in declared.topics]
        except ValueError as error:
            raise ValueError(f"actions.{name}: {error}") from error
        answer = _merge_answer_fields(service.answer, declared.answer)
        actions.append(Action(f"{path.stem}.{name}", service, declared, answer, phrases, topics, forbidden))
    return {action.name: action for action in actions}


def _merge_answer_fields(shared: AnswerFields, own: AnswerFields) -> AnswerFields:
    chosen = {name: value for name, value in msgspec.structs.asdict(own).items() if value is not None}
    return msgspec.structs.replace(shared, **chosen | {"evidence": shared.evidence | own.evidence})


def _check_parameters(declared: Declaration) -> None:
    for name, parameter in declared.parameters.items():
        if parameter.pattern is not None:
            compile_regex(parameter.pattern)
        for value in (*(parameter.enum or ()), *parameter.words.values(), parameter.default):
            if value is not None and (fault := find_fault(value, parameter)):
                raise ValueError(f"the value {value!r} of `{name}` {fault}")


def _check_request(declared: Declaration, service: Service) -> None:
    used = set(find_placeholders([declared.route, declared.query, declared.headers, declared.body]))
    if unknown := used - declared.parameters.keys():
        raise ValueError(f"{{{min(unknown)}}} is not a parameter")
    if unused := declared.parameters.keys() - used:
        raise ValueError(f"the request does not use the parameter `{min(unused)}`")
    for name in find_placeholders(declared.route):
        if declared.parameters[name].optional:
            raise ValueError(f"`{name}` is part of the route, so it cannot be optional")
    names = [name.lower() for name in (*declared.headers, *service.credentials)]
    for name in names:
        if name in _OUR_HEADERS or names.count(name) > 1:
            raise ValueError(f"the header {name} is set already")
