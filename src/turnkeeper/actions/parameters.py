"""Typed parameters: their JSON Schema, and the check of a call's values."""

import math
from collections.abc import Mapping
from typing import Any

import re2

from turnkeeper.actions.declaration import Parameter, Scalar
from turnkeeper.api.actions import as_text
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.nesting import MAX_VALUE_DEPTH, is_too_deep
from turnkeeper.redaction import REDACTED

MAX_PARAMETER_BYTES = 64 << 10

_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
_WORDINGS = {"string": "a string", "integer": "an integer", "number": "a number", "boolean": "true or false"}


def compile_regex(source: str, *, any_case: bool = False) -> Any:
    """Compile a pattern. RE2 takes linear time, whatever the pattern and the text."""
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = not any_case
    try:
        return re2.compile(source, options)
    except re2.error as error:
        raise ValueError(f"{source!r} is not an RE2 expression: {error.args[0].decode()}") from error


def invalid_parameters(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("action_parameters_invalid", detail)


def build_json_schema(parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    keys = ("type", "description", "enum", "minimum", "maximum", "pattern", "default")
    return {
        "type": "object",
        "properties": {
            name: {key: value for key in keys if (value := getattr(parameter, key)) is not None}
            for name, parameter in parameters.items()
        },
        "required": [name for name, parameter in parameters.items() if parameter.required],
        "additionalProperties": False,
    }


def describe_type(parameter: Parameter) -> str:
    return " or ".join(map(as_text, parameter.enum or ())) or _WORDINGS[parameter.type]


def find_fault(value: Any, parameter: Parameter) -> str | None:
    """Return the rule that the value breaks, if any."""
    # By exact type: to `isinstance`, true is an integer.
    if type(value) not in _TYPES[parameter.type] or (isinstance(value, float) and not math.isfinite(value)):
        return f"must be {_WORDINGS[parameter.type]}"
    if parameter.enum is not None and value not in parameter.enum:
        return f"must be {describe_type(parameter)}"
    if isinstance(value, str):
        fits = parameter.pattern is None or compile_regex(parameter.pattern).fullmatch(value)
        return None if fits else f"must match {parameter.pattern}"
    if parameter.minimum is not None and value < parameter.minimum:
        return f"must be at least {parameter.minimum}"
    if parameter.maximum is not None and value > parameter.maximum:
        return f"must be at most {parameter.maximum}"
    return None


def check_size(given: Any) -> None:
    if is_too_deep(given, MAX_VALUE_DEPTH):
        raise invalid_parameters(f"The parameters are nested more than {MAX_VALUE_DEPTH} deep.")
    if len(as_text(given).encode()) > MAX_PARAMETER_BYTES:
        raise invalid_parameters(f"The parameters are over {MAX_PARAMETER_BYTES >> 10} KiB.")


def validate_parameters(given: Any, parameters: Mapping[str, Parameter]) -> dict[str, Scalar]:
    """Return the values with their defaults. Null stands for a value that was left out."""
    if not isinstance(given, dict):
        raise invalid_parameters("The parameters must be a JSON object.")
    check_size(given)
    faults = [f"{name!r} is not a parameter" for name in given if name not in parameters]
    values = {}
    for name, parameter in parameters.items():
        value = parameter.default if given.get(name) is None else given[name]
        if value is None:
            if parameter.required:
                faults.append(f"`{name}` is missing")
        elif isinstance(value, str) and REDACTED in value:
            # Calls are made from the journal, which has only the placeholder.
            faults.append(f"`{name}` holds a secret, which belongs in the declaration's `credentials`")
        elif fault := find_fault(value, parameter):
            faults.append(f"`{name}` {fault}")
        else:
            values[name] = value
    if faults:
        raise invalid_parameters(f"{'; '.join(faults[:10])}.")
    return values
