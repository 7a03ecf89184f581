"""The format of a file in `actions/`. docs/actions.md explains each field."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from turnkeeper.api.options import VariableName
from turnkeeper.api.patterns import matching

# Part of a tool's name, which is also a JavaScript identifier in code mode.
NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*\Z"
MAX_NAME = 30

HeaderName = Annotated[str, matching(r"^[A-Za-z0-9_-]+\Z", "a header's name")]
Text = Annotated[str, matching(r"\S", "text that is not blank")]
Route = Annotated[
    str, matching(r"^/[^?#\s\x00-\x1f\x7f]*\Z", "a path that begins with `/`, with no space, query or `#`")
]
Scalar = bool | int | float | str


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Parameter(_Table, frozen=True, kw_only=True):
    type: Literal["string", "integer", "number", "boolean"]
    description: str | None = None
    enum: Annotated[list[Scalar], Meta(min_length=1)] | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    pattern: str | None = None
    default: Scalar | None = None
    optional: bool = False
    # Other ways to say a value in a message.
    words: dict[Text, Scalar] = {}

    @property
    def required(self) -> bool:
        return self.default is None and not self.optional


class Credential(_Table, frozen=True, kw_only=True):
    env: VariableName
    prefix: Annotated[str, matching(r"^([!-~][ -~]*)?\Z", "printable ASCII that begins with no space")] = ""
    optional: bool = False


class AnswerFields(_Table, frozen=True, kw_only=True):
    """Where things are in the service's JSON, as dotted paths."""

    success: dict[str, Scalar] | None = None
    result: str | None = None
    code: str | None = None
    message: str | None = None
    warning: str | None = None
    evidence: dict[str, str] = {}


class Declaration(_Table, frozen=True, kw_only=True):
    description: Text
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    route: Route
    changes: bool
    approval: bool = True
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 30
    parameters: dict[VariableName, Parameter] = {}
    query: dict[str, Scalar] = {}
    headers: dict[HeaderName, str] = {}
    body: dict[str, Any] | list[Any] | None = None
    answer: AnswerFields = field(default_factory=AnswerFields)
    patterns: list[Text] = []
    topics: list[Text] = []

    @property
    def needs_approval(self) -> bool:
        return self.changes and self.approval


class Service(_Table, frozen=True, kw_only=True):
    """One file: a service, and the actions that it offers."""

    version: Literal[1] = 1
    base_url_env: VariableName
    credentials: dict[HeaderName, Credential] = {}
    answer: AnswerFields = field(default_factory=AnswerFields)
    then: list[Text] = []
    forbidden: list[Text] = []
    # Each a `Declaration`, read one by one so that an error can name it.
    actions: Annotated[dict[str, Any], Meta(min_length=1)]
