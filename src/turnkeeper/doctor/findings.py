"""Judges evidence. It is pure, so saved evidence is judged exactly as fresh evidence is."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, get_args

import msgspec
from msgspec.json import decode

from turnkeeper.api.admin import Check, Diagnosis, Finding, Health, Observation
from turnkeeper.api.errors import UNREADABLE, Problem
from turnkeeper.codex.binary import TESTED_VERSIONS
from turnkeeper.codex.probe import probe_passed
from turnkeeper.doctor import facts
from turnkeeper.doctor.agents import AgentFacts
from turnkeeper.doctor.live_checks import Skills
from turnkeeper.formatting import format_size, pluralize

LOW_DISK = 2 << 30
FULL_DISK = 100 << 20
# The last line of output that was too long to keep.
CUT = "[cut]"

_VERSION = re.compile(r"codex-cli (\d+\.\d+\.\d+\S*)")
_USE_BUNDLED = "Unset the `codex` setting, or reinstall Turnkeeper, to use the bundled Codex."
_FIX_SANDBOX = (
    "On Linux, allow unprivileged user namespaces: raise user.max_user_namespaces, give bubblewrap an "
    "AppArmor profile on Ubuntu, or let the container's seccomp profile allow them. Only where the "
    "machine itself is the sandbox, use `--permissions full-access`."
)
_AFTER_FAULT = {
    "timeout": "Try again, with a longer `--timeout` if the machine is busy.",
    "undecodable": "Run the command that the evidence names, and see what it prints.",
    "not_run": "Mend what kept it from running, then run `turnkeeper doctor` again.",
}
_CONFLICTS = ("DD", "AU", "UD", "UA", "DU", "AA", "UU")
_GIT_STATUS = re.compile(r"[ MTADRCU?!]{2} .+")


class _Verdict(NamedTuple):
    state: Health
    summary: str
    fix: str | None = None


def _unexpected(seen: Observation, fix: str) -> _Verdict:
    said = (seen.stderr.strip() or seen.stdout.strip())[:500]
    what = f"exited with {seen.exit_code}" if seen.exit_code else "gave an answer that was not understood"
    return _Verdict("unknown", f"`{seen.command}` {what}. {said}".strip(), fix)


def _judge_version(seen: Observation, fix: str) -> _Verdict:
    found = _VERSION.fullmatch(seen.stdout.strip())
    if seen.exit_code or not found:
        return _unexpected(seen, fix)
    summary = f"{found[1]} at {seen.command.removesuffix(' --version')}"
    if found[1] in TESTED_VERSIONS:
        return _Verdict("clean", summary)
    return _Verdict("warning", f"{summary}; tested: {', '.join(TESTED_VERSIONS)}", fix)


def _judge_subcommand(seen: Observation) -> _Verdict:
    if seen.exit_code or "Usage:" not in seen.stdout:
        return _unexpected(seen, _USE_BUNDLED)
    # For a command that it lacks, Codex prints its general help and exits with 0.
    if re.search(rf"Usage: \S+ {seen.check}\b", seen.stdout):
        return _Verdict("clean", f"`codex {seen.check}` is there")
    return _Verdict("problem", f"This Codex has no `{seen.check}` command.", _USE_BUNDLED)


def _judge_config(seen: Observation) -> _Verdict:
    config = decode(seen.stdout, type=facts.Config)
    model = config.model or "the default model"
    servers = ", ".join(config.mcp_servers) or "none"
    return _Verdict("clean", f"{config.path}: {model} from {config.provider}; MCP servers: {servers}")


def _judge_login(seen: Observation) -> _Verdict:
    source = decode(seen.stdout, type=facts.Login).source
    return _Verdict(
        "clean", f"in {source}; not tried on the provider" if source else "the provider needs none"
    )


def _judge_handshake(seen: Observation) -> _Verdict:
    if seen.exit_code and "config" in seen.stderr.lower():
        return _Verdict("problem", seen.stderr.strip(), "Correct that place in your Codex config.toml.")
    if seen.exit_code or not seen.stdout.strip():
        return _unexpected(seen, _USE_BUNDLED)
    return _Verdict("clean", f"answered as {seen.stdout}")


def _judge_sandbox(seen: Observation) -> _Verdict:
    if probe_passed(seen.exit_code, seen.stdout):
        return _Verdict("clean", "a command ran in the sandbox")
    if not seen.exit_code:
        return _unexpected(seen, _FIX_SANDBOX)
    return _Verdict("problem", f"The sandbox cannot start. {seen.stderr}".strip(), _FIX_SANDBOX)


def _judge_deny_rule(seen: Observation) -> _Verdict:
    control, *private = seen.stdout.splitlines() or [""]
    if seen.exit_code or not control.startswith("open ") or not private:
        return _unexpected(seen, _USE_BUNDLED)
    if leaks := [line.removeprefix("open ") for line in private if line.startswith("open ")]:
        return _Verdict("problem", f"A sandboxed command can read {', '.join(leaks)}.", _USE_BUNDLED)
    if not all(line.startswith("hidden ") for line in private):
        return _unexpected(seen, _USE_BUNDLED)
    return _Verdict("clean", f"{len(private)} private files were hidden from a command")


def _judge_skills(seen: Observation) -> _Verdict:
    if seen.exit_code:
        return _unexpected(seen, _USE_BUNDLED)
    skills = decode(seen.stdout, type=Skills)
    if not skills.errors:
        return _Verdict("clean", f"{skills.loaded} loaded")
    broken = "; ".join(f"{error.path}: {error.message}" for error in skills.errors)
    fix = "Give each SKILL.md front matter with a name and a description, or remove the skill."
    return _Verdict("warning", f"{skills.loaded} loaded, {len(skills.errors)} not. {broken}", fix)


def _judge_agents(seen: Observation) -> _Verdict:
    """Judge the agents. One that nobody has set up is no fault, since Turnkeeper does not need it."""
    agents = decode(seen.stdout, type=list[AgentFacts])
    summary = "\n".join(
        f"{agent.name}: {agent.problem.detail} {agent.problem.hint}"
        if agent.problem
        else f"{agent.name}: ready, at {agent.program}"
        for agent in agents
    )
    if broken := [f"[agents.{agent.name}]" for agent in agents if agent.configured and agent.problem]:
        return _Verdict("warning", summary, f"Do as it says, or remove {', '.join(broken)} from config.toml.")
    return _Verdict("clean", summary)


def _judge_workspace(seen: Observation) -> _Verdict:
    return _Verdict("clean", decode(seen.stdout, type=facts.Workspace).path)


def _judge_requirement(seen: Observation) -> _Verdict:
    return _Verdict("clean", decode(seen.stdout, type=facts.Version).version or "not used")


def _judge_disk(seen: Observation) -> _Verdict:
    disk = decode(seen.stdout, type=facts.Disk)
    summary = f"{format_size(disk.free_bytes)} free for {disk.path}"
    if disk.free_bytes >= LOW_DISK:
        return _Verdict("clean", summary)
    fix = "Run `turnkeeper gc`, or free some space."
    return _Verdict("problem" if disk.free_bytes < FULL_DISK else "warning", summary, fix)


def _judge_processes(seen: Observation) -> _Verdict:
    found = decode(seen.stdout, type=facts.Processes)
    if found.stray:
        return _Verdict("warning", f"Stray processes: {found.stray}", "Run `turnkeeper gc`, which ends them.")
    if found.unattended:
        fix = "Run `turnkeeper ls` to start a server that adopts them; `turnkeeper stop` then ends them."
        return _Verdict("warning", f"Codex runs with no server: {found.unattended}", fix)
    return _Verdict("clean", f"{pluralize(found.running, 'agent')} running, none stray")


def _make_git_judge(judge: Callable[[Observation], _Verdict | None]) -> Callable[[Observation], _Verdict]:
    def judged(seen: Observation) -> _Verdict:
        if seen.exit_code == 128 and "not a git repository (or any" in seen.stderr:
            return _Verdict("warning", "not a git repository", "Run `git init`, to get checkpoints and undo.")
        return judge(seen) or _unexpected(seen, "Run that command in the workspace, and do as git says.")

    return judged


def _judge_git_root(seen: Observation) -> _Verdict | None:
    return _Verdict("clean", seen.stdout.strip()) if not seen.exit_code and seen.stdout.strip() else None


def _judge_git_branch(seen: Observation) -> _Verdict | None:
    if seen.exit_code:
        return None
    if branch := seen.stdout.strip():
        return _Verdict("clean", branch)
    return _Verdict("warning", "HEAD is detached", "Run `git switch -c NAME`, so that commits are kept.")


def _judge_git_state(seen: Observation) -> _Verdict | None:
    lines = seen.stdout.splitlines()
    if seen.exit_code or not all(_GIT_STATUS.fullmatch(line) or line == CUT for line in lines):
        return None
    if not lines:
        # Git warns, and exits with 0, when there are folders that it could not look into.
        return None if seen.stderr.strip() else _Verdict("clean", "no uncommitted changes outside submodules")
    if any(line.startswith(_CONFLICTS) for line in lines):
        return _Verdict("warning", "unresolved conflicts", "Resolve them, or abort the merge or rebase.")
    count = f"at least {len(lines) - 1}" if lines[-1] == CUT else len(lines)
    fix = "Commit them, or use `--worktree`, to keep the agent's changes apart from yours."
    return _Verdict("warning", f"uncommitted changes: {count}", fix)


_INSPECTED: dict[Check, Callable[[Observation], _Verdict]] = {
    "config": _judge_config,
    "login": _judge_login,
    "agents": _judge_agents,
    "workspace": _judge_workspace,
    "disk": _judge_disk,
    "sqlite": _judge_requirement,
    "git": _judge_requirement,
    "processes": _judge_processes,
}
_JUDGES: dict[Check, Callable[[Observation], _Verdict]] = {
    "codex": lambda seen: _judge_version(seen, _USE_BUNDLED),
    "codex_on_path": lambda seen: _judge_version(
        seen, f"Install Codex {TESTED_VERSIONS[-1]}, if you move threads between it and Turnkeeper."
    ),
    "resume": _judge_subcommand,
    "fork": _judge_subcommand,
    "review": _judge_subcommand,
    "handshake": _judge_handshake,
    "sandbox": _judge_sandbox,
    "deny_rule": _judge_deny_rule,
    "skills": _judge_skills,
    "git_root": _make_git_judge(_judge_git_root),
    "git_branch": _make_git_judge(_judge_git_branch),
    "git_state": _make_git_judge(_judge_git_state),
    **_INSPECTED,
}


def _judge_missing(seen: Observation) -> _Verdict:
    if seen.check == "codex_on_path":
        return _Verdict("clean", "none; Turnkeeper does not need one")
    if seen.check == "codex":
        return _Verdict("problem", seen.stderr, _USE_BUNDLED)
    return _Verdict("unknown", seen.stderr, "Install the program, or put it on PATH.")


def _decide_verdict(seen: Observation) -> _Verdict:
    if seen.fault == "not_found":
        return _judge_missing(seen)
    if seen.fault or seen.exit_code is None:
        fault = seen.fault or "not_run"
        return _Verdict("unknown", f"{fault.replace('_', ' ')}: {seen.stderr}", _AFTER_FAULT[fault])
    try:
        if seen.check in _INSPECTED and seen.exit_code:
            refusal = decode(seen.stdout, type=Problem)
            return _Verdict("problem", refusal.detail, refusal.hint)
        return _JUDGES[seen.check](seen)
    except UNREADABLE:
        return _unexpected(seen, _AFTER_FAULT["undecodable"])


def judge(seen: Observation) -> Finding:
    state, summary, fix = _decide_verdict(seen)
    succeeded = seen.exit_code == 0 and not seen.fault
    warnings = [line for line in seen.stderr.splitlines() if line.strip()] if succeeded else []
    if warnings and state == "clean":
        state = "warning"
        fix = "The check passed; do as the warning says to be rid of it."
    return Finding(seen.check, state, summary, fix, warnings)


def add_findings(diagnosis: Diagnosis, checks: Iterable[Check]) -> Diagnosis:
    """Return the diagnosis with a finding for each of `checks`. One with no evidence is unknown."""
    seen = {observation.check: observation for observation in diagnosis.evidence}
    findings = [
        judge(seen.get(check) or Observation(check, "", None, stderr="There is no evidence."))
        for check in checks
    ]
    worst = max((finding.state for finding in findings), key=get_args(Health).index, default="unknown")
    return msgspec.structs.replace(diagnosis, findings=findings, state=worst)
