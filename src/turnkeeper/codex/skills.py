"""The folder of skills that a session's Codex is shown: its own, and links to the user's."""

import json
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Skill
from turnkeeper.files import remove_tree


def to_folder_name(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.casefold()).strip("-") or "skill"


@dataclass(frozen=True)
class SkillSet:
    inline: dict[str, Skill]
    linked: dict[str, Path]

    def __bool__(self) -> bool:
        return bool(self.inline or self.linked)


def read_skill(folder: Path) -> Skill:
    """Read a skill's folder. Raises `OSError`, or `ValueError` for a file that is not text."""

    def text(name: Path) -> str:
        try:
            return (folder / name).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"{folder / name} cannot be read as UTF-8 text: {error}") from error

    main = Path("SKILL.md")
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    shown = (name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts))
    return Skill(
        folder.name, text(main), files={name.as_posix(): text(name) for name in shown if name != main}
    )


def _list_user_skills(user_home: Path) -> list[Path]:
    roots = (user_home / "skills", user_home / "skills" / ".system")
    entries = (entry for root in roots if root.is_dir() for entry in sorted(root.iterdir()))
    return [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def choose_skills(given: list[Skill], user_home: Path) -> SkillSet:
    skills = SkillSet({}, {})

    def free_name(name: str) -> str:
        candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(free for free in candidates if free not in skills.inline and free not in skills.linked)

    for skill in given:
        _check_files(skill)
        skills.inline[free_name(to_folder_name(skill.name))] = skill
    overridden = {to_folder_name(skill.name) for skill in given}
    for entry in _list_user_skills(user_home):
        # The real folder: an installer replaces its own links as it upgrades.
        if to_folder_name(entry.name) not in overridden and entry.resolve() not in skills.linked.values():
            skills.linked[free_name(to_folder_name(entry.name))] = entry.resolve()
    return skills


def _check_files(skill: Skill) -> None:
    if skill.description is None and not skill.instructions.startswith("---"):
        detail = f"The skill {skill.name!r} needs a description, or front matter that gives one."
        raise TurnkeeperError.of("invalid_request", detail)
    taken = {PurePosixPath("SKILL.md")}
    for name in sorted(skill.files, key=PurePosixPath):
        path = PurePosixPath(name)
        escapes = path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name
        if escapes or any(len(part.encode()) > 255 for part in path.parts) or taken & {path, *path.parents}:
            raise TurnkeeperError.of(
                "invalid_request", f"The skill {skill.name!r} cannot have a file {name!r}."
            )
        taken.add(path)


def _format_skill_file(name: str, skill: Skill) -> str:
    if skill.description is None:
        return skill.instructions
    # JSON strings are YAML strings.
    quoted = [json.dumps(text, ensure_ascii=False) for text in (name, skill.description)]
    return f"---\nname: {quoted[0]}\ndescription: {quoted[1]}\n---\n\n{skill.instructions}\n"


def write_skills(skills: SkillSet, folder: Path) -> None:
    """Write a session's skills to `folder`.

    `folder` has a name that cannot be guessed, in a parent that cannot be listed.

    It has to lie outside the data folder for commands to read it, and that keeps other sessions out.
    """
    folder.parent.parent.mkdir(parents=True, exist_ok=True)
    folder.parent.mkdir(mode=0o300, exist_ok=True)
    remove_tree(folder)
    folder.mkdir(mode=0o700)
    for name, target in skills.linked.items():
        (folder / name).symlink_to(target)
    for name, skill in skills.inline.items():
        for file, text in {**skill.files, "SKILL.md": _format_skill_file(name, skill)}.items():
            path = folder / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o700)
