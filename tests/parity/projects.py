"""Real projects from the package registries, set up as a developer would have them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def _run(folder, *command):
    """Run a step of the set-up, with the caller's own registry settings."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def _unpack(archive, inner, folder):
    (unpacked := archive.with_suffix("")).mkdir()
    _run(unpacked, "tar", "--no-same-owner", "-xzf", archive)
    shutil.move(unpacked / inner, folder)


def fetch_python(folder: Path, downloads: Path):
    """cachetools, installed editable in its `.venv`. Wheels to install are in `downloads`."""
    download = (sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check")
    _run(downloads, *download, "pytest==8.3.5", "coverage==7.8.0", "ruff==0.11.8", "build==1.2.2.post1")
    _run(downloads, *download, "setuptools==80.9.0", "wheel==0.45.1", "six==1.17.0", "uv==0.7.2")
    _run(downloads, *download, "--no-deps", "--no-binary", "cachetools", "cachetools==5.5.2")
    _unpack(downloads / "cachetools-5.5.2.tar.gz", "cachetools-5.5.2", folder)
    _run(folder, sys.executable, "-m", "venv", ".venv")
    install = (".venv/bin/pip", "install", "--quiet", "--no-index", "--find-links", downloads)
    _run(folder, *install, "pytest", "coverage", "ruff", "build", "uv", "-e", ".")


def fetch_node(folder: Path, downloads: Path):
    """minimist, with common tools in place of its own. A package to install is in `downloads`."""
    _run(downloads, "npm", "pack", "--silent", "minimist@1.2.8", "is-number@7.0.0")
    _unpack(downloads / "minimist-1.2.8.tgz", "package", folder)
    _run(folder, "npm", "pkg", "delete", "devDependencies", "scripts")
    _run(folder, "npm", "pkg", "set", "scripts.test=tape test/*.js")
    tools = ("tape@5.9.0", "typescript@5.8.3", "prettier@3.5.3", "esbuild@0.25.4", "c8@10.1.3")
    cache = downloads.parent / ".npm"
    _run(folder, "npm", "install", "--silent", "--ignore-scripts", "--save-dev", "--cache", cache, *tools)
    # It caches what it will need offline.
    _run(folder, "npm", "ci", "--silent", "--ignore-scripts", "--cache", cache)


def fetch_c(folder: Path, downloads: Path):
    """hiredis, which its npm binding carries whole."""
    _run(downloads, "npm", "pack", "--silent", "hiredis@0.5.0")
    _unpack(downloads / "hiredis-0.5.0.tgz", "package/deps/hiredis", folder)


PROJECTS = {"python": fetch_python, "node": fetch_node, "c": fetch_c}
