"""A real Codex in a scratch folder, with the user's config and skills but no login and no thread."""

import dataclasses
import os
import shlex
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.api.admin import Check, Fault, Observation
from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.config import build_base_config
from turnkeeper.codex.exec_server import ENVIRONMENT_ID
from turnkeeper.codex.launch import Launch, Program, plan_sandbox
from turnkeeper.codex.probe import PROBE, build_exec_params, probe_passed
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.rpc import INITIALIZE_ID, INITIALIZED, build_request, get_reply_id
from turnkeeper.codex.run_command import run_command
from turnkeeper.codex.skills import choose_skills
from turnkeeper.codex.spares import StartedCodex, start_codex
from turnkeeper.codex.user_config import UserCodex
from turnkeeper.doctor.observing import failed
from turnkeeper.journal.codex.frames import Warned
from turnkeeper.journal.jsonrpc import decode_frame
from turnkeeper.process.pipes import Spool, encode_frame
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.settings import Settings

COMMANDS: dict[Check, str] = {
    "handshake": "app-server: initialize, config/read",
    "sandbox": "in the sandbox: echo",
    "deny_rule": "in the sandbox: opening private files",
    "skills": "app-server: skills/list",
}
# Opens each file, and prints none of it. The first is not private, and shows that reading works at all.
_READ_EACH = 'for f; do if (exec <"$f") 2>/dev/null; then echo "open $f"; else echo "hidden $f"; fi; done'
_OFFLINE = ("features.plugins=false", "features.apps=false", "analytics.enabled=false")


class SkillError(msgspec.Struct):
    path: str
    message: str


class _Skill(msgspec.Struct):
    name: str


class _SkillFolder(msgspec.Struct):
    skills: list[_Skill]
    errors: list[SkillError]


class _SkillList(msgspec.Struct):
    data: list[_SkillFolder]


class Skills(msgspec.Struct):
    loaded: int
    errors: list[SkillError]


class _Ran(msgspec.Struct, rename="camel"):
    exit_code: int
    stdout: str
    stderr: str


class _Greeting(msgspec.Struct, rename="camel"):
    user_agent: str


class _NoAnswer(Exception):
    def __init__(self, fault: Fault, reason: str) -> None:
        self.fault = fault
        self.reason = reason


class _Refusal(Exception):
    pass


def plan_trial(
    settings: Settings, user: UserCodex, options: Options, program: Program, scratch: Path
) -> Launch:
    """Return a session's launch, with all that it would write moved into `scratch`."""
    workspace = scratch / "workspace"
    elsewhere = msgspec.structs.replace(settings, home=scratch / "data")
    workspace.mkdir()
    # With no network, the trial would wait for a gateway.
    trying = Options(network=True, shell=options.shell)
    sandbox = plan_sandbox(elsewhere, "trial", workspace, trying, user)
    arguments = tuple(word for setting in _OFFLINE for word in ("-c", setting))
    return Launch(
        dataclasses.replace(program, config=build_base_config(user), arguments=arguments),
        dataclasses.replace(sandbox, hidden=(*sandbox.hidden, settings.home)),
        cwd=workspace,
        rollouts=elsewhere.rollouts("trial"),
        skills=choose_skills(options.skills, user.home),
        skills_parent=scratch / "skills",
        variables={"PATH": os.defpath},
        thread={},
        effort=None,
    )


def try_codex(
    launch: Launch, checks: Collection[Check], private: list[Path], workspace: Path | None, limit: float
) -> Iterator[Observation]:
    """Start a Codex, and run the checks that need one.

    `private` are files that no command may open. Checks that a failure rules out are left out.
    """
    try:
        started = start_codex(launch.sandbox.workspace.with_name("data") / "homes", launch.program)
    except TurnkeeperError as error:
        yield failed("handshake", COMMANDS["handshake"], "not_run", error.problem.detail)
        return
    trial = _Trial(started, launch, limit)
    try:
        yield (greeted := trial.observe("handshake", trial.handshake))
        if greeted.exit_code != 0:
            return
        if "skills" in checks:
            yield trial.observe("skills", lambda: trial.skills(workspace or launch.sandbox.workspace))
        if "sandbox" in checks or "deny_rule" in checks:
            yield (probe := trial.observe("sandbox", lambda: trial.run(PROBE)))
            if probe_passed(probe.exit_code, probe.stdout):
                yield trial.observe("deny_rule", lambda: trial.open_files(private))
    finally:
        trial.close()


