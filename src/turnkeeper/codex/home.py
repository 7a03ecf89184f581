"""The disposable folder of one Codex process: its `CODEX_HOME`, its FIFO and its spool.

Nothing in it needs saving. `sessions/` is a link to the session's own folder, so rollouts are
written straight to where they are kept.
"""

import contextlib
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import tomli_w

from turnkeeper.codex.backend import Backend
from turnkeeper.codex.config import build_enforced_arguments, build_session_config, carry_hook_trust
from turnkeeper.codex.exec_server import BubblewrapBackend, write_environments
from turnkeeper.codex.hooks import route_notify, write_hook_plan
from turnkeeper.codex.launch import Launch, Program
from turnkeeper.codex.login import LOGIN_LOGGER, is_renewing
from turnkeeper.codex.mcp_servers import list_placeholders, start_outside
from turnkeeper.codex.probe import probe_globs
from turnkeeper.codex.profile import ProfileBackend, map_open_folders
from turnkeeper.codex.project_docs import combine_instructions
from turnkeeper.codex.rules import copy_without_allowing
from turnkeeper.codex.skills import write_skills
from turnkeeper.codex.trusted_path import link_tools, tools_folder
from turnkeeper.codex.user_config import Table
from turnkeeper.codex.workspace_link import create_link
from turnkeeper.files import remove_tree, write_private
from turnkeeper.process.running import run_program
from turnkeeper.process.tracking import MARKER
from turnkeeper.sandbox.entering import build_entry
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.reserving import release

_LINKED = ("AGENTS.md", "AGENTS.override.md", "rules", "plugins", "agents", "hooks.json", ".env")
# Codex renews these. A copy would hold a spent token.
_LOGINS = ("auth.json", ".credentials.json")
_STDERR_NOISE = ("bubblewrap", "PATH alias", f"INFO {LOGIN_LOGGER}")
_PROBE_SECONDS = 60


