"""A world: a typed record whose fields are its state and whose public methods are tools."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct


class Refused(Exception):
    """Raised by a tool to tell the agent no. Any other exception is a bug in the world."""


class Blocked(Exception):
    """This machine, or this Codex, cannot run the scenario at all."""


class World(Struct, dict=True, forbid_unknown_fields=True):
    """The system that a trial's agent acts on.

    Attributes that are not fields, such as a connection, are no part of the state.
    """

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Override to hold something open during a trial. Raise `Blocked` if it cannot be had."""
        yield


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: type[Struct]
    input_schema: dict[str, Any]


def list_tools(world: type[World]) -> dict[str, Tool]:
    methods = inspect.getmembers(world, inspect.isfunction)
    return {
        name: _build_tool(name, method) for name, method in methods if name[0] != "_" and name != "running"
    }


def _build_tool(name: str, method: Callable[..., Any]) -> Tool:
    hints = get_type_hints(method, include_extras=True)
    fields: list[Any] = []
    for parameter in list(inspect.signature(method).parameters.values())[1:]:
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if not by_name or parameter.name not in hints:
            raise TypeError(f"the tool {name} needs `{parameter}` to be a named parameter with a type")
        default = () if parameter.default is parameter.empty else (parameter.default,)
        fields.append((parameter.name, hints[parameter.name], *default))
    parameters = msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)
    _, definitions = msgspec.json.schema_components([parameters])
    schema = definitions.pop(parameters.__name__)
    if definitions:
        schema["$defs"] = definitions
    return Tool(name, inspect.getdoc(method) or name, parameters, schema)
