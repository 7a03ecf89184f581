"""Stands in for systemd's commands, which would act on this machine."""

# `restart` runs the unit's command as systemd would: in the background, and without the caller's variables.
SCRIPT = """#!/bin/sh
name=$(basename "$0")
folder=$(dirname "$0")
echo "$name" "$@" >>"$folder/log"
if grep -qs "$name" "$folder/failing"; then exit 1; fi
if [ "$2" = restart ]; then
    start=$(sed -n 's/^ExecStart=//p' "$HOME/.config/systemd/user/$3")
    env -i HOME="$HOME" PYTHONPATH="$PYTHONPATH" setsid sh -c "exec $start" >>"$folder/journal" 2>&1 &
fi
"""


def replace_service_manager(rig):
    """Put the stand-ins first on the rig's PATH, and return the log of their calls."""
    (folder := rig.root / "bin").mkdir()
    for name in ("systemctl", "loginctl"):
        (folder / name).write_text(SCRIPT)
        (folder / name).chmod(0o755)
    rig.env["PATH"] = f"{folder}:{rig.env['PATH']}"
    return folder / "log"