class _Trial:
    def __init__(self, started: StartedCodex, launch: Launch, limit: float) -> None:
        self._home = started.home
        self._process = started.process
        self._launch = launch
        self._limit = limit
        self._input = os.open(self._home.fifo, os.O_RDWR)
        self._output = Spool(self._home.spool, 0)
        self._warnings: list[str] = []

    def observe(self, check: Check, step: Callable[[], _Ran]) -> Observation:
        try:
            ran = step()
        except _Refusal as refusal:
            ran = _Ran(1, "", str(refusal))
        except _NoAnswer as silence:
            return failed(check, COMMANDS[check], silence.fault, silence.reason)
        except UNREADABLE as error:
            return failed(check, COMMANDS[check], "undecodable", str(error))
        return Observation(check, COMMANDS[check], ran.exit_code, ran.stdout, ran.stderr)

    def handshake(self) -> _Ran:
        greeting = msgspec.json.decode(self._reply(INITIALIZE_ID), type=_Greeting)
        self._home.configure_for_session(self._launch)
        self._send(INITIALIZED)
        # With a config that it cannot load, Codex still answers `initialize`.
        self._call("config/read")
        return _Ran(0, greeting.user_agent, "\n".join(self._warnings))

    def skills(self, workspace: Path) -> _Ran:
        if folder := self._home.skills:
            self._call("skills/extraRoots/set", extraRoots=[str(folder)])
        listed = msgspec.json.decode(self._call("skills/list", cwds=[str(workspace)]), type=_SkillList).data
        skills = Skills(
            sum(len(entry.skills) for entry in listed), [error for entry in listed for error in entry.errors]
        )
        return _Ran(0, msgspec.json.encode(skills).decode(), "")

    def open_files(self, private: list[Path]) -> _Ran:
        control = self._launch.sandbox.workspace / "public"
        control.touch()
        files = (control, self._home.codex_home / "config.toml", *private)
        return self.run(("/bin/sh", "-c", _READ_EACH, "sh", *map(str, files)))

    def run(self, command: tuple[str, ...]) -> _Ran:
        if self._launch.sandbox.bubblewrap:
            return self._run_in_bubblewrap(command)
        # Our limit comes first, so that a slow command is a timeout and not a failed sandbox.
        params = build_exec_params(
            command, self._launch.sandbox.workspace, self._home.profile, self._limit * 2
        )
        return msgspec.json.decode(self._call("command/exec", **params), type=_Ran)

    def close(self) -> None:
        os.close(self._input)
        self._output.close()
        discard_homes([self._home.folder])
        stop_gateway(self._home.sandbox.folder.parent)
        self._process.alive()  # Reaps it.

    def _run_in_bubblewrap(self, command: tuple[str, ...]) -> _Ran:
        """Run a command as a session's set-up runs, and then have Codex start its exec-server inside."""
        try:
            ran = run_command(self._home.folder.parent, self._launch, shlex.join(command), self._limit)
        except TurnkeeperError as error:
            raise _Refusal(error.problem.detail) from error
        if ran.exit_code is None:
            raise _NoAnswer("timeout", f"The command did not end in {self._limit:g} seconds.")
        self._call("environment/info", environmentId=ENVIRONMENT_ID)
        return _Ran(ran.exit_code, ran.tail, ran.tail if ran.exit_code else "")

    def _send(self, frame: dict[str, Any]) -> None:
        os.write(self._input, encode_frame(frame) + b"\n")

    def _call(self, method: str, **params: Any) -> msgspec.Raw:
        request = build_request(method, params)
        self._send(request)
        return self._reply(request["id"])

    def _reply(self, request_id: str) -> msgspec.Raw:
        deadline = time.monotonic() + self._limit
        while True:
            alive = self._process.alive()
            reply = None
            for frame in map(decode_frame, self._output.read_lines()):
                if frame.method in ("warning", "configWarning", "deprecationNotice"):
                    if warning := msgspec.json.decode(frame.params, type=Warned).text:
                        self._warnings.append(" ".join(warning.split()))
                elif get_reply_id(frame) == request_id:
                    reply = frame
            if reply and reply.error:
                raise _Refusal(reply.error.message)
            if reply:
                return reply.result
            if not alive:
                raise _Refusal(f"Codex exited. {self._home.stderr_tail()}".strip())
            if time.monotonic() > deadline:
                raise _NoAnswer("timeout", f"No reply in {self._limit:g} seconds.")
            time.sleep(0.005)
