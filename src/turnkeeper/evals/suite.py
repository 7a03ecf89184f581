"""Finds scenario files, and checks all that can be checked before a trial runs."""

import importlib.util
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Skill
from turnkeeper.api.patterns import explain_validation_error
from turnkeeper.codex.skills import read_skill
from turnkeeper.evals.scenario import Scenario, Script
from turnkeeper.evals.sources import Watched, digest, snapshot
from turnkeeper.evals.world import World, list_tools
from turnkeeper.evals.world_runner import WorldRunner
from turnkeeper.sessions.validation import check_input
from turnkeeper.settings import read_toml

BUILTIN = Path(__file__).resolve().parent / "builtin"
_NOT_SCENARIOS = ("pyproject.toml",)
_OTHER_TOOLS = ("shell", "input", "patch", "agent", "spawn_agent", "wait_agent", "web_search", "image")
_LEDGER_NAMES = (*(f"codex.{name}" for name in _OTHER_TOOLS), "user.steer", "user.approval")


@dataclass(frozen=True)
class Case:
    """A scenario with all that it refers to."""

    file: Path
    scenario: Scenario
    world: type[World]
    skills: list[Skill]
    # What the agent must not read, and nobody may change during a run.
    sources: list[Path]
    digest: str
    watched: Watched

    @property
    def name(self) -> str:
        return self.file.stem

    def path(self, given: str) -> Path:
        return _beside(self.file, given)


def _beside(file: Path, given: str) -> Path:
    return (file.parent / Path(given).expanduser()).resolve()


def _invalid(place: Path | str, reason: object) -> TurnkeeperError:
    return TurnkeeperError.of("scenario_invalid", f"{place}: {reason}")


def load_suites(targets: Sequence[str], only: Sequence[str] = ()) -> list[Case]:
    files = list(dict.fromkeys(file for target in targets for file in _scenario_files(target)))
    for pattern in only:
        if not any(fnmatchcase(file.stem, pattern) for file in files):
            names = ", ".join(file.stem for file in files)
            raise _invalid(pattern, f"no scenario has such a name. There are: {names}.")
    chosen: dict[str, Path] = {}
    for file in files:
        wanted = not only or any(fnmatchcase(file.stem, pattern) for pattern in only)
        if wanted and chosen.setdefault(file.stem, file) != file:
            raise _invalid(file, f"it has the same name as {chosen[file.stem]}.")
    return [load_case(file) for file in chosen.values()]


def _scenario_files(target: str) -> list[Path]:
    path = BUILTIN if target == "builtin" else Path(target).resolve()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise _invalid(target, "there is no such file or folder.")
    found = (file for file in sorted(path.glob("*.toml")) if file.name not in _NOT_SCENARIOS)
    if files := [file for file in found if not file.name.startswith(".")]:
        return files
    raise _invalid(target, "the folder has no .toml file.")


def load_case(file: Path) -> Case:
    try:
        # TOML's dates become the text that they are in JSON.
        scenario = msgspec.convert(msgspec.to_builtins(read_toml(file, "scenario_invalid")), Scenario)
        for prompt in (scenario.task, *scenario.followups, *(steer.text for steer in scenario.steers)):
            check_input(prompt)
        given = (scenario.repository, *(check.files for check in scenario.expect.commands))
        folders = [_beside(file, folder) for folder in given if folder]
        world_file, _, world_name = (scenario.world or "").rpartition(":")
        code = [_beside(file, world_file)] if world_file else []
        world = _load_world(code[0], world_name) if code else World
        if flaw := next(_find_flaws(scenario, world, folders), None):
            raise ValueError(flaw)
        if scenario.repository and _beside(file, scenario.repository) == _beside(file, "."):
            raise ValueError("`repository` is the scenario's own folder, so the agent could read its checks")
        skill_folders = [_beside(file, folder) for folder in scenario.skills]
        skills = list(map(read_skill, skill_folders))
        # A world may import its neighbours.
        code += [
            path for own in code[:1] for path in sorted(own.parent.glob("*.py")) if _is_imported(path, own)
        ]
        content = digest(_drop_scripts(scenario), [snapshot(path) for path in (*code, *folders)])
    except (ValueError, OSError) as error:
        raise _invalid(file, explain_validation_error(error)) from error
    sources = [file.resolve(), *code, *folders]
    return Case(file, scenario, world, skills, sources, content, Watched([*sources, *skill_folders]))