def choose_backend(launch: Launch) -> Backend:
    return BubblewrapBackend() if launch.sandbox.bubblewrap else ProfileBackend()


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def create_empty(cls, homes: Path) -> Self:
        """Make a home with only what any agent needs: a FIFO, a spool and a log."""
        home = cls(homes / secrets.token_hex(16))
        home.folder.mkdir(mode=0o700, parents=True)
        os.mkfifo(home.fifo, 0o600)
        home.spool.touch(0o600)
        home.stderr.touch(0o600)
        return home

    @classmethod
    def create(cls, homes: Path, program: Program) -> Self:
        home = cls.create_empty(homes)
        home.codex_home.mkdir()
        home._user_link.symlink_to(program.user_home)
        for name in (*_LINKED, *_LOGINS):
            if name not in ("rules", "plugins") or (program.user_home / name).exists():
                (home.codex_home / name).symlink_to(program.user_home / name)
        # Codex fetches its catalogue of plugins into this; once is enough.
        shared = homes.parent / "codex-cache"
        shared.mkdir(exist_ok=True)
        (home.codex_home / ".tmp").symlink_to(shared)
        link_tools(homes, program.binary)
        home._write_config(program.config)
        return home

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def codex_home(self) -> Path:
        return self.folder / "codex"

    @property
    def fifo(self) -> Path:
        return self.folder / "stdin"

    @property
    def spool(self) -> Path:
        return self.folder / "stdout"

    @property
    def stderr(self) -> Path:
        return self.folder / "stderr"

    @property
    def sandbox(self) -> Sandbox:
        """Where the sandbox of this home's commands is prepared, if they get one of ours."""
        return Sandbox(self.folder.parent.with_name("sandboxes") / self.name)

    @property
    def has_sandbox(self) -> bool:
        # An agent with full access has the folder too, for its meter.
        return (self.sandbox.folder / "start").exists()

    @property
    def marker(self) -> dict[str, str]:
        """The variable that is in the environment of Codex and of all that it starts."""
        return {MARKER: self.name}

    @property
    def profile(self) -> str:
        """The permission profile's name, which no repository's config can know, and so redefine."""
        return f"turnkeeper-{self.name[:16]}"

    @property
    def skills(self) -> Path | None:
        return self._skills_link.readlink() if self._skills_link.is_symlink() else None

    def environment(self, program: Program) -> dict[str, str]:
        """Return the environment for a Codex that runs in this home."""
        return {**program.environment, **self.marker, "CODEX_HOME": str(self.codex_home)}

    def profile_for(self, launch: Launch) -> str:
        """Return the name of the permission profile that a session's commands run under."""
        unlimited = launch.sandbox.permissions == "full-access" or launch.sandbox.is_only_boundary
        return ":danger-full-access" if unlimited else self.profile

    def environments_for(self, launch: Launch) -> list[dict[str, str]]:
        """Return the one environment that a session's thread may use."""
        return [{"environmentId": choose_backend(launch).environment_id, "cwd": str(launch.cwd)}]

    def _build_entry(self, launch: Launch) -> list[str]:
        """Return what runs the command that follows it as one of the session's own, from any process."""
        if launch.sandbox.bubblewrap:
            return build_entry(self.sandbox)
        place = ("--permission-profile", self.profile_for(launch), "--cd", str(launch.cwd))
        return [str(launch.program.binary), "sandbox", *build_enforced_arguments(), *place, "--"]

    def configure_for_session(self, launch: Launch) -> None:
        """Give a running Codex, which has no thread yet, to one session."""
        for folder in (launch.rollouts, launch.sandbox.temporary):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_link(launch.cwd, launch.sandbox.workspace)
        remove_tree(self.codex_home / "sessions")
        (self.codex_home / "sessions").symlink_to(launch.rollouts)
        config = launch.program.config
        if launch.sandbox.permissions != "full-access":
            copy_without_allowing(launch.program.user_home / "rules", self.codex_home / "rules")
            tools = tools_folder(self.folder.parent)
            write_hook_plan(self.folder, tools, launch.sandbox, self._build_entry(launch))
            config = route_notify(config, tools)
        confinement = choose_backend(launch).confine(launch, self.sandbox, self._write_skills(launch))
        self.show_instructions(launch)
        self._write_config(
            build_session_config(
                config,
                # Codex's own sandbox can outlive it, but ours cannot.
                variables={**confinement.variables, **({} if self.has_sandbox else self.marker)},
                mcp_servers=self._configure_servers_outside(launch) | confinement.mcp_servers,
                profiles={self.profile: confinement.profile} if confinement.profile else {},
            )
        )

    def configure_standalone(self, launch: Launch) -> None:
        """Give the home to a Codex that opens its own threads. `plan_standalone` makes its launch."""
        self.configure_for_session(launch)
        self.require_globs_hold(launch)
        if launch.sandbox.bubblewrap:
            write_environments(self.codex_home, self.sandbox, only=True)

    def require_globs_hold(self, launch: Launch) -> None:
        """Try the configured profile's globs on this machine, if it has any. It blocks."""
        if folders := list(map_open_folders(launch.sandbox)):
            entry = self._build_entry(launch)
            environment = self.environment(launch.program)
            probe_globs(
                folders,
                launch.sandbox.temporary,
                lambda words: run_program([*entry, *words], environment, self.codex_home, _PROBE_SECONDS),
            )

    def show_instructions(self, launch: Launch) -> None:
        """Write the session's combined AGENTS.md.

        Codex reads this file at each turn, in place of the user's AGENTS.md.
        """
        program = launch.program
        path = self.codex_home / "AGENTS.override.md"
        if text := combine_instructions(program.user_home, launch.sandbox, launch.config):
            write_private(path, text.encode(), durable=False)
        elif not path.is_symlink():
            path.unlink()
            path.symlink_to(program.user_home / path.name)

    def is_renewing_login(self) -> bool:
        return is_renewing(self.stderr, self.codex_home / "auth.json")

    def stderr_tail(self, size: int = 2000) -> str:
        if not self.stderr.exists():
            return ""
        with self.stderr.open("rb") as file:
            start = file.seek(max(self.stderr.stat().st_size - size, 0))
            lines = file.read().decode(errors="replace").splitlines()
        # A cut line could begin inside a secret, which redaction would then miss.
        return "\n".join(
            line for line in lines[bool(start) :] if not any(noise in line for noise in _STDERR_NOISE)
        )

    def record_reserved(self, paths: Iterable[Path]) -> None:
        """Have `remove` release these paths."""
        write_private(self._reserved, b"\0".join(map(bytes, paths)), durable=False)

    def remove(self) -> None:
        """Remove the home, once its Codex has gone. It can be repeated after a crash."""
        for name in _LOGINS:
            self._keep_login(name)
        self.sandbox.remove()
        with contextlib.suppress(FileNotFoundError):
            for path in filter(None, self._reserved.read_bytes().split(b"\0")):
                release(Path(os.fsdecode(path)))
        if self.skills:
            remove_tree(self.skills)
        remove_tree(self.folder)

    @property
    def _reserved(self) -> Path:
        return self.folder / "reserved"

    @property
    def _user_link(self) -> Path:
        return self.folder / "user"

    @property
    def _skills_link(self) -> Path:
        return self.folder / "skills"

    def _configure_servers_outside(self, launch: Launch) -> Table:
        servers = launch.mcp_servers.outside
        if launch.sandbox.permissions == "full-access":
            return start_outside(servers, cwd=launch.sandbox.workspace, marker=self.marker)
        # Not the workspace, from which `python -m` or `npx` would load the agent's code.
        (empty := self.folder / "mcp").mkdir()
        placeholders = list_placeholders(launch.sandbox, launch.program.config)
        return start_outside(placeholders | servers, cwd=empty, marker=self.marker)

    def _write_skills(self, launch: Launch) -> tuple[Path, ...]:
        """Write the session's skills, and return the folders that commands must be able to read."""
        if not launch.skills:
            return ()
        folder = (launch.skills_parent or self.folder) / secrets.token_hex(16)
        self._skills_link.symlink_to(folder)
        write_skills(launch.skills, folder)
        # An agent may be able to add a link among the user's skills, but no SKILL.md to a private folder.
        linked = (path for path in launch.skills.linked.values() if os.path.isfile(path / "SKILL.md"))
        return (folder, *(path for path in linked if not path.is_relative_to(self.folder.parent.parent)))

    def _write_config(self, config: Table) -> None:
        config = carry_hook_trust(config, self._user_link.resolve(), self.codex_home)
        write_private(self.codex_home / "config.toml", tomli_w.dumps(config).encode(), durable=False)

    def _keep_login(self, name: str) -> None:
        """Copy a renewed login back to the user's home.

        If Codex replaced the link with a renewed login, the user's file now holds a spent token.
        """
        renewed = self.codex_home / name
        users = (self._user_link / name).resolve()
        if renewed.is_symlink() or not renewed.is_file():
            return
        if not users.exists() or renewed.stat().st_mtime >= users.stat().st_mtime:
            write_private(users, renewed.read_bytes())
