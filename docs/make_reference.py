"""Writes docs/reference/ from the code."""

import ast
import inspect
import itertools
import re
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import click
import msgspec

from turnkeeper import testing
from turnkeeper.actions import declaration
from turnkeeper.api import admin, replay
from turnkeeper.api.actions import ActionRecord
from turnkeeper.api.catalogue import CATALOGUE, Layer
from turnkeeper.api.payloads import PAYLOAD_TYPES
from turnkeeper.api.projects import Defaults
from turnkeeper.api.tasks import MAX_BATCH, NewTask
from turnkeeper.cli import flags, task_file
from turnkeeper.cli.help import EXAMPLES, JOBS
from turnkeeper.cli.main import cli
from turnkeeper.client import Client
from turnkeeper.evals import scenario
from turnkeeper.evals.reporting.report import Rate, Report, Trial
from turnkeeper.evals.scoring import violations
from turnkeeper.evals.scoring.ledger import Entry
from turnkeeper.kafka.messages import Part
from turnkeeper.replay.journal_lines import JournalLine
from turnkeeper.sandbox import environment, private
from turnkeeper.server.app import create_app
from turnkeeper.settings import Settings
from turnkeeper.testing.chatgpt.account import Account

FOLDER = Path(__file__).with_name("reference")
Schema = dict[str, Any]


def format_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def format_row(cells: Iterable[object]) -> str:
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    header = list(header)
    return "\n".join([format_row(header), "|" + "---|" * len(header), *map(format_row, rows)])


def describe_commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command takes `--json` and works with no terminal. It exits with 0 when done, 1 when the work "
        "failed, and 2 for bad input."
    )
    shared = flags.option_flags(click.Command("")).params
    for title, job in JOBS.items():
        yield f"## {title}"
        for name in job:
            command = cli.get_command(click.Context(cli), name)
            assert command
            yield from _describe_command(name, command, shared)
    yield "## Session flags"
    yield "These set a [session's options](../sessions.md#session-options), which stay with it."
    yield _format_flags(reversed(shared))


