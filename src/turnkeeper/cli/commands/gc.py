import click

from turnkeeper.api.admin import CleanUp
from turnkeeper.cli.output import format_table, json_option, report
from turnkeeper.client import Client
from turnkeeper.formatting import format_size


@click.command("gc")
@click.option("-n", "--dry-run", is_flag=True, help="Only list what would go.")
@click.option(
    "--idle",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    help="Spare sessions that were used within this time.",
)
@json_option
def command(dry_run: bool, idle: float, as_json: bool) -> int:
    """Free disk space. Running sessions, your own folders and unsaved work are never touched.

    It exits with 1 if something could not be removed.
    """
    done = Client().gc(dry_run=dry_run, idle=idle)
    report(done, _format_result(done), as_json=as_json)
    return 1 if any(kept.failed for kept in done.kept) else 0


def _format_result(done: CleanUp) -> str:
    largest_first = sorted(done.removed, key=lambda item: -item.bytes)
    rows = [[format_size(item.bytes), item.kind, item.path] for item in largest_first]
    lines = [format_table(["SIZE", "KIND", "PATH"], rows), ""] if rows else []
    for kept in done.kept:
        lines += [f"{'Could not remove' if kept.failed else 'Kept'} {kept.path}", f"  {kept.reason}"]
    if not done.dry_run and any(item.kind in ("worktree", "checkpoints", "history") for item in done.removed):
        lines.append("Of these, the files that you have not committed stay in the trash: turnkeeper trash ls")
    total = f"{'Would free' if done.dry_run else 'Freed'} {format_size(done.bytes)}."
    return "\n".join([*lines, total if rows else "Nothing to remove."])
