"""A trial's own folders, and the Codex set-up that it finds there."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import tomli_w

from turnkeeper.api.options import Options
from turnkeeper.codex.user_config import Table, merge_tables
from turnkeeper.evals.model.proxy import START_SECONDS
from turnkeeper.evals.model.toolbox import WORLD_SERVER
from turnkeeper.evals.plan import Plan
from turnkeeper.evals.scenario import Scenario
from turnkeeper.evals.scoring import claims
from turnkeeper.evals.sources import digest
from turnkeeper.evals.suite import Case
from turnkeeper.files import remove_tree
from turnkeeper.workspace.git import Git

TOKEN_VARIABLE = "TURNKEEPER_TRIAL_TOKEN"

_EXTRAS = ("plugins", "apps", "hooks", "image_generation", "tool_suggest", "skill_mcp_dependency_install")
# Fixed, so that every trial starts from the very same commit.
_COMMIT = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (
        ("NAME", "Start"),
        ("EMAIL", "start@example.invalid"),
        ("DATE", "2025-01-01T00:00:00Z"),
    )
}


@dataclass(frozen=True)
class TrialDirs:
    folder: Path

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    @property
    def home(self) -> Path:
        """The HOME of commands, which may write to it.

        Not Codex's, which acts on its home outside the sandbox.
        """
        return self.folder / "home"

    def configure_for_session(self, case: Case) -> None:
        scenario = case.scenario
        for folder in (self.workspace, self.home):
            folder.mkdir(mode=0o700, parents=True)
        if scenario.repository:
            left_out = partial(_list_left_out, case.path("."))
            shutil.copytree(
                case.path(scenario.repository), self.workspace, True, left_out, dirs_exist_ok=True
            )
        for name, text in scenario.files.items():
            path = clear_path(self.workspace, Path(name))
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o755)
        if scenario.repository:
            git = Git(self.workspace, ours=True, env=_COMMIT)
            git.run("init", "--quiet", "--template=", "--initial-branch=main")
            git.run("add", "--all", "--force")
            git.run("commit", "--quiet", "--allow-empty", "--message=Start")

    def options(self, plan: Plan, case: Case, url: str, token: str) -> Options:
        scenario = case.scenario
        chosen = plan.configs[case.name]
        config = merge_tables(
            merge_tables(_disable_extras(scenario), chosen), _configure_connections(case, url, plan)
        )
        user = str(self._user_home(config, plan.catalogue))
        # The session keeps only what any Codex gets, and what the chosen MCP servers name.
        shell = {name: value for name, value in plan.environ.items() if _is_impersonal(name, plan)}
        told = (scenario.instructions, claims.INSTRUCTIONS if scenario.claim else None)
        options = Options(
            agent=plan.request.agent,
            model=plan.model_for(case),
            effort=plan.request.effort,
            network=scenario.network,
            writable=[str(self.home)],
            env={"HOME": str(self.home), **scenario.env},
            shell={**shell, "HOME": user, "CODEX_HOME": user, TOKEN_VARIABLE: token},
            instructions="\n\n".join(filter(None, told)) or None,
            skills=[*case.skills, *plan.skills],
        )
        return _connect_world(options, url, token) if plan.agent and scenario.world else options

    def _user_home(self, config: Table, catalogue: Table | None) -> Path:
        """Return what stands in for the user's home.

        It is only read, so equal configs share it, and its check.
        """
        folder = self.folder.with_name(f"user-{digest(config)[:16]}")
        if not folder.exists():
            folder.mkdir()
            if catalogue:
                (folder / "models.json").write_bytes(msgspec.json.encode(catalogue))
                config = {**config, "model_catalog_json": str(folder / "models.json")}
            (folder / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")
        return folder


def _connect_world(options: Options, url: str, token: str) -> Options:
    """Give the world to an agent that runs inside the sandbox, and reads no Codex config."""
    world = {"url": f"{url}/mcp", "http_headers": {"Authorization": f"Bearer {token}"}}
    port = url.rpartition(":")[2]
    return msgspec.structs.replace(
        options, mcp_servers={WORLD_SERVER: world}, allow_hosts=[f"localhost:{port}"]
    )


def _list_left_out(scenarios: Path, folder: str, names: list[str]) -> list[str]:
    """List the names not to copy.

    A project may keep its scenarios, and so the answers, in a folder of its own.
    """
    beside_them = folder == str(scenarios.parent)
    return [
        name for name in names if name in (".git", "__pycache__") or (beside_them and name == scenarios.name)
    ]


def clear_path(root: Path, relative: Path) -> Path:
    """Return a place for a new file. Whatever is in the way is removed, so no link can lead out of `root`."""
    for parent in (root / parent for parent in reversed(relative.parents[:-1])):
        if parent.is_symlink() or not parent.is_dir():
            parent.unlink(missing_ok=True)
            parent.mkdir()
    path = root / relative
    if path.is_dir():
        remove_tree(path)
    path.unlink(missing_ok=True)
    return path


def _is_impersonal(name: str, plan: Plan) -> bool:
    is_key = plan.provider is not None and plan.environ[name] == plan.provider.key
    return not is_key and not name.startswith(
        ("OPENAI_", "CODEX_", "XDG_", "ANTHROPIC_", "CLAUDE_", "GEMINI_")
    )


def _disable_extras(scenario: Scenario) -> Table:
    groups = scenario.tool_groups
    return {
        "analytics": {"enabled": False},
        # Or a repository above the workspace, such as the user's dotfiles, would add its AGENTS.md.
        "project_root_markers": [],
        "web_search": "live" if "web_search" in groups else "disabled",
        "agents": {"enabled": "agents" in groups},
        "features": {
            **dict.fromkeys(_EXTRAS, False),
            # In code mode, what Codex has is what a script can call.
            "shell_tool": "shell" in groups,
            "view_image": "images" in groups,
        },
    }


def _configure_connections(case: Case, url: str, plan: Plan) -> Table:
    provider: Table = {"name": "Turnkeeper's proxy", "base_url": f"{url}/v1", "env_key": TOKEN_VARIABLE}
    provider |= (
        plan.provider.patience if plan.provider else {"request_max_retries": 0, "stream_max_retries": 0}
    )
    config: Table = {"model_provider": "trial", "model_providers": {"trial": provider}}
    if case.scenario.world:
        world = {
            "url": f"{url}/mcp",
            "bearer_token_env_var": TOKEN_VARIABLE,
            "required": True,
            "default_tools_approval_mode": "approve",
            "startup_timeout_sec": 60,
            "tool_timeout_sec": case.scenario.budget.seconds + START_SECONDS,
        }
        config["mcp_servers"] = {WORLD_SERVER: world}
    return config
