"""The folder of skills that a session's Codex is shown: its own, and links to the user's."""

import contextlib
import json
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from msgspec import UNSET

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
    """Read a skill's folder. Raises `OSError`, or `ValueError` if its SKILL.md is not text."""
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    shown = (name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts))
    texts: dict[str, str] = {}
    binaries: dict[str, bytes] = {}
    for name in dict.fromkeys(("SKILL.md", *map(Path.as_posix, shown))):
        content = (folder / name).read_bytes()
        # Some fonts and archives are valid UTF-8, and would not survive a change of line endings.
        if b"\0" not in content:
            with contextlib.suppress(UnicodeDecodeError):
                texts[name] = (folder / name).read_text(encoding="utf-8-sig")
        if name not in texts:
            binaries[name] = content
    if "SKILL.md" in binaries:
        raise ValueError(f"{folder / 'SKILL.md'} cannot be read as UTF-8 text.")
    return Skill(folder.name, texts.pop("SKILL.md"), files=texts, binary_files=binaries or UNSET)


def _list_user_skills(user_home: Path, *, bundled: bool) -> list[Path]:
    roots = [user_home / "skills"]
    if bundled:
        roots.append(user_home / "skills" / ".system")
    entries = (entry for root in roots if root.is_dir() for entry in sorted(root.iterdir()))
    return [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def choose_skills(given: list[Skill], user_home: Path, *, bundled: bool = True) -> SkillSet:
    skills = SkillSet({}, {})

    def free_name(name: str) -> str:
        candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(free for free in candidates if free not in skills.inline and free not in skills.linked)

    for skill in given:
        _check_files(skill)
        skills.inline[free_name(to_folder_name(skill.name))] = skill
    overridden = {to_folder_name(skill.name) for skill in given}
    for entry in _list_user_skills(user_home, bundled=bundled):
        # The real folder: an installer replaces its own links as it upgrades.
        if to_folder_name(entry.name) not in overridden and entry.resolve() not in skills.linked.values():
            skills.linked[free_name(to_folder_name(entry.name))] = entry.resolve()
    return skills


def _check_files(skill: Skill) -> None:
    if skill.description is None and not skill.instructions.startswith("---"):
        detail = f"The skill {skill.name!r} needs a description, or front matter that gives one."
        raise TurnkeeperError.of("invalid_request", detail)
    taken = {PurePosixPath("SKILL.md")}
    for name in sorted([*skill.files, *(skill.binary_files or ())], key=PurePosixPath):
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
        texts = {**skill.files, "SKILL.md": _format_skill_file(name, skill)}
        contents = {file: text.encode() for file, text in texts.items()} | (skill.binary_files or {})
        for file, content in contents.items():
            path = folder / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if content.startswith((b"#!", b"\x7fELF")):
                path.chmod(0o700)
