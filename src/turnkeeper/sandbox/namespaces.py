"""Joins a running sandbox's namespaces. Only a process with one thread can.

Run as a script, it runs a command inside. It imports nothing of ours, so that it starts quickly.
"""

import ctypes
import fcntl
import json
import os
import signal
import sys

_NS_GET_USERNS = 0xB701
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int) -> None:
    check(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def join(process: "int | os.PathLike[str]", kinds: tuple[str, ...]) -> None:
    """Join these namespaces of a pid or a folder in a /proc, leaving out those that it shares with us."""
    folder = f"/proc/{process}" if isinstance(process, int) else os.fspath(process)
    wanted = [
        os.open(f"{folder}/ns/{kind}", os.O_RDONLY)
        for kind in kinds
        if not os.path.samefile(f"{folder}/ns/{kind}", f"/proc/self/ns/{kind}")
    ]
    # Bubblewrap may go on into a second user namespace, which has no rights over the others.
    owner = fcntl.ioctl(wanted[0], _NS_GET_USERNS)
    check(libc.setns(owner, 0))
    for namespace in wanted:
        if not os.path.sameopenfile(namespace, owner):
            check(libc.setns(namespace, 0))
        os.close(namespace)
    os.close(owner)


def _run_inside(pid: int, settings_path: str, command: list[str]) -> int:
    with open(settings_path, "rb") as file:
        settings = json.load(file)
    with open("/proc/sys/kernel/cap_last_cap", "rb") as file:
        last_capability = int(file.read())
    if settings["cgroup"]:
        with open(f"{settings['cgroup']}/cgroup.procs", "wb") as members:
            members.write(b"0")

    join(pid, ("mnt", "pid", "ipc", "net", "user"))
    for capability in range(last_capability + 1):
        _prctl(_PR_CAPBSET_DROP, capability)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # Until it has become the command, the child has rights that no process inside may borrow.
    _prctl(_PR_SET_DUMPABLE, 0)
    # Only now, since joining clears it.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.chdir(settings["cwd"])
            os.execve(command[0], command, settings["environment"])
        except OSError as error:
            os.write(2, os.fsencode(f"{error}\n"))
        finally:
            os._exit(127)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    try:
        sys.exit(_run_inside(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
    except OSError as error:
        sys.exit(f"Cannot enter the sandbox: {error}")
