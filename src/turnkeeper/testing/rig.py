"""A Turnkeeper of its own in a scratch folder, which touches nothing of the user's and no network."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tomli_w

from turnkeeper.client import Client
from turnkeeper.client.local import LocalServer
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.user_config import Table, merge_tables
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.settings import read_toml
from turnkeeper.testing.agents import build_agent_variables, build_qwen_settings

if TYPE_CHECKING:
    from turnkeeper.testing.chatgpt import ChatGPTBackend

# Has direct tools. Most other bundled models use code mode.
DIRECT_MODEL = "gpt-5.5"
PROVIDER_KEY = "scripted-provider-key-0000"
# With these Codex contacts nothing but its provider.
_OFFLINE: Table = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "features": {"plugins": False},
}


def offline_config(model_url: str) -> Table:
    """Return a Codex config that reaches only the model, and does not retry unless told to."""
    provider = {
        "name": "Scripted",
        "base_url": model_url,
        "env_key": "SCRIPTED_API_KEY",
        "request_max_retries": 0,
        "stream_max_retries": 0,
    }
    scripted = {
        "model": DIRECT_MODEL,
        "model_provider": "scripted",
        "model_providers": {"scripted": provider},
        "features": {"apps": False},
    }
    return merge_tables(_OFFLINE, scripted)


class Rig:
    """A scratch user, workspace and server for a test.

    The server starts at the first call. Until then, `env`, `configure`, `configure_codex` and `add_agent`
    can change it.

    `model_url` is a `ScriptedModel`'s URL, or a `ChatGPTBackend` for a user with a ChatGPT login.
    """

    def __init__(self, root: Path, model_url: "str | ChatGPTBackend") -> None:
        self.root = root = root.resolve()
        self.home = root / "home"
        self.data = root / "data"
        self.codex_home = self.home / ".codex"
        self.codex_home.mkdir(parents=True)
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        self.env = {
            "PATH": os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath))),
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "CODEX_HOME": str(self.codex_home),
            "TURNKEEPER_HOME": str(self.data),
            "TURNKEEPER_SPARES": "0",
            **{
                name: os.environ[name]
                for name in ("PYTHONPATH", "TURNKEEPER_CODEX", "TURNKEEPER_SANDBOX")
                if name in os.environ
            },
        }
        self._config: Table = {}
        self._model_url = model_url
        if isinstance(model_url, str):
            self.configure_codex(**offline_config(model_url))
            self.env["SCRIPTED_API_KEY"] = PROVIDER_KEY
        else:
            self.configure_codex(**_OFFLINE, **model_url.codex_config)
            self.env |= model_url.log_in(self.codex_home)
        self.workspace = self.repository("workspace")

    @property
    def client(self) -> Client:
        return Client(environ=self.env)

    def configure_codex(self, **config: Any) -> None:
        """Merge into the scratch user's `config.toml`."""
        self._config = merge_tables(self._config, config)
        (self.codex_home / "config.toml").write_text(tomli_w.dumps(self._config), encoding="utf-8")

    def configure(self, **settings: Any) -> None:
        """Merge into the server's `config.toml`."""
        path = self.data / "config.toml"
        self.data.mkdir(mode=0o700, exist_ok=True)
        merged = merge_tables(read_toml(path, "settings_invalid"), settings)
        path.write_text(tomli_w.dumps(merged), encoding="utf-8")

    def add_agent(self, name: str) -> None:
        """Point "claude", "gemini" or "qwen" at the scripted model. Its program must be on the PATH."""
        if not isinstance(self._model_url, str):
            raise ValueError(f"The agent {name!r} needs a rig that was given a ScriptedModel's URL.")
        self.env |= build_agent_variables(name, self._model_url)
        if name == "qwen":
            self.configure(agents={name: build_qwen_settings(self._model_url)})

    def repository(self, name: str) -> Path:
        """Make a git repository with one commit."""
        folder = self.root / name
        folder.mkdir()
        (folder / "README.md").write_text("A scratch repository.\n")
        for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Start"]):
            self.git(*arguments, cwd=folder)
        return folder

    def git(self, *arguments: str, cwd: Path | None = None) -> str:
        """Run git as the scratch user, and return its output."""
        return subprocess.check_output(
            ["git", *arguments], cwd=cwd or self.workspace, env=self.env, text=True
        )

    def command(self, *arguments: str) -> list[str]:
        """Return the command line that runs `turnkeeper` with these arguments."""
        return [sys.executable, "-P", "-m", "turnkeeper", *arguments]

    def cli(
        self, *arguments: str, input: str = "", cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `turnkeeper` in the workspace, with no terminal."""
        folder = cwd or self.workspace
        return subprocess.run(
            self.command(*arguments),
            input=input,
            cwd=folder,
            env=self.env,
            capture_output=True,
            encoding="utf-8",
        )

    def kill_server(self) -> None:
        """Kill the server, as `kill -9` does. A client's next call starts another."""
        server = LocalServer(self.env)
        if killed := server.incarnation():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(killed.split()[0]), signal.SIGKILL)
            while server.incarnation() == killed:
                time.sleep(0.005)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.data.exists():
            (self.data / "stopped").touch()
            self.kill_server()
            discard_homes(list((self.data / "homes").glob("*")))
            # A terminal that was left open has a gateway of its own.
            for sandboxes in (self.data / "sandboxes", *self.data.glob("sessions/*/terminal/sandboxes")):
                stop_gateway(sandboxes)
