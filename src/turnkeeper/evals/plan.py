"""What a run is asked to do, and what is settled before its first trial."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

import turnkeeper
from turnkeeper.agents.base import Agent
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX, Skill
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.config import build_base_config
from turnkeeper.codex.skills import read_skill
from turnkeeper.codex.user_config import Table, UserCodex, merge_tables
from turnkeeper.evals.model.provider import Provider
from turnkeeper.evals.other_agents import choose_agent, choose_provider
from turnkeeper.evals.reporting.report import CatalogueChange, Hashes, Mode, Setup, Transport
from turnkeeper.evals.sources import Watched, digest, digest_file, snapshot
from turnkeeper.evals.suite import Case, load_suites
from turnkeeper.process.running import run_program
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import load_settings
from turnkeeper.testing.rig import DIRECT_MODEL

MAX_TRIALS = 100_000
_HARNESS = Path(turnkeeper.__file__).resolve().parent
# Each would let Codex go around the proxy.
_ASK_SECONDS = 60
_RESERVED = (
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "profile",
    "review_model",
)


@dataclass(frozen=True, kw_only=True)
class Request:
    suites: Sequence[str]
    output: Path
    only: Sequence[str] = ()
    probe: bool = False
    scripted: str | None = None
    repeat: int = 1
    jobs: int = 1
    agent: str = CODEX
    model: str | None = None
    effort: str | None = None
    codex: str | None = None
    config: Table = field(default_factory=dict)
    skills: Sequence[Path] = ()
    base_url: str | None = None
    key_variable: str | None = None
    tool_mode: Literal["native", "direct"] = "native"
    transport: Transport = "app-server"
    overwrite: bool = False


@dataclass(frozen=True)
class Attempt:
    """One trial that is to be run."""

    case: Case
    script: str | None
    repeat: int

    @property
    def id(self) -> str:
        return ".".join(str(part) for part in (self.case.name, self.script, self.repeat) if part)


@dataclass(frozen=True)
class Plan:
    request: Request
    environ: Mapping[str, str]
    cases: list[Case]
    attempts: list[Attempt]
    setup: Setup
    binary: Path
    provider: Provider | None
    user: UserCodex
    skills: list[Skill]
    # Codex settings, by scenario.
    configs: dict[str, Table]
    catalogue: Table | None
    harness: Watched
    # None for Codex.
    agent: Agent | None = None

    def model_for(self, case: Case) -> str:
        if self.agent:
            return self.setup.model or "scripted"
        return self.setup.model or case.scenario.script_model or DIRECT_MODEL


def make_plan(request: Request, environ: Mapping[str, str]) -> Plan:
    cases = load_suites(request.suites, request.only)
    mode: Mode = "probe" if request.probe else "scripted" if request.scripted else "live"
    attempts = _plan_attempts(cases, request)
    user = UserCodex.load(environ)
    agent, agent_version = _find_other_agent(request, environ)
    provider = None
    if mode == "live" and agent:
        provider = choose_provider(agent, environ)
    elif mode == "live":
        provider = Provider.choose(user, environ, request.base_url, request.key_variable)
    usual_model = agent.settings.model if agent else user.config.get("model")
    model = request.model or (None if mode == "scripted" else usual_model)
    if mode == "live" and not model:
        raise invalid("A live run pins one model: name it with --model.")
    binary = find_codex(request.codex or load_settings(environ).codex)
    version = _ask(binary, "--version").decode(errors="replace").strip().removeprefix("codex-cli ")
    catalogue = None
    change = None
    if request.tool_mode == "direct":
        catalogue, change = _disable_code_mode(binary, model or DIRECT_MODEL)
    try:
        skills = [read_skill(folder.resolve()) for folder in request.skills]
    except (OSError, ValueError) as error:
        raise invalid(f"A skill cannot be read: {error}") from error
    configs = {case.name: _build_config(case, user, request.config) for case in cases}
    hashes = Hashes(
        scenarios={case.name: case.digest for case in cases},
        scripts=digest(
            list(dict.fromkeys(digest(a.case.scenario.scripts[a.script]) for a in attempts if a.script))
        ),
        harness=digest(snapshot(_HARNESS)),
        skills=digest(skills, {case.name: case.skills for case in cases if case.skills}),
        codex=digest(version, binary.stat().st_size),
        config=digest(sorted({digest(_inline_files(config)) for config in configs.values()})),
    )
    setup = Setup(
        mode=mode,
        model=model,
        effort=request.effort,
        provider=provider.public_url if provider else None,
        script=request.scripted,
        codex_version=version,
        tool_mode=request.tool_mode,
        catalogue=change,
        transport=request.transport,
        hashes=hashes,
        agent=request.agent,
        agent_version=agent_version,
    )
    harness = Watched([_HARNESS, binary, *request.skills])
    return Plan(
        request,
        environ,
        cases,
        attempts,
        setup,
        binary,
        provider,
        user,
        skills,
        configs,
        catalogue,
        harness,
        agent,
    )


def _find_other_agent(request: Request, environ: Mapping[str, str]) -> tuple[Agent | None, str | None]:
    if request.agent == CODEX:
        return None, None
    for_codex = {
        "--codex": request.codex,
        "--config": request.config,
        "--tool-mode": request.tool_mode != "native",
        "--transport": request.transport != "app-server",
    }
    if given := [flag for flag, value in for_codex.items() if value]:
        raise invalid(f"{given[0]} is for Codex, so it does not go with `--agent {request.agent}`.")
    return choose_agent(
        load_settings(environ), request.agent, environ, request.base_url, request.key_variable
    )


def _plan_attempts(cases: list[Case], request: Request) -> list[Attempt]:
    pairs = [(case, script) for case in cases for script in _choose_scripts(case, request.scripted)]
    if len(pairs) * request.repeat > MAX_TRIALS:
        raise invalid(
            f"The run would have {len(pairs) * request.repeat:,} trials; a run takes {MAX_TRIALS:,}."
        )
    # Round by round, so that a run that is cut short has covered the scenarios evenly.
    return [Attempt(case, script, repeat + 1) for repeat in range(request.repeat) for case, script in pairs]


def _choose_scripts(case: Case, wanted: str | None) -> Sequence[str | None]:
    if wanted is None:
        return [None]
    scripts = case.scenario.scripts.items()
    if names := [
        name for name, script in scripts if name == wanted or (wanted == "bad" and script.fails_with)
    ]:
        return names
    hint = "Add one under [scripts], or leave the scenario out with --only."
    raise TurnkeeperError.of("scenario_invalid", f"{case.file} has no script {wanted!r}.", hint=hint)


def _make_paths_absolute(config: Table, folder: Path) -> Table:
    """Return the config with the paths in it made absolute."""
    return {**config, **build_base_config(UserCodex(folder, config, {}, None))}


def _inline_files(config: Table) -> Table:
    """Inline files for a hash: a file of instructions counts by what it says, wherever it is."""
    files = {
        key: Path(value) for key, value in config.items() if isinstance(value, str) and os.path.isabs(value)
    }
    return config | {key: digest_file(path.resolve()) for key, path in files.items() if os.path.isfile(path)}


def _pick_user_settings(case: Case, user: UserCodex) -> Iterator[Table]:
    for name in case.scenario.user_settings:
        value: Any = _make_paths_absolute(user.config, user.home)
        for key in name.split("."):
            if not isinstance(value, dict) or key not in value:
                detail = f"{case.file} names the setting {name}, which {user.home / 'config.toml'} lacks."
                raise TurnkeeperError.of("scenario_invalid", detail)
            value = value[key]
        for key in reversed(name.split(".")):
            value = {key: value}
        yield value


def _build_config(case: Case, user: UserCodex, overrides: Table) -> Table:
    config: Table = {}
    own = _make_paths_absolute(case.scenario.codex, case.file.parent)
    for layer in (*_pick_user_settings(case, user), own, _make_paths_absolute(overrides, Path.cwd())):
        config = merge_tables(config, layer)
    if reserved := [key for key in _RESERVED if key in config]:
        raise invalid(f"The Codex setting {reserved[0]} is the run's: use --model, --effort or --base-url.")
    return config


def _ask(binary: Path, *arguments: str) -> bytes:
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "CODEX_HOME": home}
        failed = f"`{binary} {' '.join(arguments)}` failed"
        try:
            done = run_program([binary, *arguments], environment, Path(home), _ASK_SECONDS)
        except OSError as error:
            raise TurnkeeperError.of("codex_failed", f"{failed}: {error}") from error
    if done.exit_code is None:
        raise TurnkeeperError.of("codex_failed", f"{failed}: it took over {_ASK_SECONDS} seconds.")
    if done.exit_code:
        raise TurnkeeperError.of("codex_failed", f"{failed}: it exited with {done.exit_code}.")
    return done.stdout


def _disable_code_mode(binary: Path, model: str) -> tuple[Table | None, CatalogueChange | None]:
    """Return Codex's catalogue with one field of one entry changed; None if the model has no code mode."""
    catalogue: Table = msgspec.json.decode(_ask(binary, "debug", "models", "--bundled"))
    for entry in catalogue["models"]:
        if entry["slug"] == model and entry.get("tool_mode") not in (None, "direct"):
            before = digest(entry)
            was = entry["tool_mode"]
            entry["tool_mode"] = "direct"
            return catalogue, CatalogueChange(tool_mode_before=was, before=before, after=digest(entry))
    return None, None