def _describe_command(path: str, command: click.Command, shared: list[click.Parameter]) -> Iterator[str]:
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    yield f"### `{' '.join([path, *arguments])}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        yield f"```{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
    if path in EXAMPLES:
        yield f"```sh\n{EXAMPLES[path]}\n```"
    options = [each for each in command.params if isinstance(each, click.Option) and each.name != "as_json"]
    shared_names = {each.name for each in shared}
    takes_shared = shared_names <= {each.name for each in options}
    if own := [each for each in options if not (each.hidden or (takes_shared and each.name in shared_names))]:
        yield _format_flags(own)
    if takes_shared:
        yield "It also takes the [session flags](#session-flags)."
    for name, child in command.commands.items() if isinstance(command, click.Group) else ():
        if name != child.name:
            yield f"### `{path} {name}`"
            yield f"The same as `{path} {child.name}`."
        elif not child.hidden:
            yield from _describe_command(f"{path} {name}", child, shared)


def _format_flags(options: Iterable[click.Parameter]) -> str:
    records = filter(None, (option.get_help_record(click.Context(cli)) for option in options))
    rows = ((f"`{flag.replace('INTEGER RANGE', 'N')}`", meaning) for flag, meaning in records)
    return format_table(("Flag", "Meaning"), rows)


def describe_settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Settings are in `config.toml` in the data folder. That folder is `TURNKEEPER_HOME`, by default\n"
        "`~/.local/share/turnkeeper` on Linux and `~/Library/Application Support/turnkeeper` on macOS.\n"
        "A variable such as `TURNKEEPER_MAX_AWAKE` outranks the file. A change applies after\n"
        "`turnkeeper restart`. Times are in seconds, unless the name says days."
    )
    meanings = read_field_docstrings(Settings)
    fields = (field for field in msgspec.structs.fields(Settings) if field.name in meanings)
    rows = ((f"`{field.name}`", _format_default(field.default), meanings[field.name]) for field in fields)
    yield format_table(("Setting", "Default", "Meaning"), rows)


def read_field_docstrings(record: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(record)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(following.value)
        for field, following in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _format_default(value: object) -> str:
    return "" if value is None or value is msgspec.NODEFAULT else f"`{msgspec.json.encode(value).decode()}`"


def describe_events() -> Iterator[str]:
    yield "# Events"
    yield "The types of [event](../api.md#events). A `?` marks a field that may be null or absent."
    found, components = msgspec.json.schema_components(list(PAYLOAD_TYPES.values()))
    rows = (
        (f"`{name}`", inspect.getdoc(payload), _list_fields(_resolve(schema, components)))
        for (name, payload), schema in zip(PAYLOAD_TYPES.items(), found, strict=True)
    )
    yield format_table(("Type", "Meaning", "`data`"), rows)


def _resolve(schema: Schema, components: Schema) -> Schema:
    return components[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _list_fields(schema: Schema) -> str:
    required = schema.get("required", ())
    return ", ".join(f"`{name}{'' if name in required else '?'}`" for name in schema.get("properties", ()))


def describe_routes() -> Iterator[str]:
    yield "# Routes"
    yield (
        "The [HTTP API](../api.md). `/openapi.json` has the same with every schema. A `?` marks what may be\n"
        "left out."
    )
    document = create_app(None).openapi()  # type: ignore[arg-type]
    bodies: dict[str, Schema] = {}
    rows = []
    for path, methods in sorted(document["paths"].items()):
        for method, operation in () if "/console" in path else methods.items():
            given = [
                f"`{each['name']}{'' if each['required'] else '?'}`"
                for each in operation.get("parameters", ())
                if each["in"] != "path"
            ]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            if name := body.get("schema", {}).get("$ref", "").rpartition("/")[2]:
                bodies[name] = document["components"]["schemas"][name]
                given.append(f"[{name}](#{name.lower()})")
            rows.append((f"`{method.upper()} {path}`", ", ".join(given), operation.get("description", "")))
    yield format_table(("Route", "Parameters and body", "What it does"), rows)
    yield "## Bodies"
    for name, schema in sorted(bodies.items()):
        yield f"### {name}"
        yield from filter(None, [schema.get("description")])
        required = schema.get("required", ())
        yield format_table(
            ("Field", "Type", "Notes"),
            (
                (f"`{field}{'' if field in required else '?'}`", _name_type(each), _find_description(each))
                for field, each in schema["properties"].items()
            ),
        )


def _name_type(schema: Schema) -> str:
    if "enum" in schema:
        return ", ".join(f"`{'true' if value is True else value}`" for value in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(_name_type(each) for each in schema["anyOf"] if each.get("type") != "null")
    if schema.get("type") == "array" and schema.get("items"):
        return f"list of {_name_type(schema['items'])}"
    if values := schema.get("additionalProperties"):
        return f"map of {_name_type(values)}" if isinstance(values, dict) else "object"
    return str(schema.get("$ref", "").rpartition("/")[2] or schema.get("type", "any"))


def _find_description(schema: Schema) -> str:
    return ". ".join(filter(None, (each.get("description") for each in (*schema.get("anyOf", ()), schema))))


def describe_errors() -> Iterator[str]:
    yield "# Errors"
    yield (
        "An error has one shape in HTTP (RFC 9457), in a turn, in the client and under `--json`. It has\n"
        "`code`, `layer`, `retryable`, `detail`, `hint`, `trace_id`, and `context` with facts for programs,\n"
        "beside the RFC's `type`, `title` and `status`."
    )
    for layer in get_args(Layer):
        yield f"## {layer.capitalize()}"
        rows = (
            (
                f"`{code}`",
                entry.status,
                entry.exit_code,
                "yes" if entry.retryable else "",
                entry.title,
                entry.hint,
            )
            for code, entry in CATALOGUE.items()
            if entry.layer == layer
        )
        yield format_table(("Code", "HTTP", "Exit", "Retryable", "Meaning", "What to do"), rows)


def _describe_records(*records: type[msgspec.Struct], written_by_user: bool = False) -> Iterator[str]:
    """Yield a section for each record, from the docstrings of its fields."""
    names = "|".join(record.__name__ for record in records)
    for record in records:
        parents = (parent for parent in record.__mro__ if parent.__module__.startswith("turnkeeper"))
        meanings = {name: text for parent in parents for name, text in read_field_docstrings(parent).items()}
        rows = []
        for field in msgspec.structs.fields(record):
            kind = re.sub(
                rf"\b({names})\b",
                lambda name: f"[{name[0]}](#{name[0].lower()})",
                _name_type(msgspec.json.schema(field.type)),
            )
            default = [_describe_default(field)] if written_by_user else []
            rows.append((f"`{field.name}`", kind, *default, meanings[field.name]))
        yield f"## {record.__name__}"
        yield inspect.getdoc(record) or ""
        yield format_table(("Key", "Type", *(["Default"] if written_by_user else []), "Meaning"), rows)


def _describe_default(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "Required"
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    return (
        ""
        if isinstance(value, msgspec.Struct) or value in (msgspec.UNSET, "", (), [], {})
        else _format_default(value)
    )


def describe_action_files() -> Iterator[str]:
    yield "# Action files"
    yield (
        "The keys of a file that declares [actions](../actions.md). An unknown key is an error.\n"
        f"The name of a file or an action has up to {declaration.MAX_NAME} letters, digits and single `_` or "
        "`-`, and begins with a letter.\nTwo names that differ only in `_` and `-` "
        "cannot be granted together."
    )
    yield from _describe_records(
        declaration.Service,
        declaration.Credential,
        declaration.Declaration,
        declaration.Parameter,
        declaration.AnswerFields,
        written_by_user=True,
    )


def describe_scenario_files() -> Iterator[str]:
    yield "# Scenario files"
    yield "The keys of a [scenario](../scenarios.md). Paths count from its file. Unknown keys are errors."
    yield from _describe_records(
        scenario.Scenario,
        scenario.Fault,
        scenario.Steer,
        scenario.ApprovalRule,
        scenario.Budget,
        scenario.Expect,
        scenario.StateCheck,
        scenario.CallCheck,
        scenario.FileCheck,
        scenario.CommandCheck,
        scenario.Script,
        scenario.Step,
        scenario.Limit,
        written_by_user=True,
    )


def describe_task_files() -> Iterator[str]:
    yield "# Task files"
    yield (
        "The keys of [`turnkeeper.toml`](../tasks.md#project-defaults), of an admin's\n"
        '`[repositories."URL"]`, and of a [batch](../tasks.md#batches). An unknown key is an error.'
    )
    yield from _describe_records(Defaults, written_by_user=True)
    yield "## Batch files"
    yield (
        f"A file has defaults at the top, and then up to {MAX_BATCH:,} `[[task]]` tables. A task's table\n"
        "outranks the command's flags, and they outrank the defaults. A relative `workspace` starts at the\n"
        "file's folder; with none, a task works in the current one. The options of a\n"
        "[session](routes.md#newsession) may stand beside these keys."
    )
    schemas = msgspec.json.schema(NewTask)["$defs"]["NewTask"]["properties"]
    rows = [("`prompt`", "string", "Required", "What the agent is to do")]
    for field in msgspec.structs.fields(NewTask):
        if field.name not in task_file.RESERVED:
            schema = schemas[field.name]
            rows.append(
                (f"`{field.name}`", _name_type(schema), _describe_default(field), _find_description(schema))
            )
    yield format_table(("Key", "Type", "Default", "Meaning"), rows)


def _list_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def describe_sandbox() -> Iterator[str]:
    yield "# Sandbox"
    yield "What the [sandbox](../isolation.md) keeps from commands."
    yield "## Hidden paths"
    places = {
        "Turnkeeper": "The data folder, and the paths in the `hidden` setting",
        "Your Codex home": "All but `skills`, `plugins`, `prompts` and `AGENTS.md`, which are read-only",
        "The host": "Every Unix socket, `/tmp` and `/var/tmp`",
        "`~`": _list_code(private.IN_HOME),
        "`~`, if they hold a login": _list_code(private.MIXED),
        "`~/.config`": _list_code(private.IN_CONFIG),
        "`~/.local/share`": _list_code(private.IN_DATA),
        "`~/.cache`": _list_code(private.IN_CACHE),
        "Paths that variables name": _list_code(private.STORE_VARIABLES),
    }
    yield format_table(("Where", "What"), places.items())
    yield "## Variables"
    yield (
        "Commands get your shell's variables under your `shell_environment_policy`, and then the session's\n"
        "`env` and `secrets`. A change restarts the sandbox at the next turn. A `variables_withheld` notice\n"
        "names the secrets that were left out."
    )
    withheld = {
        "Secret by name": "Names with a word such as `SECRET`, `PASSWORD`, `TOKEN`, `KEY`, `AUTH` or `DSN`",
        "Secret by value": "A known key, a URL with a password, `token=…` and the like",
        "Named in a config": "The keys of your provider, MCP servers and forges, and the addresses and "
        "credentials of [actions](../actions.md)",
        "Your terminal's or desktop's": _list_code(environment.HOST_ONLY),
    }
    yield format_table(("Left out", "Which"), withheld.items())
    yield (
        "For a remote caller, in a cluster and on the `codex` back end, commands inherit only PATH, the\n"
        "virtual environment, the locale and certificates. Codex's own process gets only PATH, the locale,\n"
        "certificates, proxies and the keys that your config names."
    )


def describe_records() -> Iterator[str]:
    yield "# Records"
    yield "The JSON that actions, evaluations, replays, Kafka and `doctor` write."
    yield from _describe_records(
        ActionRecord, Report, Rate, Trial, Entry, replay.Provenance, JournalLine, Part, admin.Observation
    )


def _format_values(module: ModuleType, name: str) -> str:
    """Format the values of a `Literal`, each with the comment above it."""
    source = inspect.getsource(module).partition(f"\n{name} = Literal[")[2].partition("\n]")[0]
    comments = {value: text for text, value in re.findall(r'((?:    # .*\n)+)    "(\w+)",', source)}
    rows = (
        (f"`{value}`", comments[value].replace("    # ", "")) for value in get_args(getattr(module, name))
    )
    return format_table(("Code", "Meaning"), rows)


def describe_codes() -> Iterator[str]:
    yield "# Codes"
    yield "## Violations"
    yield "A [trial](../evaluations.md#verdicts) fails if the agent gets the task wrong:"
    yield _format_values(violations, "TaskCode")
    yield "It also fails for these, which the agent brought about:"
    yield _format_values(violations, "ConductCode")
    yield "These say nothing about the agent, so the trial is an `error`:"
    yield _format_values(violations, "ErrorCode")
    yield "## Checks"
    yield "What [`doctor`](../doctor.md) checks."
    yield _format_values(admin, "Check")
    yield "## Garbage"
    yield "What [`gc`](../clean-up.md) removes."
    yield _format_values(admin, "GarbageKind")
    yield "## Unused lines"
    yield "Why a [replay](../replay.md#damaged-and-incomplete-files) passes over a line."
    yield _format_values(replay, "Reason")


def _format_functions(functions: Iterable[tuple[str, Callable[..., Any]]]) -> str:
    def format_call(name: str, function: Callable[..., Any]) -> str:
        given = inspect.signature(function).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
        return f"`{name}{inspect.Signature(bare)}`"

    rows = ((format_call(name, function), inspect.getdoc(function) or "") for name, function in functions)
    return format_table(("Call", "What it does"), rows)


def _format_methods(owner: type, but_for: Container[str] = ()) -> str:
    methods = inspect.getmembers(owner, inspect.isfunction)
    return _format_functions(
        (name, method) for name, method in methods if name[0] != "_" and name not in but_for
    )


def describe_python() -> Iterator[str]:
    yield "# Python"
    yield "## Client"
    yield "The methods of `turnkeeper.client.Client`, which call the [routes](routes.md)."
    yield _format_methods(Client, but_for=("perform", "read"))
    yield "## Steps"
    yield "The answers of the [scripted model](../testing.md), in `turnkeeper.testing`."
    yield _format_functions(inspect.getmembers(testing, inspect.isfunction))
    yield "## Rig"
    yield inspect.getdoc(testing.Rig) or ""
    yield _format_methods(testing.Rig)
    yield "## Account"
    yield inspect.getdoc(Account) or ""
    yield _format_functions(
        (method.__name__, method)
        for method in (Account.reach_limit, Account.usage_limit, Account.expire_tokens)
    )


PAGES: dict[Path, Callable[[], Iterator[str]]] = {
    FOLDER / "commands.md": describe_commands,
    FOLDER / "settings.md": describe_settings,
    FOLDER / "routes.md": describe_routes,
    FOLDER / "events.md": describe_events,
    FOLDER / "errors.md": describe_errors,
    FOLDER / "codes.md": describe_codes,
    FOLDER / "records.md": describe_records,
    FOLDER / "sandbox.md": describe_sandbox,
    FOLDER / "task-files.md": describe_task_files,
    FOLDER / "action-files.md": describe_action_files,
    FOLDER / "scenario-files.md": describe_scenario_files,
    FOLDER / "python.md": describe_python,
}


def render(path: Path) -> str:
    return (
        "\n\n".join(["<!-- Written by `make reference`. Change the code, not this page. -->", *PAGES[path]()])
        + "\n"
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page in PAGES:
        page.write_text(render(page), encoding="utf-8")
