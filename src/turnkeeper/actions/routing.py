"""What a message means to a session's actions, with no model to ask."""

from collections.abc import Sequence

import re2

from turnkeeper.actions.declaration import Declaration
from turnkeeper.actions.library import Action
from turnkeeper.actions.parameters import compile_regex, describe_type, validate_parameters
from turnkeeper.actions.phrases import Slot, normalize, tokenize, tokenize_sentence
from turnkeeper.actions.templates import find_placeholders
from turnkeeper.api.actions import Command, Routed
from turnkeeper.api.errors import Problem, TurnkeeperError, problem

MAX_COMMAND_CHARACTERS = 2000
MAX_COMMANDS = 16


def _searchable(message: str) -> str:
    return " ".join(normalize(message).split())


def find_forbidden(actions: Sequence[Action], message: str) -> Problem | None:
    text = _searchable(message) if actions else ""
    by_file = {action.name.partition(".")[0]: action.forbidden for action in actions}
    for file, patterns in by_file.items():
        if any(pattern.search(text) for pattern in patterns):
            detail = f"The message asks for something that {file}.toml forbids. No request was made."
            return problem("security_blocked", detail)
    return None


def match_actions(actions: Sequence[Action], message: str) -> Routed | None:
    """Read a message as commands.

    None unless the whole message is a command, or commands joined by a declared `then`.
    """
    if not actions or len(message) > MAX_COMMAND_CHARACTERS:
        return None
    tokens = tokenize_sentence(message)
    readings = [_match_phrases(actions, tokens)]
    if not readings[0]:
        readings = [_match_phrases(actions, clause) for clause in _split_clauses(actions, tokens)]
    if not all(readings):
        return None
    try:
        if len(readings) > MAX_COMMANDS:
            raise TurnkeeperError.of("action_unclear", f"A message holds {MAX_COMMANDS} commands at most.")
        # All are checked now, so that a fault in the last does not come after the first has acted.
        return Routed(list(map(_require_one_command, readings)))
    except TurnkeeperError as error:
        return Routed(refusal=error.problem)


def _split_clauses(actions: Sequence[Action], tokens: str) -> list[str]:
    joints = {tokenize(joint) for action in actions for joint in action.service.then}
    if not joints:
        return [tokens]
    longest_first = "|".join(map(re2.escape, sorted(joints, key=len, reverse=True)))
    clauses = compile_regex(f" (?:{longest_first})", any_case=True).split(tokens)
    return [f"{clause.rstrip()} " for clause in clauses]


def _match_phrases(actions: Sequence[Action], tokens: str) -> list[tuple[Action, Command]]:
    found = ((action, phrase.match(tokens)) for action in actions for phrase in action.phrases)
    return [(action, Command(action.name, values)) for action, values in found if values is not None]


def _require_one_command(readings: list[tuple[Action, Command]]) -> Command:
    action, command = readings[0]
    if other := next((other for _, other in readings if other != command), None):
        detail = f"The message can be read in two ways, as {command.action} and as {other.action}."
        raise TurnkeeperError.of("action_unclear", detail)
    validate_parameters(command.parameters, action.declared.parameters)
    return command


def filter_by_topic(actions: Sequence[Action], message: str) -> list[Action]:
    text = _searchable(message) if actions else ""
    return [action for action in actions if any(topic.search(text) for topic in action.topics)]


def explain_unclear(actions: Sequence[Action], message: str) -> Problem:
    """Say what each of these actions would still need, and how to say it."""
    tokens = tokenize(message[:MAX_COMMAND_CHARACTERS])
    missing = {action.name: _find_missing(action, tokens) for action in actions}
    lines = ["The message is not exactly a command, so no request was made."]
    for action in actions:
        if names := missing[action.name]:
            lines.append(f"{action.name} needs {' and '.join(f'`{name}`' for name in names)}.")
        if action.declared.patterns:
            lines.append(f"For {action.name}, say only {_find_nearest_pattern(action.declared, tokens)}.")
    return problem("action_unclear", " ".join(lines), missing=missing)


def _find_missing(action: Action, tokens: str) -> list[str]:
    parameters = action.declared.parameters.items()
    return [name for name, value in parameters if value.required and not Slot(value).is_mentioned(tokens)]


def _find_nearest_pattern(declared: Declaration, tokens: str) -> str:
    """Pick the pattern that shares most words with the message, and so also its language."""
    said = set(tokens.casefold().split())
    pattern = max(declared.patterns, key=lambda text: len(said & set(tokenize(text).casefold().split())))
    values = [f"{name} is {describe_type(declared.parameters[name])}" for name in find_placeholders(pattern)]
    return f'"{pattern}", where {" and ".join(values)}' if values else f'"{pattern}"'
