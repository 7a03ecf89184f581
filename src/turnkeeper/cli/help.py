"""Groups the commands by job for `--help`, each with an example."""

from collections.abc import Callable

import click

# A group's first example also stands in the list of commands.
JOBS: dict[str, dict[str, str]] = {
    "Get started": {
        "demo": "demo",
        "doctor": "doctor -C ~/src/app",
        "trust": "trust",
        "completion": "completion bash",
    },
    "Finish a job": {
        "task": 'task run -s fix --check "pytest -q" "make the tests pass"',
        "trigger": 'trigger add nightly --cron "0 3 * * *" --check "pytest -q" "update the dependencies"',
    },
    "Work in a session": {
        "run": 'run -s docs --worktree "document the parser"',
        "steer": 'steer docs "leave the examples as they are"',
        "approve": "approve docs",
        "deny": "deny docs",
        "answer": "answer docs yes",
        "interrupt": "interrupt docs",
        "cancel": "cancel docs",
        "release": "release docs",
        "review": "review docs --base main",
        "compact": "compact docs",
        "fork": "fork docs -s docs-2",
        "exec": "exec docs -- pytest -q",
        "open": "open docs",
        "action": "action ls",
    },
    "See what happened": {
        "ui": "ui",
        "ls": "ls --state waiting",
        "show": "show docs",
        "watch": "watch docs",
        "diff": "diff docs --stat",
        "replay": "replay docs",
        "usage": "usage",
    },
    "Keep the work, or take it back": {
        "apply": "apply docs",
        "cp": "cp docs:report.csv .",
        "bundle": "bundle cloned -o work.bundle",
        "undo": "undo docs",
        "trash": "trash ls",
    },
    "Move a session": {
        "handoff": "handoff create docs -o docs.handoff",
        "import": "import rollout.jsonl -s old",
    },
    "Clean up": {
        "gc": "gc --dry-run",
        "close": "close docs",
        "rm": "rm docs",
    },
    "Evaluate agents": {
        "eval": "eval run builtin --scripted good -o results",
    },
    "Run a server": {
        "service": "service install",
        "serve": "serve --port 8400",
        "restart": "restart",
        "stop": "stop",
        "token": "token create ana",
        "webhook": "webhook add https://example.com/hook --event turn.ended",
        "kafka": "kafka tail",
        "worker": "worker",
        "rekey": "rekey",
        "report": "report docs",
    },
}
EXAMPLES = {name: f"turnkeeper {example}" for job in JOBS.values() for name, example in job.items()}


def format_example(name: str) -> str:
    # `\b` keeps Click from wrapping it.
    return f"\b\nExample: {EXAMPLES[name]}"


def write_jobs(formatter: click.HelpFormatter, load: Callable[[str], click.Command | None]) -> None:
    width = max(map(len, EXAMPLES))
    for title, job in JOBS.items():
        with formatter.section(title):
            commands = {name: command for name in job if (command := load(name))}
            formatter.write_dl(
                [(name.ljust(width), each.get_short_help_str(200)) for name, each in commands.items()]
            )
            formatter.write(f"  $ {EXAMPLES[next(iter(job))]}\n")
