"""Gathers the evidence. All that it writes is in a scratch folder, which it removes."""

import dataclasses
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from turnkeeper import __version__
from turnkeeper.api.admin import CHECKS, MAX_OUTPUT, Check, Diagnosis, Observation
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.options import Options
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.launch import Program, user_codex
from turnkeeper.codex.trusted_path import build_trusted_path
from turnkeeper.codex.user_config import UserCodex
from turnkeeper.doctor import facts, live_checks
from turnkeeper.doctor.agents import check_agents
from turnkeeper.doctor.findings import CUT, add_findings
from turnkeeper.doctor.observing import decode_output, failed, inspect, observe_program
from turnkeeper.redaction import Redactor
from turnkeeper.settings import Settings
from turnkeeper.workspace.git import Git

LIMIT_SECONDS = 20

_CODEX_COMMANDS: dict[Check, tuple[str, ...]] = {
    "codex": ("--version",),
    "resume": ("resume", "--help"),
    "fork": ("fork", "--help"),
    "review": ("review", "--help"),
}
_GIT_COMMANDS: dict[Check, tuple[str, ...]] = {
    "git_root": ("rev-parse", "--show-toplevel"),
    "git_branch": ("branch", "--show-current"),
    "git_state": ("status", "--porcelain=v1", "--untracked-files=normal"),
}


def diagnose(
    settings: Settings,
    workspace: Path | None = None,
    options: Options = Options(),  # noqa: B008
    *,
    only: Collection[Check] = CHECKS,
    limit: float = LIMIT_SECONDS,
) -> Diagnosis:
    """Run the checks, each within `limit` seconds. It blocks. With no workspace, its checks are left out."""
    checks = [check for check in CHECKS if check in only and (workspace or not _is_about_workspace(check))]
    # It gets a copy of the user's config, which a running session could read anywhere else.
    private = settings.homes.parent if any(settings.homes.glob("*")) else None
    with tempfile.TemporaryDirectory(prefix="turnkeeper-doctor-", dir=private) as scratch:
        examination = _Examination(settings, workspace, options, checks, limit, Path(scratch).resolve())
        seen = {observation.check: observation for observation in examination.observations()}
    redactor = Redactor({settings.token or "", *options.secrets.values(), *examination.secrets()})
    unreached = "This check depends on one that did not pass."
    diagnosis = Diagnosis(
        schema="turnkeeper.doctor.v1",
        label="real",
        time=format_timestamp(time.time()),
        turnkeeper=__version__,
        platform=platform.platform(),
        evidence=[
            _redact_observation(seen.get(check) or failed(check, "", "not_run", unreached), redactor)
            for check in checks
        ],
    )
    return add_findings(diagnosis, checks)


def _is_about_workspace(check: Check) -> bool:
    return check == "workspace" or check in _GIT_COMMANDS


def _redact_observation(seen: Observation, redactor: Redactor) -> Observation:
    def fit(text: str) -> str:
        # A path need not be UTF-8, but JSON must.
        text = redactor.text(text.encode(errors="backslashreplace").decode())
        if len(text) <= MAX_OUTPUT:
            return text
        whole_lines = text[: MAX_OUTPUT - len(CUT) - 1].rsplit("\n", 1)[0]
        return f"{whole_lines}\n{CUT}"

    return msgspec.structs.replace(
        seen, command=fit(seen.command), stdout=fit(seen.stdout), stderr=fit(seen.stderr)
    )


