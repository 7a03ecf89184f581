"""The format of a file in `actions/`. docs/reference/action-files.md is generated from it."""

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
    """One parameter of an action."""

    type: Literal["string", "integer", "number", "boolean"]
    """The type of its value."""
    description: str | None = None
    """What it means, for the agent."""
    enum: Annotated[list[Scalar], Meta(min_length=1)] | None = None
    """The only values that it may have."""
    minimum: int | float | None = None
    """The lowest value of a number."""
    maximum: int | float | None = None
    """The highest value of a number."""
    pattern: str | None = None
    """An RE2 expression that the whole value must match."""
    default: Scalar | None = None
    """Its value if the caller gives none."""
    optional: bool = False
    """Whether it may be absent. An entry of the request that needs it is then left out."""
    words: dict[Text, Scalar] = {}
    """Other ways to say a value in a message, such as `{ on = true, off = false }`."""

    @property
    def required(self) -> bool:
        return self.default is None and not self.optional


class Credential(_Table, frozen=True, kw_only=True):
    """One header that is filled from a variable."""

    env: VariableName
    """The variable that holds the credential."""
    prefix: Annotated[str, matching(r"^([!-~][ -~]*)?\Z", "printable ASCII that begins with no space")] = ""
    """Text to put before it, such as `Bearer` and a space."""
    optional: bool = False
    """Whether the request may go without it."""


class AnswerFields(_Table, frozen=True, kw_only=True):
    """Where things are in the service's JSON. A path is dotted, as in `items.0.id`."""

    success: dict[str, Scalar] | None = None
    """Paths, and the values that they have in a success, such as `{ ok = true }`. Without it, a 2xx answer
    that has a `code` is a refusal.
    """
    result: str | None = None
    """The path of the result. Without it, the whole answer."""
    code: str | None = None
    """The path of a refusal's own code."""
    message: str | None = None
    """The path of a refusal's message. If a refusal has neither, the start of the answer is the message."""
    warning: str | None = None
    """The path of a warning, which does not spoil a success."""
    evidence: dict[str, str] = {}
    """Names and paths of other values to record, such as an audit id."""


class Declaration(_Table, frozen=True, kw_only=True):
    """One action: `[actions.NAME]`."""

    description: Text
    """What it does, for the agent and for `action ls`."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    """The HTTP method."""
    route: Route
    """The path under the base URL. It may hold `{parameter}`."""
    changes: bool
    """Whether it changes anything. A change is never sent twice."""
    approval: bool = True
    """`false` lets the agent make the change without asking."""
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 30
    """Seconds for the whole exchange, 3,600 at most."""
    parameters: dict[VariableName, Parameter] = {}
    """The parameters, by name."""
    query: dict[str, Scalar] = {}
    """The query. Its strings may hold `{parameter}`."""
    headers: dict[HeaderName, str] = {}
    """More headers. They may hold `{parameter}`."""
    body: dict[str, Any] | list[Any] | None = None
    """The body, sent as JSON. Its strings may hold `{parameter}`."""
    answer: AnswerFields = field(default_factory=AnswerFields)
    """Where things are in the answer."""
    patterns: list[Text] = []
    """Messages that run the action with no model."""
    topics: list[Text] = []
    """RE2 expressions. A message in which one is found, but which matches no pattern, is unclear."""

    @property
    def needs_approval(self) -> bool:
        return self.changes and self.approval


class Service(_Table, frozen=True, kw_only=True):
    """One file: a service, and the actions that it offers."""

    version: Literal[1] = 1
    """The version of this format."""
    base_url_env: VariableName
    """The variable that holds the base URL. There is no default address."""
    credentials: dict[HeaderName, Credential] = {}
    """The headers that carry a credential, by the header's name."""
    answer: AnswerFields = field(default_factory=AnswerFields)
    """Defaults for the `answer` of each action."""
    then: list[Text] = []
    """The words that join several commands in one message."""
    forbidden: list[Text] = []
    """RE2 expressions. A message in which one is found is refused."""
    # Read one by one, so that an error can name the action.
    actions: Annotated[dict[str, Any], Meta(min_length=1)]
    """The actions, by name. Each is a `Declaration`."""
