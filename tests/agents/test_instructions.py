"""The instructions that an agent is handed, with the files that they import."""

from agents.started_agent import plan

from turnkeeper.agents.instructions import read_repository_instructions


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_imports_are_followed_only_within_the_files_own_tree_and_never_to_a_hidden_path(rig):
    rig.add_agent("claude")
    rig.configure(agents={"claude": {"command": ["/bin/sh"]}})
    write(rig.home, {".claude/CLAUDE.md": "@a.md @~/.claude/b.md @~/c.md", "c.md": "OUTSIDE"})
    write(rig.home, {".claude/a.md": "Be brief.", ".claude/b.md": "Be kind.", ".ssh/key": "HIDDEN"})
    write(
        rig.workspace,
        {
            "CLAUDE.md": "See @docs/style.md. Not `@quoted.md`, @link.md, @../home/c.md or @nobody.",
            "docs/style.md": "Use tabs. @more.md",
            "docs/more.md": "No globals. @../CLAUDE.md",
            "quoted.md": "QUOTED",
        },
    )
    (rig.workspace / "link.md").symlink_to(rig.home / ".ssh/key")

    launch = plan(rig, "claude")
    (repositorys,) = read_repository_instructions(launch.sandbox, launch.configuration.unread_instructions)
    given = launch.instructions + repositorys
    for text in ("Be brief.", "Be kind.", "See docs/style.md.", "Use tabs.", "No globals.", "@nobody"):
        assert given.count(text) == 1, text
    assert not [word for word in ("OUTSIDE", "HIDDEN", "QUOTED") if word in given]