@dataclasses.dataclass
class _Examination:
    settings: Settings
    workspace: Path | None
    options: Options
    checks: list[Check]
    limit: float
    scratch: Path
    # Set once the config has been read.
    user: UserCodex | None = None

    def secrets(self) -> set[str]:
        return self.user.secrets() if self.user else set()

    def observations(self) -> Iterator[Observation]:
        yield inspect("config", "read config.toml", self._read_config, self.limit)
        if user := self.user:
            yield inspect("login", "look for credentials", lambda: facts.check_login(user), self.limit)
        if "agents" in self.checks:
            yield inspect("agents", "look for programs and keys", self._check_agents, self.limit)
        if "disk" in self.checks:
            yield inspect("disk", "measure free space", lambda: facts.measure_disk(self.settings), self.limit)
        if "sqlite" in self.checks:
            yield inspect("sqlite", "read its version", lambda: facts.check_sqlite(self.settings), self.limit)
        if "git" in self.checks:
            yield inspect("git", "git --version", facts.check_git, self.limit)
        if "processes" in self.checks:
            yield inspect(
                "processes", "list processes", lambda: facts.list_processes(self.settings), self.limit
            )
        if self.workspace:
            yield from self._workspace(self.workspace)
        if "codex_on_path" in self.checks:
            yield self._codex_on_path()
        try:
            binary = find_codex(self.settings.codex)
        except TurnkeeperError as error:
            yield failed("codex", "", "not_found", error.problem.detail)
            return
        for check, arguments in _CODEX_COMMANDS.items():
            if check in self.checks:
                yield self._run_codex(check, binary, *arguments)
        if user and any(check in live_checks.COMMANDS for check in self.checks):
            yield from self._trial(binary, user)

    def _read_config(self) -> facts.Config:
        self.user = user_codex(self.options)
        return facts.read_config(self.user)

    def _check_agents(self) -> object:
        return check_agents(self.settings, self.options.shell or os.environ, self._environment["PATH"])

    def _workspace(self, folder: Path) -> Iterator[Observation]:
        writing = self.options.permissions != "read-only"
        yield inspect(
            "workspace",
            "look at the folder",
            lambda: facts.check_workspace_folder(folder, self.settings, writing=writing),
            self.limit,
        )
        git = Git(folder)
        for check, arguments in _GIT_COMMANDS.items():
            if check in self.checks:
                command = f"git {' '.join(arguments)}"
                began = time.monotonic()
                try:
                    done = git.attempt(*arguments, timeout=self.limit)
                    yield decode_output(check, command, done.returncode, done.stdout, done.stderr)
                except TurnkeeperError as error:
                    late = time.monotonic() - began >= self.limit
                    yield failed(check, command, "timeout" if late else "not_run", error.problem.detail)

    @property
    def _given_path(self) -> str:
        return (self.options.shell or os.environ).get("PATH", os.defpath)

    @property
    def _environment(self) -> dict[str, str]:
        named = (*([self.workspace] if self.workspace else []), *map(Path, self.options.writable))
        home = Path(os.path.realpath((self.options.shell or os.environ).get("HOME", "/")))
        # Run in the home folder, we trust the programs there as the user's own shell does.
        written = (Path(os.path.realpath(root)) for root in named)
        path = build_trusted_path(
            self.scratch / "homes",
            self._given_path,
            tuple(root for root in written if not home.is_relative_to(root)),
        )
        return {**(self.user.shell if self.user else {}), "PATH": path}

    def _codex_on_path(self) -> Observation:
        found = shutil.which("codex", path=self._given_path)
        if found is None:
            return failed("codex_on_path", "", "not_found", "There is no codex on PATH.")
        if found != shutil.which("codex", path=self._environment["PATH"]):
            reason = f"{found} is in the workspace, where an agent could have put it. Use -C for another."
            return failed("codex_on_path", "", "not_run", reason)
        return self._run_codex("codex_on_path", Path(found), "--version")

    def _run_codex(self, check: Check, binary: Path, *arguments: str) -> Observation:
        # Even `--version` writes in Codex's home.
        environment = {**self._environment, "CODEX_HOME": str(self.scratch), "NO_COLOR": "1"}
        seen = observe_program(check, [str(binary), *arguments], environment, self.scratch, self.limit)
        # This one is about our scratch home being temporary, not about the user's set-up.
        kept = (line for line in seen.stderr.splitlines() if "PATH aliases" not in line)
        return msgspec.structs.replace(seen, stderr="\n".join(kept))

    def _trial(self, binary: Path, user: UserCodex) -> Iterator[Observation]:
        # Not the user's home: given their login, Codex might renew it.
        program = Program(binary, self._environment, {}, self.scratch / "nobody", login_digest="")
        candidates = (user.home / "auth.json", user.home / "config.toml", self.settings.server_file)
        private = [path for path in candidates if os.path.isfile(path)]
        workspace = self.workspace if self.workspace and os.path.isdir(self.workspace) else None
        try:
            launch = live_checks.plan_trial(self.settings, user, self.options, program, self.scratch)
            yield from live_checks.try_codex(launch, self.checks, private, workspace, self.limit)
        except (OSError, TurnkeeperError) as error:
            yield failed("handshake", live_checks.COMMANDS["handshake"], "not_run", str(error))
