import hashlib
import json
import random
import stat
import tracemalloc
import zipfile
from functools import partial

import pytest
from handoff.archives import packed, unpacked, with_new_manifest
from support import refused
from workspace.trees import clones, sh

from turnkeeper.api.handoff import NewHandoff
from turnkeeper.client import TurnkeeperError
from turnkeeper.handoff.creating import hand_off_folder
from turnkeeper.handoff.scratch import new_scratch, release, scratch_root
from turnkeeper.handoff.verifying import verify
from turnkeeper.settings import Settings

LIMIT = 1_000_000
BLOB = "blobs/" + hashlib.sha256(b"work\n").hexdigest()
KEY = "ghp_" + "a1" * 18


@pytest.fixture(scope="module", autouse=True)
def no_user_config(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "CODEX_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


def hand_off(folder, file=None, limit=10**9, **new):
    settings = Settings(home=folder.with_name("data"), max_handoff_bytes=limit)
    return hand_off_folder(settings, str(folder), NewHandoff(**new), file and partial(file.open, "wb"))


@pytest.fixture(scope="module")
def handoff(tmp_path_factory):
    root = tmp_path_factory.mktemp("handoff")
    source, _ = clones(root)
    sh(source, "git commit -qm Unpushed --allow-empty; echo work > new; ln -s new link")
    hand_off(source, root / "good.zip")
    return root / "good.zip"


def without(files, name):
    return {other: content for other, content in files.items() if other != name}


def of_kind(files, name, **fields):
    entry = zipfile.ZipInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return {**without(files, name), entry: files[name]}


def edited(files, name, old, new):
    assert old in files[name]
    return {**files, name: files[name].replace(old, new)}


def described(files, old, new):
    return with_new_manifest(edited(files, "handoff.json", old, new))


DAMAGE = {
    "changed": (lambda f: {**f, BLOB: b"WORK\n"}, "was changed"),
    "changed with its manifest": (lambda f: with_new_manifest({**f, BLOB: b"WORK\n"}), "was changed"),
    "changed brief": (lambda f: edited(f, "HANDOFF.md", b"Goal", b"Foal"), "was changed"),
    "emptied": (lambda f: {**f, "HANDOFF.md": b""}, "has 0 bytes"),
    "emptied with its manifest": (lambda f: with_new_manifest({**f, "HANDOFF.md": b""}), "is empty"),
    "missing": (lambda f: without(f, BLOB), "is missing"),
    "missing with its manifest": (lambda f: with_new_manifest(without(f, BLOB)), "is missing"),
    "no manifest": (lambda f: without(f, "manifest.json"), "is missing"),
    "no files": (lambda f: with_new_manifest({"manifest.json": f["manifest.json"]}), "is missing"),
    "extra": (lambda f: {**f, "run.sh": b"true"}, "extra file"),
    "extra with its manifest": (lambda f: with_new_manifest({**f, "config.toml": b""}), "extra file"),
    "twice": (lambda f: {**f, zipfile.ZipInfo(BLOB): b"work\n"}, "2 times"),
    "wrong size": (lambda f: edited(f, "manifest.json", b'"size": 5,', b'"size": 6,'), "manifest says 6"),
    "size as text": (lambda f: edited(f, "manifest.json", b'"size": 5,', b'"size": "5",'), "Expected `int`"),
    "escaping entry": (lambda f: with_new_manifest({**f, "../x": b""}), "escapes"),
    "absolute entry": (lambda f: with_new_manifest({**f, "/x": b""}), "escapes"),
    "link": (lambda f: of_kind(f, BLOB, external_attr=stat.S_IFLNK << 16), "a link"),
    "other method": (lambda f: of_kind(f, BLOB, compress_type=zipfile.ZIP_BZIP2), "method"),
    "escaping work": (lambda f: described(f, b'"path":"new"', b'"path":"../new"'), "escapes"),
    "hook": (lambda f: described(f, b'"path":"new"', b'"path":".git/hooks/post-checkout"'), "escapes"),
    "through a link": (lambda f: described(f, b'"path":"new"', b'"path":"link/new"'), "escapes through"),
    "option as a branch": (lambda f: described(f, b'"branch":"main"', b'"branch":"--force"'), "branch"),
    "unlisted work": (lambda f: described(f, b'"path":"new","blob"', b'"path":"old","blob"'), "listing"),
    "permissions": (lambda f: described(f, b'"tree"', b'"options":{},"tree"'), "unknown field"),
    "no rollout": (lambda f: described(f, b'"thread_id":null', b'"thread_id":"t"'), "rollout"),
    "no journal": (lambda f: described(f, b'"history":false', b'"history":true'), "journal.log"),
    "bad journal": (
        lambda f: described({**f, "journal.log": b"@1\n=1\n"}, b'"history":false', b'"history":true'),
        "decision",
    ),
}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_rejected_by_name(handoff, tmp_path, kind):
    damage, words = DAMAGE[kind]
    with refused("handoff_invalid") as caught:
        verify(packed(tmp_path / "bad.zip", damage(unpacked(handoff))), LIMIT)
    assert words in caught.value.problem.detail


def test_a_handoff_that_was_only_packed_again_verifies_and_a_newer_one_says_so(handoff, tmp_path):
    files = unpacked(handoff)
    assert verify(packed(tmp_path / "same.zip", with_new_manifest(files)), LIMIT) == verify(handoff, LIMIT)
    newer = {**files, "manifest.json": json.dumps({"format": "turnkeeper-handoff", "version": 2, "more": 1})}
    with refused("handoff_too_new"):
        verify(packed(tmp_path / "newer.zip", newer), LIMIT)


def test_no_flipped_or_lost_byte_crashes_the_check_or_changes_what_is_accepted(handoff, tmp_path):
    good, expected, file = handoff.read_bytes(), verify(handoff, LIMIT), tmp_path / "bad.zip"
    chance = random.Random(4)
    for at in [*chance.sample(range(len(good) - 400), 100), *range(len(good) - 400, len(good))]:
        for data in (good[:at], good[:at] + bytes([good[at] ^ chance.randrange(1, 256)]) + good[at + 1 :]):
            file.write_bytes(data)
            try:
                assert verify(file, LIMIT) == expected
            except TurnkeeperError as error:
                assert error.code in ("handoff_invalid", "handoff_too_large")


@pytest.mark.parametrize(
    "work",
    [
        "head -c 1100000 /dev/zero > one",
        "head -c 400000 /dev/zero | tee a b > c",
        "head -c 1100000 /dev/zero > one; git add one; git commit -qm Large",
    ],
    ids=["a file", "one content many times", "a commit"],
)
def test_a_small_file_that_unpacks_past_the_limit_is_neither_made_nor_accepted(tmp_path, work):
    source, _ = clones(tmp_path)
    sh(source, work)
    hand_off(source, file := tmp_path / "large.zip")
    assert file.stat().st_size < LIMIT / 10
    with refused("handoff_too_large"):
        verify(file, LIMIT)
    with refused("handoff_too_large"):
        hand_off(source, file, LIMIT)


def test_a_large_file_is_never_held_in_memory(tmp_path):
    source, _ = clones(tmp_path)
    sh(source, "head -c 12000000 /dev/zero > large; git add large")
    tracemalloc.start()
    try:
        hand_off(source, tmp_path / "large.zip")
        assert verify(tmp_path / "large.zip", 10**9).unpacked_bytes > 24_000_000
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_likely_secrets_are_named_wherever_they_would_travel(tmp_path):
    source, _ = clones(tmp_path)
    sh(
        source,
        f"""
        echo {KEY} > committed; git add .; git commit -qm Oops; git rm -q committed; git commit -qm Gone
        echo {KEY} > staged; git add staged; echo harmless > staged
        (head -c {2**20 - 10} /dev/zero; echo {KEY}) > straddling
        echo 'DB_PASSWORD="r4nd0mr4nd0mr4nd0mr4nd0m"' > settings.py; echo A=1 | tee .env.local > .env.example
        echo 'token = read_token_from_the_vault_v2(name)' > harmless.py; echo {KEY} > ignored.log
        echo flask-admin-dashboard-with-extra-widgets > requirements.txt
        """,
    )
    found = {item.path: item.reason for item in hand_off(source).secrets}
    assert found.keys() == {"committed", "staged", "straddling", "settings.py", ".env.local"}
    assert "unpushed" in found["committed"] and "as staged" in found["staged"]
    assert KEY not in str(found)
    assert [item.path for item in hand_off(source, exclude=("*",)).secrets] == ["committed"]
    assert not hand_off(source, exclude=("s*", "./.env.local"), include=("committed",)).secrets


def test_what_a_killed_handoff_left_goes_with_the_next_but_a_waiting_upload_stays(tmp_path):
    settings = Settings(home=tmp_path)
    busy, waiting, killed = (new_scratch(settings) for _ in range(3))
    release(waiting)
    (killed / "pid").write_bytes(sh(tmp_path, "echo $$"))
    newest = new_scratch(settings)
    assert set(scratch_root(settings).iterdir()) == {busy, waiting, newest}


def test_the_base_says_which_commits_travel(tmp_path):
    source, _ = clones(tmp_path)
    sh(source, "git commit -qm One --allow-empty; git commit -qm Two --allow-empty")

    def subjects(**new):
        return [commit.subject for commit in hand_off(source, **new).contents.commits]

    assert (subjects(), subjects(base="HEAD~"), subjects(base="HEAD")) == (["Two", "One"], ["Two"], [])
    assert subjects(all_commits=True) == ["Two", "One", "Start"]
    with refused("invalid_request"):
        subjects(base="--all")