def _drop_scripts(scenario: Scenario) -> Scenario:
    """Return what a model is judged on. Skills have a hash of their own."""
    return msgspec.structs.replace(scenario, scripts={}, skills=[])


def _is_imported(path: Path, world_file: Path) -> bool:
    module = sys.modules.get(path.stem)
    return path != world_file and getattr(module, "__file__", None) == str(path)


def _load_world(file: Path, name: str) -> type[World]:
    module_name = f"turnkeeper_world_{digest(str(file), snapshot(file))[:16]}"
    try:
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_file_location(module_name, file)
            assert spec and spec.loader
            sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
            sys.path.append(str(file.parent))
            spec.loader.exec_module(module)
        world = getattr(sys.modules[module_name], name)
        if not (isinstance(world, type) and issubclass(world, World)):
            raise TypeError("it is no subclass of turnkeeper.evals.World")
        list_tools(world)
    except Exception as error:
        sys.modules.pop(module_name, None)
        raise ValueError(
            f"the world {name} in {file} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    return world


def _find_flaws(scenario: Scenario, world: type[World], folders: list[Path]) -> Iterator[str]:
    expect = scenario.expect
    try:
        world_runner = WorldRunner(world, scenario)
        state = world_runner.state()
    except (TypeError, ValueError) as error:
        yield f"`state` does not fit the world: {error}"
        return
    yield from (f"{folder} is not a folder" for folder in folders if not folder.is_dir())
    tools = [
        *(scenario.world_tools or ()),
        *(fault.tool for fault in scenario.faults),
        *(steer.tool for steer in scenario.steers if steer.tool),
        *(check.tool for check in expect.calls if check.tool not in _LEDGER_NAMES),
        *expect.may_repeat,
    ]
    servers = tuple(f"{name}." for name in scenario.codex.get("mcp_servers", ()))
    servers += tuple(
        f"{key.partition('.')[2]}." for key in scenario.user_settings if key.startswith("mcp_servers.")
    )
    for tool in tools:
        if tool not in list_tools(world) and not tool.startswith(servers):
            yield f"there is no tool {tool!r}. There are: {', '.join([*list_tools(world), *_LEDGER_NAMES])}"
    for call in expect.calls:
        known = (
            list_tools(world)[call.tool].parameters.__struct_fields__
            if call.tool in list_tools(world)
            else None
        )
        if known is not None and (unknown := call.request.keys() - known):
            yield f"the tool {call.tool} has no parameter {min(unknown)!r}"
    for check in expect.state:
        if check.path.partition("/")[0] not in state:
            yield f"the path {check.path!r} begins with no field of the world; / joins its segments"
    for name in (*scenario.files, *(check.path for check in expect.files)):
        path = PurePosixPath(name)
        if path.is_absolute() or not path.parts or {"..", ".git"} & {*path.parts}:
            yield f"{name!r} is not a path inside the workspace"
    if any((check.after_steer or 0) > len(scenario.steers) for check in expect.calls):
        yield "`after_steer` names a steer that the scenario does not have"
    checks = (expect.state, expect.calls, expect.files, expect.commands, expect.observed, expect.recorded)
    if not any(checks) and expect.answer is msgspec.UNSET:
        yield "`expect` checks nothing but the agent's word; add an answer, or a check of what it did"
    if not scenario.claim and (expect.answer is not msgspec.UNSET or expect.observed):
        yield "`answer` and `observed` are about the claim, which `claim = false` turns off"
    if scenario.blocked_if and "good" not in scenario.scripts:
        yield "`blocked_if` needs a script named good, which shows whether Codex can do it"
    for name, script in scenario.scripts.items():
        yield from (f"the script {name} {flaw}" for flaw in _find_script_flaws(script))


def _find_script_flaws(script: Script) -> Iterator[str]:
    steps = [step for part in (script.steps, *script.agents.values()) for step in part]
    labels = {step.label for step in steps}
    for step in steps:
        if step.after and step.after not in labels:
            yield f"waits for the label {step.after!r}, which no step has"
        if step.items is not None:
            try:
                msgspec.convert(json.loads(step.items), list[dict[str, object]])
            except ValueError as error:
                yield f"has `items` that are no JSON list of objects: {error}"
