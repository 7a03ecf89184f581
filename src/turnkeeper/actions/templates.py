"""`{name}` in a declaration's route, query, headers and body. Values stay data in each."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from turnkeeper.actions.declaration import Parameter, Scalar
from turnkeeper.actions.parameters import invalid_parameters
from turnkeeper.api.actions import as_text

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SLASH = re.compile(r"[/\\]")

Values = Mapping[str, Scalar]


def to_text(value: Any) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else as_text(value)


def find_placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from find_placeholders(item)


def fill(template: Any, values: Values) -> Any:
    """Put the values into a template.

    A lone placeholder keeps its value's type. An entry that needs an absent value is left out.
    """

    def complete(item: Any) -> bool:
        return not isinstance(item, str) or all(name in values for name in find_placeholders(item))

    if isinstance(template, dict):
        return {key: fill(item, values) for key, item in template.items() if complete(item)}
    if isinstance(template, list):
        return [fill(item, values) for item in template if complete(item)]
    if not isinstance(template, str):
        return template
    if lone := _PLACEHOLDER.fullmatch(template):
        return values[lone[1]]
    return _PLACEHOLDER.sub(lambda found: to_text(values[found[1]]), template)


def fill_route(route: str, values: Values, parameters: Mapping[str, Parameter]) -> str:
    """Put the values into a route, refusing any that could name another route.

    Escaping is not enough: many servers decode `%2F` and `%2E` before they pick a route.
    """

    def escaped(found: re.Match[str]) -> str:
        text = to_text(values[found[1]])
        parameter = parameters[found[1]]
        if _SLASH.search(text) and not (parameter.enum or parameter.pattern):
            raise invalid_parameters(f"A slash in `{found[1]}` could name another route.")
        return quote(text, safe="")

    def segment(template: str) -> str:
        text = _PLACEHOLDER.sub(escaped, template)
        if text != template and {"", ".", ".."} & set(_SLASH.split(unquote(text))):
            raise invalid_parameters(f"{unquote(text)!r} in place of {template} could name another route.")
        return text

    return "/".join(map(segment, route.split("/")))


def fill_headers(headers: Mapping[str, str], values: Values) -> dict[str, str]:
    texts = {name: to_text(value) for name, value in fill(dict(headers), values).items()}
    for name, text in texts.items():
        if not fits_header(text):
            raise invalid_parameters(f"The header {name} takes only printable ASCII, with no outer spaces.")
    return texts


def fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable() and text == text.strip()
